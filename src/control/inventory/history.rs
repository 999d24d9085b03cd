//! The UUIDs that the inventory has had, kept over restarts.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{SystemUuid, Vms};
use crate::control::stored::{self, FORMAT, StoredError};
use crate::host::{Files, HostError, PRIVATE};

const FILE: &str = "inventory.json";
/// Beyond this, the oldest of the VMs that are gone are forgotten.
pub const MOST_REMEMBERED: usize = 20_000;

#[derive(Serialize, Deserialize)]
struct SeenVm {
    uuid: SystemUuid,
    id: u64,
    /// Another inventory lacks this one's VMs, which does not make them gone.
    source: String,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    format: u32,
    /// Oldest first.
    seen: Vec<SeenVm>,
}

pub struct History {
    files: Files,
    source: String,
    stored: Stored,
    is_saved: bool,
}

impl History {
    pub fn load(data: &Path, source: &str) -> Result<History, StoredError> {
        let files = Files::new(data.to_owned());
        let stored = stored::load(&files, FILE, "VMs destroyed until now are forgotten")?;
        let stored = stored.unwrap_or(Stored { format: FORMAT, seen: Vec::new() });
        Ok(History { files, source: source.to_owned(), stored, is_saved: true })
    }

    /// Writes only when there is news.
    pub fn note(&mut self, vms: &Vms) -> Result<(), HostError> {
        let present: BTreeSet<_> = vms.iter().filter_map(|vm| Some((vm.uuid?, vm.id))).collect();
        let known: BTreeSet<_> = self.own_entries().map(|it| (it.uuid, it.id)).collect();
        for &(uuid, id) in present.difference(&known) {
            self.stored.seen.push(SeenVm { uuid, id, source: self.source.clone() });
            self.is_saved = false;
        }
        let mut excess = self.stored.seen.len().saturating_sub(MOST_REMEMBERED);
        self.stored.seen.retain(|it| {
            let is_forgotten = excess > 0 && !present.contains(&(it.uuid, it.id));
            excess -= usize::from(is_forgotten);
            !is_forgotten
        });
        if !self.is_saved {
            self.files.write(FILE, serde_json::json!(self.stored).to_string(), PRIVATE)?;
            self.is_saved = true;
        }
        Ok(())
    }

    /// The latest for each id.
    pub fn uuids(&self) -> BTreeMap<u64, SystemUuid> {
        self.own_entries().map(|it| (it.id, it.uuid)).collect()
    }

    pub fn all_uuids(&self) -> BTreeSet<SystemUuid> {
        self.own_entries().map(|it| it.uuid).collect()
    }

    pub fn ids_of(&self, uuid: SystemUuid) -> Vec<u64> {
        self.own_entries().filter(|it| it.uuid == uuid).map(|it| it.id).collect()
    }

    fn own_entries(&self) -> impl Iterator<Item = &SeenVm> {
        self.stored.seen.iter().filter(|it| it.source == self.source)
    }
}
