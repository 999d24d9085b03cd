//! Name lookup and name release.

mod access;
mod cluster;
mod decision;
mod history;
mod inventory;
mod poller;
mod release;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::proxmox::{self, ConnectionError};
use crate::config::Span;
use crate::faults::printable;
use crate::lifecycle::identity::SystemUuid;
use access::{Access, AccessError};
use history::{History, HistoryError};
use poller::Poller;
use release::{Proof, Releaser};

/// The least time between two readings of the inventory, however many guests ask.
const POLL_INTERVAL: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[group(id = "names")]
#[command(group = clap::ArgGroup::new("releasing").args(["release", "release_after"]))]
pub struct Arguments {
    #[command(flatten)]
    connection: proxmox::Arguments,
    /// Free a name for a new VM when Proxmox shows that its holder is gone
    #[arg(long, requires = "proxmox")]
    release: bool,
    /// With no inventory: free the name that a machine reports, once its Node has been down this long
    #[arg(long, value_name = "TIME", conflicts_with = "proxmox")]
    release_after: Option<Span>,
    /// The cluster in which names are freed [default: the one that this pod runs in]
    #[arg(long, value_name = "FILE", requires = "releasing")]
    kubeconfig: Option<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error(transparent)]
    Proxmox(#[from] ConnectionError),
    #[error(transparent)]
    History(#[from] HistoryError),
    #[error(transparent)]
    Cluster(#[from] AccessError),
}

/// Why a request is not granted.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    /// 404
    #[error("{0}")]
    Unknown(String),
    /// 409
    #[error("{0}")]
    Denied(String),
    /// 503
    #[error("{0}")]
    Unavailable(String),
}

impl Refusal {
    fn unavailable(cause: impl ToString) -> Refusal {
        Refusal::Unavailable(printable(&cause.to_string(), 600))
    }
}

pub struct Names {
    poller: Option<Poller>,
    releaser: Option<Releaser>,
    release_after: Option<Duration>,
}

impl Names {
    pub fn new(arguments: &Arguments, data: &Path) -> Result<Names, SetupError> {
        let poller = match arguments.connection.api()? {
            Some(api) => Some(Poller::new(History::load(data, api.base())?, api, POLL_INTERVAL)),
            None => None,
        };
        let release_after = arguments.release_after.map(|span| span.0);
        let access =
            (arguments.release || release_after.is_some()).then(|| Access::find(&arguments.kubeconfig));
        Ok(Names { poller, releaser: access.transpose()?.map(Releaser::new), release_after })
    }

    /// Runs for as long as the endpoint does.
    pub async fn keep_inventory(&self) {
        match &self.poller {
            Some(poller) => poller.run().await,
            None => std::future::pending().await,
        }
    }

    pub async fn look_up(&self, machine: &str) -> Result<String, Refusal> {
        let Some(poller) = &self.poller else {
            return Err(Refusal::Denied(
                "this endpoint has no inventory; start it with --proxmox".to_owned(),
            ));
        };
        let uuid = uuid_of(machine)?;
        Ok(poller.fresh(uuid).await?.find(uuid)?.1.to_owned())
    }

    /// `reported` is the node name in that machine's last report. Returns the name that is now free.
    pub async fn release(&self, machine: &str, reported: Option<&str>) -> Result<String, Refusal> {
        let proof = self.poller.as_ref().map(Proof::Inventory).or(self.release_after.map(Proof::NotReadyFor));
        let outcome = match self.releaser.as_ref().zip(proof) {
            Some((releaser, proof)) => releaser.release(proof, machine, reported).await,
            None => Err(Refusal::Denied("release is off; the endpoint's --release turns it on".to_owned())),
        };
        let machine = printable(machine, 100);
        match &outcome {
            Ok(name) => tracing::info!("release granted to {machine}: `{name}` is free"),
            Err(refusal) => {
                tracing::warn!("release refused to {machine}: {}", printable(&refusal.to_string(), 600))
            }
        }
        outcome
    }
}

fn uuid_of(machine: &str) -> Result<SystemUuid, Refusal> {
    SystemUuid::parse(machine)
        .ok_or_else(|| Refusal::Unknown("the machine has no SMBIOS UUID to find it by".to_owned()))
}
