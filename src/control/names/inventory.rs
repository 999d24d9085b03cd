//! What is known of the hypervisor's VMs, and which of them to read next. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use super::{Refusal, SystemUuid};
use crate::control::proxmox::{Config, Listed};

/// The most VMs that are read in one round only because guests asked about them.
const MOST_ASKED: usize = 64;
/// The most that are read in one round for no reason but time, or a failure before.
const MOST_REVISITED: usize = 8;
/// A VM this young may have been made anew under its id since the list's statistics were taken.
const YOUNG_SECONDS: u64 = 60;

#[derive(Clone, Debug, Default)]
pub struct Vm {
    pub listed: Listed,
    pub name: Option<String>,
    pub uuid: Option<SystemUuid>,
    pub is_template: bool,
    /// Why the fields above may be out of date.
    pub unread: Option<String>,
    /// The round of the last attempt to read it; 0 when one is due.
    round: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Inventory {
    pub vms: BTreeMap<u32, Vm>,
    round: u64,
}

/// A new UUID takes effect only at a start, and a new VM under an old id starts too.
fn has_changed(before: &Listed, now: &Listed) -> bool {
    now.uptime < before.uptime || *now != Listed { uptime: now.uptime, ..before.clone() }
}

impl Inventory {
    /// Begins a round with this list, and gives the VMs whose configuration is to be read in it.
    pub fn relist(
        &mut self,
        list: Vec<Listed>,
        offline: &BTreeSet<String>,
        asked: &BTreeSet<SystemUuid>,
    ) -> Vec<Listed> {
        self.round += 1;
        let mut before = std::mem::take(&mut self.vms);
        for listed in list {
            let mut vm = before.remove(&listed.id).unwrap_or_default();
            if offline.contains(&listed.node) {
                (vm.unread, vm.round) = (Some(format!("its node {} is offline", listed.node)), 0);
            } else if has_changed(&vm.listed, &listed) {
                vm.round = 0;
            }
            self.vms.insert(listed.id, Vm { listed, ..vm });
        }
        let reachable = self.vms.values().filter(|vm| !offline.contains(&vm.listed.node));
        let (due, mut rest): (Vec<_>, Vec<_>) = reachable.partition(|vm| vm.round == 0);
        rest.sort_by_key(|vm| vm.round);
        let (asked, rest): (Vec<_>, Vec<_>) =
            rest.into_iter().partition(|vm| vm.uuid.is_some_and(|uuid| asked.contains(&uuid)));
        let is_unsettled = |vm: &&Vm| {
            vm.unread.is_some() || vm.listed.status != "stopped" && vm.listed.uptime < YOUNG_SECONDS
        };
        let (unsettled, settled): (Vec<_>, Vec<_>) = rest.into_iter().partition(is_unsettled);
        let shares = [
            (due, usize::MAX),
            (asked, MOST_ASKED),
            (unsettled, MOST_REVISITED),
            (settled, MOST_REVISITED / 4),
        ];
        shares
            .into_iter()
            .flat_map(|(vms, most)| vms.into_iter().take(most))
            .map(|vm| vm.listed.clone())
            .collect()
    }

    /// After a failure, what was known of the VM stays, so that it does not look gone.
    pub fn record(&mut self, id: u32, config: Result<Config, String>) {
        let Some(vm) = self.vms.get_mut(&id) else { return };
        vm.round = self.round;
        match config {
            // A backup brings its UUID with it, at the end.
            Ok(config) if config.lock.as_deref() == Some("create") => {
                vm.unread = Some("it is being created or restored".to_owned());
            }
            Ok(config) => {
                vm.uuid = config.uuid().and_then(SystemUuid::parse);
                (vm.name, vm.is_template, vm.unread) = (config.name, config.is_template, None);
            }
            Err(cause) => vm.unread = Some(cause),
        }
    }

    /// Leaves the VM unread, and due in the next round.
    pub fn postpone(&mut self, id: u32, cause: &str) {
        if let Some(vm) = self.vms.get_mut(&id) {
            (vm.unread, vm.round) = (Some(cause.to_owned()), 0);
        }
    }

    /// Why the inventory cannot show that something is absent.
    pub fn gap(&self) -> Option<String> {
        self.vms.values().find_map(Vm::gap)
    }

    /// The one VM with this UUID, and its name.
    pub fn find(&self, uuid: SystemUuid) -> Result<(&Vm, &str), Refusal> {
        let matches: Vec<_> =
            self.vms.values().filter(|vm| vm.uuid == Some(uuid) && !vm.is_template).collect();
        match matches[..] {
            [] => Err(self.gap().map_or_else(
                || {
                    Refusal::Unknown(
                        "Proxmox has no VM with this UUID on which the token has VM.Audit".to_owned(),
                    )
                },
                |gap| Refusal::unavailable(format!("no VM is known to have this UUID, and {gap}")),
            )),
            [vm] => match (vm.gap(), &vm.name) {
                (Some(gap), _) => Err(Refusal::unavailable(gap)),
                (None, Some(name)) => Ok((vm, name)),
                (None, None) => {
                    Err(Refusal::Denied(format!("VM {0} has no name: qm set {0} --name NAME", vm.listed.id)))
                }
            },
            [first, second, ..] => Err(Refusal::Denied(format!(
                "the VMs {} and {} have the same UUID; give one a new one: qm set ID --smbios1 uuid=$(uuidgen)",
                first.listed.id, second.listed.id
            ))),
        }
    }
}

impl Vm {
    fn gap(&self) -> Option<String> {
        self.unread.as_ref().map(|cause| format!("VM {} cannot be read: {cause}", self.listed.id))
    }
}
