//! One libvirt as an inventory, through virsh.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::Semaphore;
use uuid::Uuid;

use super::{Guest, Inventory, LARGEST_PROOF, Pace, Power, SystemUuid, Vm, Vms, judge_proof, turn};
use crate::control::readers::{Channel, Domain, virsh};
use crate::control::{Refusal, lock};
use crate::state::grant::PROOF;

/// libvirtd starts with five workers.
const PARALLEL_READS: usize = 4;

pub struct Libvirt {
    uri: String,
    /// By id, in libvirt's own byte order.
    uuids: Mutex<BTreeMap<u64, Uuid>>,
    guest_reads: Semaphore,
}

/// A domain has no number that lasts.
fn id_of(uuid: Uuid) -> u64 {
    let (high, low) = uuid.as_u64_pair();
    high ^ low.rotate_left(32)
}

/// `None` if a line is not a UUID and a name: a list that is misread must not look short.
fn parse(listing: &str) -> Option<BTreeMap<Uuid, String>> {
    let entry = |line: &str| {
        let (uuid, name) = line.trim().split_once(' ')?;
        Some((uuid.parse().ok()?, name.trim().to_owned()))
    };
    listing.lines().filter(|it| !it.trim().is_empty()).map(entry).collect()
}

impl Libvirt {
    pub fn new(uri: &str) -> Libvirt {
        Libvirt { uri: uri.to_owned(), uuids: Mutex::default(), guest_reads: Semaphore::new(PARALLEL_READS) }
    }

    async fn list(&self, which: &str) -> Result<BTreeMap<Uuid, String>, Refusal> {
        let output = virsh(Some(&self.uri), &["list", which, "--uuid", "--name"])
            .await
            .map_err(Refusal::unavailable)?;
        if !output.status.success() {
            return Err(Refusal::unavailable(format!(
                "virsh failed: {}",
                String::from_utf8_lossy(&output.stderr).trim()
            )));
        }
        parse(&String::from_utf8_lossy(&output.stdout))
            .ok_or_else(|| Refusal::unavailable("virsh gave no list of domains"))
    }
}

#[async_trait]
impl Inventory for Libvirt {
    fn source(&self) -> &str {
        &self.uri
    }

    fn selectors(&self) -> &'static [&'static str] {
        &[]
    }

    fn pace(&self, _: usize) -> Pace {
        Pace { rest: Duration::from_secs(1), idle: Duration::from_secs(4) }
    }

    async fn read(&self, _: &BTreeSet<SystemUuid>) -> Result<Vms, Refusal> {
        let (all, stopped) = (self.list("--all").await?, self.list("--inactive").await?);
        *lock(&self.uuids) = all.keys().map(|&uuid| (id_of(uuid), uuid)).collect();
        let vms = all.into_iter().map(|(uuid, name)| Vm {
            id: id_of(uuid),
            title: format!("the domain {name}"),
            name: Some(name),
            uuid: SystemUuid::parse(&uuid.to_string()),
            power: if stopped.contains_key(&uuid) { Power::Stopped } else { Power::Running },
            ..Vm::default()
        });
        Ok(Vms::new("libvirt has no domain with this UUID", vms))
    }

    /// Only a domain that runs has a guest agent.
    async fn prove(&self, vm: &Vm, _: &Guest, digest: &str) -> Result<Vm, Refusal> {
        let uuid = lock(&self.uuids).get(&vm.id).copied();
        let uuid = uuid.ok_or_else(|| Refusal::unavailable(format!("{vm} has just gone from the list")))?;
        let _turn = turn(&self.guest_reads).await?;
        let content =
            Domain { name: uuid.to_string(), uri: Some(self.uri.clone()) }.read(PROOF, LARGEST_PROOF).await;
        judge_proof(vm, content, digest).map(|()| vm.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_may_have_spaces_and_a_list_that_is_not_understood_is_none() {
        let listed = parse("5ec0d000-1111-4222-8333-444455556666 my worker   \n\n").unwrap();
        assert_eq!(Vec::from_iter(listed.values()), ["my worker"]);
        assert_eq!(
            (parse("\n"), parse("5ec0d000-1111-4222-8333-444455556666\n")),
            (Some(BTreeMap::new()), None)
        );
    }
}
