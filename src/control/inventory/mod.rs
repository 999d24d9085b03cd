//! Which VMs exist: Proxmox, libvirt and Hetzner behind one trait, and the cache in front of it.

mod hetzner;
mod history;
#[cfg(test)]
mod history_tests;
mod libvirt;
mod poller;
mod proxmox;
mod proxmox_rounds;
#[cfg(test)]
pub mod testing;
mod vms;

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::{Semaphore, SemaphorePermit};

pub use poller::Poller;
pub use vms::{Power, Vm, Vms};

use super::Refusal;
use super::proxmox::ConnectionError;
use super::readers::Obstacle;
use super::stored::StoredError;
use crate::lifecycle::identity::SystemUuid;

const LARGEST_PROOF: usize = 128;
const TURN_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
#[group(id = "inventories")]
#[command(group = clap::ArgGroup::new("inventory").args(["proxmox", "libvirt", "hetzner_token_file"]))]
pub struct Arguments {
    #[command(flatten)]
    connection: super::proxmox::Arguments,
    /// Take the VMs from this libvirt, through virsh
    #[arg(long, value_name = "URI", num_args = 0..=1, default_missing_value = "qemu:///system")]
    libvirt: Option<String>,
    /// Take the VMs from the Hetzner Cloud project whose API token is in this file; read-only is enough
    #[arg(long, value_name = "FILE")]
    hetzner_token_file: Option<PathBuf>,
    /// The private network in which servers reach the endpoint, if the project has several
    #[arg(long, value_name = "ID", requires = "hetzner_token_file")]
    hetzner_network: Option<u64>,
}

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error(transparent)]
    Proxmox(#[from] ConnectionError),
    #[error(transparent)]
    Hetzner(#[from] hetzner::SetupError),
    #[error(transparent)]
    History(#[from] StoredError),
}

impl Arguments {
    /// `None` if they name no inventory.
    pub fn poller(&self, data: &Path) -> Result<Option<Poller>, SetupError> {
        let inventory: Box<dyn Inventory> =
            match (self.connection.api()?, &self.libvirt, &self.hetzner_token_file) {
                (Some(api), ..) => Box::new(proxmox::Proxmox::new(api)),
                (_, Some(uri), _) => Box::new(libvirt::Libvirt::new(uri)),
                (.., Some(path)) => Box::new(hetzner::Hetzner::new(path, self.hetzner_network)?),
                _ => return Ok(None),
            };
        Ok(Some(Poller::new(history::History::load(data, inventory.source())?, inventory)))
    }
}

/// Who a request says that it is from, and where it comes from.
#[derive(Clone)]
pub struct Guest {
    pub machine: String,
    /// Its firmware's, which on Hetzner is the server's id.
    pub serial: Option<u64>,
    pub address: IpAddr,
}

impl Guest {
    pub fn uuid(&self) -> Result<SystemUuid, Refusal> {
        SystemUuid::parse(&self.machine)
            .ok_or_else(|| Refusal::Unknown("the machine has no SMBIOS UUID to find it by".to_owned()))
    }
}

#[derive(Clone, Copy)]
pub struct Pace {
    /// The least time between two readings, however many guests ask.
    pub rest: Duration,
    /// What is added to it while no guest asks. If that is nothing, guests are answered from the last reading.
    pub idle: Duration,
}

#[async_trait]
pub trait Inventory: Send + Sync {
    /// Tells its history from another inventory's.
    fn source(&self) -> &str;

    /// What a group can match here, besides a name.
    fn selectors(&self) -> &'static [&'static str];

    fn pace(&self, vms: usize) -> Pace;

    /// Guests have asked about the VMs in `asked`, so those are not to come from a cache.
    async fn read(&self, asked: &BTreeSet<SystemUuid>) -> Result<Vms, Refusal>;

    /// If not, a VM's UUID is learnt from a request that comes from it.
    fn knows_uuids(&self) -> bool {
        true
    }

    /// The VM that the guest says that it is.
    fn locate<'a>(&self, vms: &'a Vms, guest: &Guest) -> Result<&'a Vm, Refusal> {
        vms.find(guest.uuid()?)
    }

    /// As much of the proof as costs no request.
    fn check_origin(&self, _vms: &Vms, _vm: &Vm, _guest: &Guest) -> Result<(), Refusal> {
        Ok(())
    }

    /// Whether the guest, whose secret has this digest, runs in `vm`. Returns the VM as it is now.
    async fn prove(&self, vm: &Vm, guest: &Guest, digest: &str) -> Result<Vm, Refusal>;

    /// No less than the truth. `None` unless it runs.
    async fn uptime(&self, vm: &Vm) -> Result<Option<Duration>, Refusal> {
        Ok((vm.power == Power::Running).then(|| vm.started_after.map_or(Duration::MAX, |it| it.elapsed())))
    }

    /// Whether a VM that the list lacks exists all the same.
    async fn is_hidden(&self, _id: u64) -> Result<bool, Refusal> {
        Ok(false)
    }

    /// Whether the endpoint's rights reach every VM.
    async fn lists_all(&self) -> Result<bool, Refusal> {
        Ok(true)
    }
}

async fn turn(slots: &Semaphore) -> Result<SemaphorePermit<'_>, Refusal> {
    let turn = tokio::time::timeout(TURN_TIMEOUT, slots.acquire()).await;
    turn.ok().and_then(Result::ok).ok_or_else(|| Refusal::unavailable("too many machines ask at once"))
}

/// Judges what a VM's guest agent has given for the file of the proof.
fn judge_proof(vm: &Vm, content: Result<Vec<u8>, Obstacle>, digest: &str) -> Result<(), Refusal> {
    match content {
        Ok(content) if content.trim_ascii() == digest.as_bytes() => Ok(()),
        Ok(_) | Err(Obstacle::Missing(_)) => {
            Err(Refusal::Denied(format!("the request's secret is not the one that {vm} has on file now")))
        }
        Err(obstacle @ Obstacle::Hypervisor(_)) => Err(Refusal::unavailable(obstacle)),
        Err(obstacle) => Err(Refusal::Denied(format!("the proof of {vm} cannot be read: {obstacle}"))),
    }
}
