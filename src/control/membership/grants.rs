//! The machines that have been let in, kept over restarts, and the key behind their tokens. No token is stored.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, UNIX_EPOCH};

use ring::hmac;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{SetupError, SystemUuid};
use crate::control::cluster::bootstrap_tokens::token_text;
use crate::control::endpoint::tokens;
use crate::control::inventory::Vms;
use crate::control::stored::{self, FORMAT};
use crate::control::{Refusal, lock};
use crate::host::{Files, PRIVATE};

const FILE: &str = "grants.json";
const KEY_FILE: &str = "machine-key";
/// Beyond this, those whose VMs are gone are forgotten.
const MOST_KEPT: usize = 5000;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    /// Its Node's; empty if it has only been refused.
    pub name: String,
    /// Those that its Node has yet to get.
    pub roles: Vec<String>,
    /// While it may have a bootstrap token: when that expires, in seconds since 1970.
    pub token_expires: Option<u64>,
    /// Then the shared token may not speak for it.
    pub has_own_token: bool,
    /// A digest. The VM's file holds one proof at a time, so no earlier one can be replayed.
    pub last_proof: String,
}

#[derive(Deserialize)]
struct Stored {
    machines: BTreeMap<SystemUuid, Grant>,
}

pub struct Grants {
    files: Files,
    key: hmac::Key,
    machines: Mutex<BTreeMap<SystemUuid, Grant>>,
    is_unsaved: AtomicBool,
    writing: tokio::sync::Mutex<()>,
}

pub fn seconds_from_now(span: Duration) -> u64 {
    (UNIX_EPOCH.elapsed().unwrap_or_default() + span).as_secs()
}

impl Grants {
    pub fn load(data: &Path) -> Result<Grants, SetupError> {
        let files = Files::new(data.to_owned());
        let stored: Option<Stored> =
            stored::load(&files, FILE, "machines that have joined cannot have their Nodes deleted")?;
        Ok(Grants {
            files,
            key: hmac::Key::new(
                hmac::HMAC_SHA256,
                tokens::read_or_make(&data.join(KEY_FILE))?.expose().as_bytes(),
            ),
            machines: stored.map(|it| it.machines).unwrap_or_default().into(),
            is_unsaved: false.into(),
            writing: Default::default(),
        })
    }

    pub fn machine_token(&self, machine: SystemUuid) -> String {
        format!(
            "{machine}.{}",
            hex::encode(hmac::sign(&self.key, format!("machine token {machine}").as_bytes()))
        )
    }

    /// The machine whose own token this is.
    pub fn machine_of(&self, token: &str) -> Option<SystemUuid> {
        let (machine, tag) = token.trim().split_once('.')?;
        let machine = SystemUuid::parse(machine)?;
        hmac::verify(&self.key, format!("machine token {machine}").as_bytes(), &hex::decode(tag).ok()?)
            .ok()
            .map(|()| machine)
    }

    /// Always the same for a machine, so that it never has two tokens, whenever the endpoint is killed.
    pub fn bootstrap_token_id(&self, machine: SystemUuid) -> String {
        let tag = hmac::sign(&self.key, format!("bootstrap token id {machine}").as_bytes());
        token_text(tag.as_ref().first_chunk().copied().unwrap_or_default(), 6)
    }

    pub fn get(&self, machine: SystemUuid) -> Option<Grant> {
        lock(&self.machines).get(&machine).cloned()
    }

    /// Those that may have a bootstrap token.
    pub fn unfinished(&self) -> Vec<SystemUuid> {
        lock(&self.machines)
            .iter()
            .filter(|(_, it)| it.token_expires.is_some())
            .map(|(&uuid, _)| uuid)
            .collect()
    }

    /// In memory, until the next [`Grants::save`].
    pub fn update<T>(&self, machine: SystemUuid, change: impl FnOnce(&mut Grant) -> T) -> T {
        self.is_unsaved.store(true, Ordering::SeqCst);
        change(lock(&self.machines).entry(machine).or_default())
    }

    pub fn prune(&self, vms: &Vms) {
        let mut machines = lock(&self.machines);
        if machines.len() > MOST_KEPT && vms.gap().is_none() {
            let present = BTreeSet::from_iter(vms.iter().filter_map(|vm| vm.uuid));
            machines.retain(|uuid, grant| present.contains(uuid) || grant.token_expires.is_some());
        }
    }

    /// Returns once every earlier update is on disk. Those that come together share one write.
    pub async fn save(&self) -> Result<(), Refusal> {
        let _turn = self.writing.lock().await;
        if !self.is_unsaved.swap(false, Ordering::SeqCst) {
            return Ok(());
        }
        let text = json!({"format": FORMAT, "machines": *lock(&self.machines)}).to_string();
        let written = self.files.off_thread(move |files| files.write(FILE, text, PRIVATE)).await;
        self.is_unsaved.fetch_or(written.is_err(), Ordering::SeqCst);
        written
            .map(drop)
            .map_err(|error| Refusal::unavailable(format!("in the endpoint's data directory, {error}")))
    }
}
