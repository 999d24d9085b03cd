//! Whether a name may be taken from its holder, or given to a VM. No I/O and no clock.

use std::time::Duration;

use super::SystemUuid;
use crate::config::Span;
use crate::control::Refusal;
use crate::control::cluster::NodeName;
use crate::control::cluster::holders::{Holder, Holding};
use crate::control::inventory::{Power, Vm, Vms};
use crate::control::refusal::deny_if;

/// Both times are cut to whole seconds.
const ROUNDING: Duration = Duration::from_secs(2);

/// What the hypervisor says beyond its list.
#[derive(Clone, Debug, Default)]
pub struct VmFacts {
    /// The claimant's; `None` unless it runs.
    pub uptime: Option<Duration>,
    pub may_list_all: bool,
    /// The ids under which the holder's UUID was seen.
    pub former_ids: Vec<u64>,
    /// Those of them that are in use, and yet not listed.
    pub hidden_ids: Vec<u64>,
}

/// Proxmox's own user-data cuts a name at its first dot, so a VM may join under either form.
pub fn forms(vm_name: &str) -> [&str; 2] {
    [vm_name, vm_name.split('.').next().unwrap_or_default()]
}

fn answers_to(vm_name: &str, name: &NodeName) -> bool {
    forms(vm_name).iter().any(|form| form.eq_ignore_ascii_case(name.as_str()))
}

fn named<'a>(vms: &'a Vms, name: &'a NodeName) -> impl Iterator<Item = &'a Vm> {
    vms.iter().filter(|vm| !vm.is_template && vm.name.as_ref().is_some_and(|it| answers_to(it, name)))
}

/// The name at stake is the VM's. The guest's report can only choose between its two forms.
pub fn name_at_stake(vm_name: &str, reported: Option<&str>) -> Result<NodeName, Refusal> {
    let name = NodeName::new(reported.unwrap_or(vm_name))?;
    deny_if!(!answers_to(vm_name, &name), "the machine joins as `{name}`, but its VM is `{vm_name}`");
    Ok(name)
}

pub fn by_inventory(
    name: &NodeName,
    claimant: &Vm,
    holding: &Holding,
    vms: &Vms,
    vm_facts: &VmFacts,
) -> Result<(), Refusal> {
    deny_if!(vm_facts.uptime.is_none(), "{claimant}, which asks for `{name}`, is not running");
    if let Some(holder) = &holding.node {
        is_down(name, holder, claimant.uuid)?;
        is_gone(name, holder, vms, vm_facts)?;
    }
    for other in named(vms, name).filter(|vm| vm.id != claimant.id) {
        // With no Node to tell whose the Secret is, it may be a stopped VM's.
        deny_if!(other.power != Power::Stopped || holding.node.is_none(), "{other} is named `{name}` too");
    }
    let started = vm_facts.uptime.unwrap_or_default().saturating_add(ROUNDING);
    let is_recent = holding.node.is_none() && holding.secrets.iter().any(|&age| age <= started);
    deny_if!(
        is_recent,
        "the password of `{name}` was set after {claimant} started, so its owner may be joining now"
    );
    is_complete(vms, vm_facts)
}

/// A release that nobody has asked for. One VM may be waiting for the name.
pub fn by_sweep(name: &NodeName, holding: &Holding, vms: &Vms, vm_facts: &VmFacts) -> Result<(), Refusal> {
    let holder =
        holding.node.as_ref().ok_or_else(|| Refusal::Denied(format!("the Node `{name}` has gone")))?;
    deny_if!(holder.has_other_owner, "the Node `{name}` belongs to Karpenter or Cluster API");
    is_down(name, holder, None)?;
    is_gone(name, holder, vms, vm_facts)?;
    deny_if!(
        named(vms, name).filter(|vm| vm.power != Power::Stopped).count() > 1,
        "several VMs are named `{name}`"
    );
    is_complete(vms, vm_facts)
}

/// A machine's own Node, once its kubelet has stopped.
pub fn by_leave(name: &NodeName, machine: SystemUuid, holder: &Holder) -> Result<(), Refusal> {
    deny_if!(holder.uuid != Some(machine), "the Node `{name}` is another machine's");
    is_down(name, holder, None).map(drop)
}

pub fn by_time(
    name: &NodeName,
    claimant: Option<SystemUuid>,
    holding: &Holding,
    limit: Duration,
) -> Result<(), Refusal> {
    let idle = match &holding.node {
        Some(holder) => Some(is_down(name, holder, claimant)?),
        None => holding.secrets.iter().min().copied(),
    };
    deny_if!(
        idle.is_some_and(|idle| idle < limit),
        "`{name}` has not yet been out of use for {}",
        Span(limit)
    );
    Ok(())
}

/// Whether `vm` may join under the name, whose Node is `holder`.
pub fn may_join(name: &NodeName, vm: &Vm, holder: Option<&Holder>, vms: &Vms) -> Result<(), Refusal> {
    for other in named(vms, name).filter(|it| it.id != vm.id) {
        deny_if!(other.power != Power::Stopped, "{other} is named `{name}` too");
    }
    let Some(holder) = holder else { return Ok(()) };
    deny_if!(!holder.is_worker, "the Node `{name}` is part of the control plane");
    deny_if!(
        holder.uuid != vm.uuid,
        "the Node `{name}` is another machine's; if that one is gone for good: kubectl delete node {name}"
    );
    is_down(name, holder, None).map(drop)
}

/// For how long, if it is.
fn is_down(name: &NodeName, holder: &Holder, claimant: Option<SystemUuid>) -> Result<Duration, Refusal> {
    deny_if!(!holder.is_worker, "the Node `{name}` is part of the control plane");
    deny_if!(claimant.is_some() && holder.uuid == claimant, "the Node `{name}` is this machine's own");
    holder.not_ready_for.ok_or_else(|| Refusal::NodeReady(name.to_string()))
}

fn is_gone(name: &NodeName, holder: &Holder, vms: &Vms, vm_facts: &VmFacts) -> Result<(), Refusal> {
    deny_if!(holder.uuid.is_none(), "the Node `{name}` has no UUID by which to find its VM");
    if let Some(vm) = vms.iter().find(|vm| vm.uuid == holder.uuid) {
        return Err(Refusal::Denied(format!(
            "{vm}, which holds `{name}`, still exists; stopped counts as alive"
        )));
    }
    deny_if!(
        vm_facts.former_ids.is_empty(),
        "the machine that holds `{name}` was never seen in the inventory"
    );
    deny_if!(
        !vm_facts.hidden_ids.is_empty(),
        "VM {}, which held `{name}`, exists and is hidden from the inventory's list",
        vm_facts.hidden_ids[0]
    );
    Ok(())
}

fn is_complete(vms: &Vms, vm_facts: &VmFacts) -> Result<(), Refusal> {
    deny_if!(
        !vm_facts.may_list_all,
        "the Proxmox token may not see every VM; it needs VM.Audit on /vms, with propagation"
    );
    vms.gap().map_or(Ok(()), |gap| Err(Refusal::unavailable(format!("the inventory is incomplete: {gap}"))))
}
