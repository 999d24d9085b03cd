//! What is known of Proxmox's VMs, and whose configuration to read next. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use super::{Power, SystemUuid, Vm, Vms};
use crate::control::proxmox::{Config, Listed};

/// The most VMs that are read in one round only because guests asked about them.
const MOST_ASKED: usize = 64;
/// The most that are read in one round for no reason but time, or a failure before.
const MOST_REVISITED: usize = 8;
/// A VM this young may have been made anew under its id since the list's statistics were taken.
const YOUNG_SECONDS: u64 = 60;

#[derive(Clone, Debug, Default)]
struct Known {
    listed: Listed,
    config: Config,
    /// Why the configuration may be out of date.
    unread: Option<String>,
    /// The round of the last attempt to read it; 0 when one is due.
    round: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Rounds {
    vms: BTreeMap<u32, Known>,
    round: u64,
}

/// A new UUID takes effect only at a start, and a new VM under an old id starts too.
fn has_changed(before: &Listed, now: &Listed) -> bool {
    now.uptime < before.uptime || *now != Listed { uptime: now.uptime, ..before.clone() }
}

pub fn vm_of(listed: &Listed, config: &Config) -> Vm {
    Vm {
        id: listed.id.into(),
        title: format!("VM {}", listed.id),
        name: config.name.clone(),
        uuid: config.uuid().and_then(SystemUuid::parse),
        is_template: config.is_template,
        power: match listed.status.as_str() {
            "running" => Power::Running,
            "stopped" => Power::Stopped,
            _ => Power::Unknown,
        },
        pool: listed.pool.clone(),
        tags: config.tags(),
        ..Vm::default()
    }
}

impl Rounds {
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
            self.vms.insert(listed.id, Known { listed, ..vm });
        }
        let reachable = self.vms.values().filter(|vm| !offline.contains(&vm.listed.node));
        let (due, mut rest): (Vec<_>, Vec<_>) = reachable.partition(|vm| vm.round == 0);
        rest.sort_by_key(|vm| vm.round);
        let (asked, rest): (Vec<_>, Vec<_>) = rest.into_iter().partition(|vm| {
            vm.config.uuid().and_then(SystemUuid::parse).is_some_and(|uuid| asked.contains(&uuid))
        });
        let is_unsettled = |vm: &&Known| {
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
            Ok(config) => (vm.config, vm.unread) = (config, None),
            Err(cause) => vm.unread = Some(cause),
        }
    }

    /// Leaves the VM unread, and due in the next round.
    pub fn postpone(&mut self, id: u32, cause: &str) {
        if let Some(vm) = self.vms.get_mut(&id) {
            (vm.unread, vm.round) = (Some(cause.to_owned()), 0);
        }
    }

    pub fn listed(&self, id: u64) -> Option<Listed> {
        Some(self.vms.get(&id.try_into().ok()?)?.listed.clone())
    }

    pub fn vms(&self) -> Vms {
        let vms =
            self.vms.values().map(|it| Vm { unread: it.unread.clone(), ..vm_of(&it.listed, &it.config) });
        Vms::new("Proxmox has no VM with this UUID on which the token has VM.Audit", vms)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_vm_that_is_being_restored_or_cannot_be_read_leaves_a_gap() {
        let restoring = Config { lock: Some("create".to_owned()), ..Config::default() };
        for (config, cause) in [(Ok(restoring), "restored"), (Err("no route".to_owned()), "no route")] {
            let mut rounds = Rounds::default();
            rounds.relist(vec![Listed { id: 100, ..Listed::default() }], &BTreeSet::new(), &BTreeSet::new());
            rounds.record(100, config);
            assert!(rounds.vms().gap().unwrap().ends_with(cause));
        }
    }

    #[test]
    fn a_nodes_name_cannot_add_a_line_to_the_log() {
        let (mut rounds, node) = (Rounds::default(), "pve\nrelease granted".to_owned());
        rounds.relist(
            vec![Listed { id: 100, node: node.clone(), ..Listed::default() }],
            &[node].into(),
            &BTreeSet::new(),
        );
        let refusal = rounds.vms().by_id[&100].require_name().unwrap_err();
        assert_eq!(refusal.to_string(), "VM 100 cannot be read: its node pve release granted is offline");
    }
}
