//! A release that is granted, and each single change that must get it refused.

use std::time::{Duration, SystemTime};

use serde_json::json;

use super::super::decision::*;
use super::super::sweep::Sweep;
use crate::control::Refusal;
use crate::control::cluster::NodeName;
use crate::control::cluster::holders::{self, Holder, Holding};
use crate::control::inventory::testing::{inventory, uuid};
use crate::control::inventory::{Power, Vms};

const OLD: u64 = 100;
const NEW: u64 = 101;
const OTHER: u64 = 102;
const MINUTE: Duration = Duration::from_secs(60);

struct Case {
    inventory: Vms,
    holding: Holding,
    vm_facts: VmFacts,
}

impl Case {
    fn new() -> Case {
        let holder = Holder {
            is_worker: true,
            not_ready_for: Some(MINUTE * 10),
            uuid: Some(uuid(OLD)),
            has_other_owner: false,
        };
        Case {
            inventory: inventory([(NEW, "w"), (OTHER, "x")]),
            holding: Holding { node: Some(holder), secrets: vec![MINUTE * 60] },
            vm_facts: VmFacts {
                uptime: Some(MINUTE),
                may_list_all: true,
                former_ids: vec![OLD],
                hidden_ids: vec![],
            },
        }
    }

    fn holder(&mut self) -> &mut Holder {
        self.holding.node.as_mut().unwrap()
    }

    fn add_stopped(&mut self, id: u64, name: &'static str) {
        self.inventory = inventory([(NEW, "w"), (id, name)]);
        self.inventory.by_id.get_mut(&id).unwrap().power = Power::Stopped;
    }

    fn by_inventory(&self) -> Result<(), Refusal> {
        let claimant = self.inventory.find(uuid(NEW))?;
        let name = claimant.require_name()?;
        by_inventory(&name_at_stake(name, None)?, claimant, &self.holding, &self.inventory, &self.vm_facts)
    }

    fn by_sweep(&self) -> Result<(), Refusal> {
        by_sweep(&NodeName::new("w")?, &self.holding, &self.inventory, &self.vm_facts)
    }

    fn by_leave(&self) -> Result<(), Refusal> {
        by_leave(&NodeName::new("w")?, uuid(OLD), self.holding.node.as_ref().unwrap())
    }

    /// The holder itself asks for a token.
    fn may_join(&self) -> Result<(), Refusal> {
        let vm = &inventory([(OLD, "v")]).by_id[&OLD];
        may_join(&NodeName::new("v")?, vm, self.holding.node.as_ref(), &self.inventory)
    }

    fn by_time(&self) -> Result<(), Refusal> {
        by_time(&NodeName::new("w")?, Some(uuid(NEW)), &self.holding, MINUTE * 5)
    }
}

macro_rules! refusals {
    ($judge:ident: $($test:ident, $reason:literal, $change:expr;)*) => {$(
        #[test]
        fn $test() {
            let (mut case, change): (_, fn(&mut Case)) = (Case::new(), $change);
            assert_eq!(case.$judge(), Ok(()));
            change(&mut case);
            let refusal = case.$judge().unwrap_err().to_string();
            assert!(refusal.contains($reason), "{refusal}");
        }
    )*};
}

refusals! { by_inventory:
    a_claimant_that_is_no_vm, "no VM with this UUID", |it| it.inventory = inventory([(OTHER, "w")]);
    a_claimant_that_is_a_template, "no VM with this UUID", |it| it.inventory.by_id.get_mut(&NEW).unwrap().is_template = true;
    a_claimant_that_does_not_run, "is not running", |it| it.vm_facts.uptime = None;
    a_uuid_that_two_vms_have, "same UUID", |it| it.inventory.by_id.get_mut(&OTHER).unwrap().uuid = Some(uuid(NEW));
    a_second_running_vm_of_that_name, "too", |it| it.inventory = inventory([(NEW, "w"), (OTHER, "W.example.com")]);
    a_holder_in_the_control_plane, "control plane", |it| it.holder().is_worker = false;
    a_holder_that_is_ready, "is Ready", |it| it.holder().not_ready_for = None;
    a_holder_that_is_the_claimant, "own", |it| it.holder().uuid = Some(uuid(NEW));
    a_holder_with_no_uuid, "has no UUID", |it| it.holder().uuid = None;
    a_holder_that_is_stopped, "VM 100, which holds `w`, still exists", |it| it.add_stopped(OLD, "w");
    a_holder_that_was_renamed, "still exists", |it| it.add_stopped(OLD, "retired");
    a_holder_that_was_never_in_the_inventory, "never seen", |it| it.vm_facts.former_ids.clear();
    a_holder_that_is_hidden, "hidden", |it| it.vm_facts.hidden_ids.push(OLD);
    a_token_that_sees_only_some_vms, "VM.Audit on /vms", |it| it.vm_facts.may_list_all = false;
    a_vm_that_cannot_be_read, "incomplete", |it| it.inventory.by_id.get_mut(&OTHER).unwrap().unread = Some("no route".to_owned());
    a_lone_secret_from_after_the_start, "after VM 101 started", |it| it.holding = Holding { node: None, secrets: vec![MINUTE] };
    a_lone_secret_that_may_be_a_stopped_vms, "too", |it| {
        it.holding.node = None;
        it.add_stopped(OTHER, "w");
    };
}

