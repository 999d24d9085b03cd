//! Whether a name may be taken from its holder. No I/O and no clock.

use std::time::Duration;

use super::inventory::{Inventory, Vm};
use super::{Refusal, SystemUuid};
use crate::config::{Span, is_node_name};

/// Both times are cut to whole seconds.
const ROUNDING: Duration = Duration::from_secs(2);

/// A name that is valid for a Node, and so cannot lead a request to any other object.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeName(String);

impl NodeName {
    pub fn new(name: &str) -> Result<NodeName, Refusal> {
        let name = Some(name.to_ascii_lowercase()).filter(|name| is_node_name(name));
        name.map(NodeName).ok_or_else(|| Refusal::Denied("the machine's name cannot be a node's".to_owned()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// What holds a name in the cluster.
#[derive(Clone, Debug, Default)]
pub struct Holding {
    pub node: Option<Holder>,
    /// The age of each node password's Secret.
    pub secrets: Vec<Duration>,
}

#[derive(Clone, Debug)]
pub struct Holder {
    pub is_worker: bool,
    /// `None` while it is Ready.
    pub not_ready_for: Option<Duration>,
    pub uuid: Option<SystemUuid>,
}

/// What the hypervisor says beyond its list.
#[derive(Clone, Debug, Default)]
pub struct VmFacts {
    /// The claimant's; `None` unless it runs.
    pub uptime: Option<Duration>,
    pub may_list_all: bool,
    /// The ids under which the holder's UUID was seen.
    pub former_ids: Vec<u32>,
    /// Those of them that are in use, and yet not listed.
    pub hidden_ids: Vec<u32>,
}

macro_rules! deny_if {
    ($condition:expr, $($reason:tt)+) => {
        if $condition {
            return Err(Refusal::Denied(format!($($reason)+)));
        }
    };
}

/// Proxmox's own user-data cuts a name at its first dot, so a VM may join under either form.
fn answers_to(vm_name: &str, name: &str) -> bool {
    [vm_name, vm_name.split('.').next().unwrap_or_default()]
        .iter()
        .any(|form| form.eq_ignore_ascii_case(name))
}

/// The name at stake is the VM's. The guest's report can only choose between its two forms.
pub fn name_at_stake(vm_name: &str, reported: Option<&str>) -> Result<NodeName, Refusal> {
    let name = NodeName::new(reported.unwrap_or(vm_name))?;
    deny_if!(!answers_to(vm_name, &name.0), "the machine joins as `{}`, but its VM is `{vm_name}`", name.0);
    Ok(name)
}

pub fn by_inventory(
    NodeName(name): &NodeName,
    claimant: &Vm,
    holding: &Holding,
    inventory: &Inventory,
    vm_facts: &VmFacts,
) -> Result<(), Refusal> {
    let id = claimant.listed.id;
    deny_if!(vm_facts.uptime.is_none(), "VM {id}, which asks for `{name}`, is not running");
    if let Some(holder) = &holding.node {
        is_down(name, holder, claimant.uuid)?;
        is_gone(name, holder, inventory, vm_facts)?;
    }
    let is_namesake = |vm: &&Vm| !vm.is_template && vm.name.as_ref().is_some_and(|it| answers_to(it, name));
    for other in inventory.vms.values().filter(is_namesake).filter(|vm| vm.listed.id != id) {
        // With no Node to tell whose the Secret is, it may be a stopped VM's.
        let is_rival = other.listed.status != "stopped" || holding.node.is_none();
        deny_if!(is_rival, "VM {} is named `{name}` too", other.listed.id);
    }
    let started = vm_facts.uptime.unwrap_or_default() + ROUNDING;
    let is_recent = holding.node.is_none() && holding.secrets.iter().any(|&age| age <= started);
    deny_if!(
        is_recent,
        "the password of `{name}` was set after VM {id} started, so its owner may be joining now"
    );
    deny_if!(
        !vm_facts.may_list_all,
        "the Proxmox token may not see every VM; it needs VM.Audit on /vms, with propagation"
    );
    inventory
        .gap()
        .map_or(Ok(()), |gap| Err(Refusal::unavailable(format!("the inventory is incomplete: {gap}"))))
}

pub fn by_time(
    NodeName(name): &NodeName,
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

/// For how long, if it is.
fn is_down(name: &str, holder: &Holder, claimant: Option<SystemUuid>) -> Result<Duration, Refusal> {
    deny_if!(!holder.is_worker, "the Node `{name}` is part of the control plane");
    deny_if!(claimant.is_some() && holder.uuid == claimant, "the Node `{name}` is this machine's own");
    holder.not_ready_for.ok_or_else(|| Refusal::Denied(format!("the Node `{name}` is Ready")))
}

fn is_gone(name: &str, holder: &Holder, inventory: &Inventory, vm_facts: &VmFacts) -> Result<(), Refusal> {
    deny_if!(holder.uuid.is_none(), "the Node `{name}` has no UUID by which to find its VM");
    if let Some(vm) = inventory.vms.values().find(|vm| vm.uuid == holder.uuid) {
        let id = vm.listed.id;
        return Err(Refusal::Denied(format!(
            "VM {id}, which holds `{name}`, still exists; stopped counts as alive"
        )));
    }
    deny_if!(
        vm_facts.former_ids.is_empty(),
        "the machine that holds `{name}` was never seen in the inventory"
    );
    deny_if!(
        !vm_facts.hidden_ids.is_empty(),
        "VM {}, which held `{name}`, exists and is hidden from the Proxmox token",
        vm_facts.hidden_ids[0]
    );
    Ok(())
}
