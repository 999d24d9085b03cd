//! Deletes what holds a name: for a new VM that asks for it, for a machine that leaves, and for the sweep.

use std::time::Duration;

use tokio::sync::{Mutex, MutexGuard};
use tokio::time::{Instant, sleep_until, timeout};

use super::activity::Reason;
use super::decision::{self, VmFacts};
use super::{Membership, SystemUuid};
use crate::control::Refusal;
use crate::control::cluster::holders::{self, Holding};
use crate::control::cluster::{Access, NodeName};
use crate::control::inventory::{Guest, Poller, Vms};
use crate::control::refusal::deny_if;
use crate::faults::printable;

/// The least time between two requests that reach the cluster.
const SPACING: Duration = Duration::from_millis(200);
/// Also keeps a request from being judged by an inventory that has grown old.
const QUEUE_TIMEOUT: Duration = Duration::from_secs(4);

/// What has to show that a holder is gone.
#[derive(Clone, Copy)]
pub enum Policy {
    Inventory,
    NotReadyFor(Duration),
}

pub struct Deleter {
    pub access: Access,
    next_turn: Mutex<Instant>,
}

impl Deleter {
    pub fn new(access: Access) -> Deleter {
        Deleter { access, next_turn: Mutex::new(Instant::now()) }
    }

    /// Deletes what holds the name, unless `judge` refuses or says `false`. Returns what held it.
    pub async fn free<F>(&self, name: &NodeName, judge: impl FnOnce(Holding) -> F) -> Result<Holding, Refusal>
    where
        F: Future<Output = Result<bool, Refusal>>,
    {
        let _turn = self.turn().await?;
        let client = self.access.client()?;
        let (holding, objects) = holders::observe(&client, name).await?;
        if judge(holding.clone()).await? {
            holders::delete(&client, &objects).await?;
        }
        Ok(holding)
    }

    async fn turn(&self) -> Result<MutexGuard<'_, Instant>, Refusal> {
        let turn = timeout(QUEUE_TIMEOUT, self.next_turn.lock()).await;
        let mut next =
            turn.map_err(|_| Refusal::unavailable("too many machines ask for a deletion at once"))?;
        sleep_until(*next).await;
        *next = Instant::now() + SPACING;
        Ok(next)
    }
}

impl Membership {
    /// `reported` is the node name in that machine's last report. Returns the name that is now free.
    pub async fn release(&self, guest: &Guest, reported: Option<&str>) -> Result<String, Refusal> {
        let (outcome, machine) = (self.try_release(guest, reported).await, printable(&guest.machine, 100));
        match &outcome {
            Ok(name) => tracing::info!("release granted to {machine}: `{name}` is free"),
            Err(refusal) => {
                tracing::warn!("release refused to {machine}: {}", printable(&refusal.to_string(), 600))
            }
        }
        outcome.map(|name| name.to_string())
    }

    pub(super) async fn try_release(
        &self,
        guest: &Guest,
        reported: Option<&str>,
    ) -> Result<NodeName, Refusal> {
        let (name, deleter, holding) = match (self.release, &self.deleter, &self.poller) {
            (Some(Policy::Inventory), Some(deleter), Some(poller)) => {
                let vms = &poller.fresh(Some(guest.uuid()?)).await?;
                let claimant = &poller.origin(vms, guest)?;
                let name = &decision::name_at_stake(claimant.require_name()?, reported)?;
                let judge = |holding: Holding| async move {
                    let uptime = poller.inventory.uptime(claimant).await?;
                    let vm_facts = VmFacts { uptime, ..vm_facts(poller, vms, &holding).await? };
                    decision::by_inventory(name, claimant, &holding, vms, &vm_facts).map(|()| true)
                };
                (name.clone(), deleter, deleter.free(name, judge).await?)
            }
            (Some(Policy::NotReadyFor(limit)), Some(deleter), _) => {
                let unreported = || Refusal::Denied("the machine has not reported a node name".to_owned());
                let name = &NodeName::new(reported.ok_or_else(unreported)?)?;
                let judge = |holding| {
                    std::future::ready(
                        decision::by_time(name, guest.uuid().ok(), &holding, limit).map(|()| true),
                    )
                };
                (name.clone(), deleter, deleter.free(name, judge).await?)
            }
            _ => {
                return Err(Refusal::Denied(
                    "release is off; the endpoint's --release turns it on".to_owned(),
                ));
            }
        };
        // The guest would take a grant for a cure, when this may be the wrong cluster or the wrong name.
        deny_if!(
            holding.node.is_none() && holding.secrets.is_empty(),
            "nothing holds `{name}` at {}",
            deleter.access.client()?.base()
        );
        if holding.node.is_some() {
            self.activity.deleted(&name, Reason::Release);
        }
        Ok(name)
    }

    /// For a machine that has shown its own token. Returns its Node's name; asking twice does no harm.
    pub async fn leave(&self, machine: SystemUuid) -> Result<String, Refusal> {
        let off = || Refusal::Denied("this endpoint has no access to the cluster".to_owned());
        let deleter = self.deleter.as_ref().ok_or_else(off)?;
        let grant = self.grants.get(machine).filter(|it| !it.name.is_empty());
        let name = &NodeName::new(
            &grant
                .ok_or_else(|| Refusal::Unknown("this endpoint does not know the machine's Node".to_owned()))?
                .name,
        )?;
        // A password with no Node may be a later machine's. The server removes one that is not.
        let judge = |holding: Holding| {
            std::future::ready(
                holding
                    .node
                    .map(|it| decision::by_leave(name, machine, &it))
                    .transpose()
                    .map(|it| it.is_some()),
            )
        };
        if deleter.free(name, judge).await?.node.is_some() {
            self.activity.deleted(name, Reason::Leave);
        }
        self.disown(machine).await.map(|()| name.to_string())
    }
}

pub async fn vm_facts(poller: &Poller, vms: &Vms, holding: &Holding) -> Result<VmFacts, Refusal> {
    let held_by = holding.node.as_ref().and_then(|holder| holder.uuid);
    let former_ids = held_by.map(|uuid| poller.former_ids(uuid)).unwrap_or_default();
    let mut hidden_ids = Vec::new();
    for &id in &former_ids {
        if !vms.by_id.contains_key(&id) && poller.inventory.is_hidden(id).await? {
            hidden_ids.push(id);
        }
    }
    Ok(VmFacts { uptime: None, may_list_all: poller.inventory.lists_all().await?, former_ids, hidden_ids })
}
