//! Which VMs are nodes, and under which names: lookup, joining, release, leaving and the sweep.

pub mod activity;
mod decision;
mod follow_up;
mod grants;
mod groups;
pub mod join;
mod release;
mod sweep;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use futures_util::future::OptionFuture;

use super::Refusal;
use super::cluster::{Access, AccessError};
use super::endpoint::tokens::TokenError;
use super::inventory::{self, Guest, Poller};
use super::stored::StoredError;
use crate::config::{ConfigError, Span};
use crate::lifecycle::identity::SystemUuid;
use activity::Activity;
use grants::Grants;
use groups::GroupsFile;
use join::Joins;
use release::{Deleter, Policy};
use sweep::Sweep;

#[derive(clap::Args)]
#[group(id = "membership")]
#[command(group = clap::ArgGroup::new("needs-cluster").multiple(true).args(["groups", "release", "release_after", "sweep_after"]))]
pub struct Arguments {
    #[command(flatten)]
    inventory: inventory::Arguments,
    /// Give a token to each VM that matches a group in this file; it is read again when it changes
    #[arg(long, value_name = "FILE", requires = "inventory")]
    pub groups: Option<PathBuf>,
    /// How long such a token lasts, from 1m to 1h
    #[arg(long, value_name = "DURATION", default_value = "10m", requires = "groups", value_parser = token_lifetime)]
    token_ttl: Span,
    /// Free a name for a new VM when the inventory shows that its holder is gone
    #[arg(long, requires = "inventory")]
    release: bool,
    /// With no inventory: free the name that a machine reports, once its Node has been down this long
    #[arg(long, value_name = "TIME", conflicts_with_all = ["inventory", "release"])]
    release_after: Option<Span>,
    /// Delete a worker's Node once the inventory has lacked its VM for this long
    #[arg(long, value_name = "DURATION", requires = "inventory")]
    sweep_after: Option<Span>,
    /// The sweep stops while the VMs of more Nodes than this are missing [default: a tenth of the workers, and at least 3]
    #[arg(long, value_name = "N", requires = "sweep_after")]
    sweep_limit: Option<usize>,
    /// Only say what the sweep would delete
    #[arg(long, requires = "sweep_after")]
    sweep_dry_run: bool,
    /// The cluster in which tokens are made and Nodes deleted [default: the one that this pod runs in]
    #[arg(long, value_name = "FILE", requires = "needs-cluster")]
    kubeconfig: Option<PathBuf>,
}

fn token_lifetime(text: &str) -> Result<Span, &'static str> {
    text.parse::<Span>()
        .ok()
        .filter(|it| (60..=3600).contains(&it.0.as_secs()))
        .ok_or("give a time from 1m to 1h")
}

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error(transparent)]
    Inventory(#[from] inventory::SetupError),
    #[error(transparent)]
    Stored(#[from] StoredError),
    #[error(transparent)]
    Key(#[from] TokenError),
    #[error(transparent)]
    Groups(#[from] ConfigError),
    #[error(transparent)]
    Cluster(#[from] AccessError),
    #[error(transparent)]
    Metrics(#[from] prometheus::Error),
}

pub struct Membership {
    pub activity: Activity,
    poller: Option<Poller>,
    grants: Grants,
    joins: Option<Joins>,
    deleter: Option<Deleter>,
    release: Option<Policy>,
    sweep: Option<Sweep>,
}

impl Membership {
    pub fn new(arguments: &Arguments, data: &Path) -> Result<Membership, SetupError> {
        let poller = arguments.inventory.poller(data)?;
        let groups = arguments.groups.as_ref().zip(poller.as_ref());
        let groups =
            groups.map(|(path, poller)| GroupsFile::load(path, poller.inventory.selectors())).transpose()?;
        let release = arguments
            .release
            .then_some(Policy::Inventory)
            .or(arguments.release_after.map(|it| Policy::NotReadyFor(it.0)));
        let sweep = arguments.sweep_after.map(|it| Sweep {
            after: it.0,
            limit: arguments.sweep_limit,
            is_dry: arguments.sweep_dry_run,
        });
        let needs_cluster = groups.is_some() || release.is_some() || sweep.is_some();
        let access = needs_cluster.then(|| Access::find(&arguments.kubeconfig)).transpose()?;
        Ok(Membership {
            activity: Activity::new()?,
            poller,
            grants: Grants::load(data)?,
            joins: groups
                .zip(access.clone())
                .map(|(groups, access)| Joins::new(groups, access, arguments.token_ttl.0)),
            deleter: access.map(Deleter::new),
            release,
            sweep,
        })
    }

    /// The work that no request starts. It returns only if there is none.
    pub async fn run(&self) {
        let sweep = self.sweep.zip(self.poller.as_ref()).zip(self.deleter.as_ref());
        tokio::join!(
            OptionFuture::from(self.poller.as_ref().map(Poller::run)),
            OptionFuture::from(self.joins.as_ref().map(|it| self.keep_following_up(it))),
            OptionFuture::from(
                sweep.map(|((sweep, poller), deleter)| self.keep_sweeping(sweep, poller, deleter))
            ),
        );
    }

    pub async fn look_up(&self, guest: &Guest) -> Result<String, Refusal> {
        let Some(poller) = &self.poller else {
            let advice =
                "this endpoint has no inventory; start it with --proxmox, --libvirt or --hetzner-token-file";
            return Err(Refusal::Denied(advice.to_owned()));
        };
        let vms = poller.fresh(Some(guest.uuid()?)).await?;
        Ok(poller.inventory.locate(&vms, guest)?.require_name()?.to_owned())
    }

    /// A report shows which VM a machine is, where the inventory does not.
    pub fn note_report(&self, guest: &Guest) {
        self.poller.iter().for_each(|it| it.learn_uuid(guest));
    }

    /// The machine whose own token this is.
    pub fn machine_of(&self, token: &str) -> Option<SystemUuid> {
        self.grants.machine_of(token)
    }

    pub fn has_own_token(&self, machine: SystemUuid) -> bool {
        self.grants.get(machine).is_some_and(|it| it.has_own_token)
    }

    /// Lets the shared token speak for the machine again.
    pub async fn disown(&self, machine: SystemUuid) -> Result<(), Refusal> {
        if self.has_own_token(machine) {
            self.grants.update(machine, |it| it.has_own_token = false);
        }
        self.grants.save().await
    }
}
