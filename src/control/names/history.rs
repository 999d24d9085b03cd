//! The UUIDs that the inventory has had, kept over restarts.

use std::collections::BTreeSet;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::SystemUuid;
use super::inventory::Inventory;
use crate::host::{Files, HostError, PRIVATE};

const FILE: &str = "inventory.json";
const FORMAT: u32 = 1;
/// Beyond this, the oldest of the VMs that are gone are forgotten.
pub const MOST_REMEMBERED: usize = 20_000;

#[derive(Debug, thiserror::Error)]
pub enum HistoryError {
    #[error("in the data directory, {0}")]
    File(#[from] HostError),
    #[error(
        "{FILE} in the data directory is damaged ({0}); move it away, and VMs destroyed until now are forgotten"
    )]
    Damaged(#[from] serde_json::Error),
    #[error("{FILE} in the data directory has format {0}, and this version reads only {FORMAT}")]
    Newer(u64),
}

#[derive(Serialize, Deserialize)]
struct SeenVm {
    uuid: SystemUuid,
    id: u32,
    /// Another Proxmox lacks this one's VMs, which does not make them gone.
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
    pub fn load(data: &Path, source: &str) -> Result<History, HistoryError> {
        let files = Files::new(data.to_owned());
        let stored = match files.read_bytes(FILE)? {
            None => Stored { format: FORMAT, seen: Vec::new() },
            Some(bytes) => match serde_json::from_slice::<Value>(&bytes)?["format"].as_u64() {
                Some(format) if format != u64::from(FORMAT) => return Err(HistoryError::Newer(format)),
                _ => serde_json::from_slice(&bytes)?,
            },
        };
        Ok(History { files, source: source.to_owned(), stored, is_saved: true })
    }

    /// Writes only when there is news.
    pub fn note(&mut self, inventory: &Inventory) -> Result<(), HistoryError> {
        let present: BTreeSet<_> =
            inventory.vms.iter().filter_map(|(&id, vm)| Some((vm.uuid?, id))).collect();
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
            self.files.write(FILE, serde_json::to_vec(&self.stored)?, PRIVATE)?;
            self.is_saved = true;
        }
        Ok(())
    }

    pub fn ids_of(&self, uuid: SystemUuid) -> Vec<u32> {
        self.own_entries().filter(|it| it.uuid == uuid).map(|it| it.id).collect()
    }

    fn own_entries(&self) -> impl Iterator<Item = &SeenVm> {
        self.stored.seen.iter().filter(|it| it.source == self.source)
    }
}
