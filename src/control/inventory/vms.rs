//! The VMs as one reading of an inventory showed them. No I/O.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::time::Instant;

use super::SystemUuid;
use crate::control::Refusal;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Power {
    Running,
    Stopped,
    #[default]
    Unknown,
}

#[derive(Clone, Debug, Default)]
pub struct Vm {
    pub id: u64,
    /// What its hypervisor's users call it, such as `VM 101`.
    pub title: String,
    pub name: Option<String>,
    pub uuid: Option<SystemUuid>,
    pub is_template: bool,
    pub power: Power,
    /// The last reading in which it did not run.
    pub started_after: Option<Instant>,
    /// Why the other fields may be out of date.
    pub unread: Option<String>,
    pub pool: Option<String>,
    pub tags: Vec<String>,
    pub labels: BTreeMap<String, String>,
    /// Each with the id of its network.
    pub private_addresses: Vec<(u64, IpAddr)>,
}

impl fmt::Display for Vm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.title)
    }
}

impl Vm {
    fn gap(&self) -> Option<String> {
        self.unread.as_ref().map(|cause| format!("{self} cannot be read: {cause}"))
    }

    pub fn require_name(&self) -> Result<&str, Refusal> {
        match (self.gap(), &self.name) {
            (Some(gap), _) => Err(Refusal::unavailable(gap)),
            (None, Some(name)) => Ok(name),
            (None, None) => {
                Err(Refusal::Denied(format!("{self} has no name: qm set {} --name NAME", self.id)))
            }
        }
    }
}

#[derive(Clone, Debug)]
pub struct Vms {
    pub by_id: BTreeMap<u64, Vm>,
    /// What to say of a machine that is not among them.
    absence: &'static str,
}

impl Vms {
    pub fn new(absence: &'static str, vms: impl IntoIterator<Item = Vm>) -> Vms {
        Vms { by_id: vms.into_iter().map(|vm| (vm.id, vm)).collect(), absence }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Vm> {
        self.by_id.values()
    }

    /// Why the inventory cannot show that something is absent.
    pub fn gap(&self) -> Option<String> {
        self.iter().find_map(Vm::gap)
    }

    pub fn absent(&self) -> Refusal {
        match self.gap() {
            Some(gap) => Refusal::unavailable(format!("no VM is known to have this UUID, and {gap}")),
            None => Refusal::Unknown(self.absence.to_owned()),
        }
    }

    /// The one VM with this UUID.
    pub fn find(&self, uuid: SystemUuid) -> Result<&Vm, Refusal> {
        let mut matches = self.iter().filter(|vm| vm.uuid == Some(uuid) && !vm.is_template);
        match (matches.next(), matches.next()) {
            (None, _) => Err(self.absent()),
            (Some(vm), None) => Ok(vm),
            (Some(first), Some(second)) => Err(Refusal::Denied(format!(
                "the VMs {} and {} have the same UUID; give one a new one: qm set ID --smbios1 uuid=$(uuidgen)",
                first.id, second.id
            ))),
        }
    }
}