refusals! { by_sweep:
    the_sweep_spares_a_ready_node, "is Ready", |it| it.holder().not_ready_for = None;
    the_sweep_spares_the_control_plane, "control plane", |it| it.holder().is_worker = false;
    the_sweep_spares_another_owners_node, "Karpenter", |it| it.holder().has_other_owner = true;
    the_sweep_spares_a_stopped_vm, "still exists", |it| it.add_stopped(OLD, "w");
    the_sweep_spares_a_hidden_vm, "hidden", |it| it.vm_facts.hidden_ids.push(OLD);
    the_sweep_spares_a_machine_that_it_never_saw, "never seen", |it| it.vm_facts.former_ids.clear();
    the_sweep_needs_every_vm_in_sight, "VM.Audit on /vms", |it| it.vm_facts.may_list_all = false;
    the_sweep_spares_a_name_that_two_vms_have, "several", |it| it.inventory = inventory([(NEW, "w"), (OTHER, "w")]);
}

refusals! { by_leave:
    a_machine_cannot_have_anothers_node_deleted, "another machine's", |it| it.holder().uuid = Some(uuid(OTHER));
    a_machine_cannot_have_its_ready_node_deleted, "is Ready", |it| it.holder().not_ready_for = None;
    a_machine_cannot_have_a_control_plane_node_deleted, "control plane", |it| it.holder().is_worker = false;
}

refusals! { may_join:
    no_token_for_a_ready_node, "is Ready", |it| it.holder().not_ready_for = None;
    no_token_for_a_name_of_the_control_plane, "control plane", |it| it.holder().is_worker = false;
    no_token_for_another_machines_name, "another machine's", |it| it.holder().uuid = Some(uuid(OTHER));
    no_token_for_a_name_that_another_running_vm_has, "too", |it| it.inventory = inventory([(OTHER, "v")]);
}

#[test]
fn the_sweep_stops_above_a_tenth_of_the_workers_or_three_or_the_given_limit() {
    let orphans = |workers: u64, missing: u64, limit| {
        let node = |id| {
            (
                NodeName::new(&format!("w{id}")).unwrap(),
                Holder { uuid: Some(uuid(id)), ..Case::new().holder().clone() },
            )
        };
        let sweep = Sweep { after: MINUTE, limit, is_dry: false };
        sweep
            .orphans((1..=workers).map(node).collect(), |it| (1..=missing).any(|id| uuid(id) == it))
            .ok()
            .map(|it| it.len())
    };
    assert_eq!([orphans(5, 3, None), orphans(5, 4, None), orphans(5, 5, Some(5))], [Some(3), None, Some(5)]);
    assert_eq!([orphans(100, 10, None), orphans(100, 11, None)], [Some(10), None]);
}

#[test]
fn karpenter_and_cluster_api_are_known_by_their_marks() {
    for (metadata, is_theirs) in [
        (json!({"labels": {"karpenter.sh/nodepool": "default"}}), true),
        (json!({"ownerReferences": [{"kind": "NodeClaim"}]}), true),
        (json!({"annotations": {"cluster.x-k8s.io/machine": "m"}}), true),
        (json!({"labels": {"example.com/pool": "default"}}), false),
    ] {
        assert_eq!(
            holders::holder(&json!({"metadata": metadata}), SystemTime::now()).has_other_owner,
            is_theirs,
            "{metadata}"
        );
    }
}

refusals! { by_time:
    in_time_a_holder_that_is_ready, "is Ready", |it| it.holder().not_ready_for = None;
    in_time_a_holder_in_the_control_plane, "control plane", |it| it.holder().is_worker = false;
    in_time_a_holder_that_is_the_claimant, "own", |it| it.holder().uuid = Some(uuid(NEW));
    in_time_a_holder_that_went_down_lately, "5m", |it| it.holder().not_ready_for = Some(MINUTE * 4);
    in_time_a_lone_secret_that_is_young, "5m", |it| it.holding = Holding { node: None, secrets: vec![MINUTE * 9, MINUTE] };
}

#[test]
fn an_old_lone_secret_is_released() {
    let mut case = Case::new();
    case.holding.node = None;
    assert_eq!((case.by_inventory(), case.by_time()), (Ok(()), Ok(())));
}

#[test]
fn a_report_cannot_choose_the_name() {
    let at_stake =
        |reported| name_at_stake("W1.example.com", reported).map(|name| name.as_str().to_owned()).ok();
    assert_eq!(at_stake(None).unwrap(), "w1.example.com");
    assert_eq!(at_stake(Some("w1")).unwrap(), "w1");
    assert_eq!(at_stake(Some("w2")), None);
}

#[test]
fn a_name_cannot_lead_to_another_object() {
    for name in ["", "..", "../secrets/a", "k3s-serving?", "k3s-serving#", "a%2Fb", "a b"] {
        assert!(NodeName::new(name).is_err(), "{name}");
    }
}

#[test]
fn a_node_is_read_by_the_servers_clock_and_any_server_role_counts() {
    let now = SystemTime::UNIX_EPOCH + MINUTE * 3;
    let read = |role: &str, status: &str| {
        let ready = json!({"type": "Ready", "status": status, "lastTransitionTime": "1970-01-01T00:01:00Z"});
        let labels = json!({format!("node-role.kubernetes.io/{role}"): ""});
        let holder =
            holders::holder(&json!({"metadata": {"labels": labels}, "status": {"conditions": [ready]}}), now);
        (holder.is_worker, holder.not_ready_for)
    };
    assert_eq!(read("worker", "Unknown"), (true, Some(MINUTE * 2)));
    assert_eq!(["control-plane", "master", "etcd"].map(|role| read(role, "True")), [(false, None); 3]);
}
