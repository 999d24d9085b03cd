//! One request for a name: gathers the facts, has them judged, and deletes.

use std::time::Duration;

use tokio::sync::{Mutex, MutexGuard};
use tokio::time::{Instant, sleep_until, timeout};

use super::decision::{self, Holding, NodeName, VmFacts};
use super::inventory::{Inventory, Vm};
use super::{Access, Poller, Refusal, SystemUuid, cluster, uuid_of};
use crate::control::proxmox::ProxmoxError;

/// The least time between two requests that reach the cluster.
const SPACING: Duration = Duration::from_millis(200);
/// Also keeps a request from being judged by an inventory that has grown old.
const QUEUE_TIMEOUT: Duration = Duration::from_secs(4);

/// What has to show that a holder is gone.
pub enum Proof<'a> {
    Inventory(&'a Poller),
    NotReadyFor(Duration),
}

pub struct Releaser {
    access: Access,
    next_turn: Mutex<Instant>,
}

impl Releaser {
    pub fn new(access: Access) -> Releaser {
        Releaser { access, next_turn: Mutex::new(Instant::now()) }
    }

    pub async fn release(
        &self,
        proof: Proof<'_>,
        machine: &str,
        reported: Option<&str>,
    ) -> Result<String, Refusal> {
        match proof {
            Proof::Inventory(poller) => {
                let uuid = uuid_of(machine)?;
                let inventory = poller.fresh(uuid).await?;
                let (claimant, vm_name) = inventory.find(uuid)?;
                let name = decision::name_at_stake(vm_name, reported)?;
                let (name, inventory) = (&name, &*inventory);
                let judge = |holding: Holding| async move {
                    let vm_facts = vm_facts(poller, inventory, claimant, &holding)
                        .await
                        .map_err(Refusal::unavailable)?;
                    decision::by_inventory(name, claimant, &holding, inventory, &vm_facts)
                };
                self.free(name, judge).await
            }
            Proof::NotReadyFor(limit) => {
                let unreported = || Refusal::Denied("the machine has not reported a node name".to_owned());
                let name = NodeName::new(reported.ok_or_else(unreported)?)?;
                let judge = |holding| {
                    std::future::ready(decision::by_time(&name, SystemUuid::parse(machine), &holding, limit))
                };
                self.free(&name, judge).await
            }
        }
    }

    async fn free<F>(&self, name: &NodeName, judge: impl FnOnce(Holding) -> F) -> Result<String, Refusal>
    where
        F: Future<Output = Result<(), Refusal>>,
    {
        let _turn = self.turn().await?;
        let client = self.access.client().map_err(Refusal::unavailable)?;
        let (holding, objects) = cluster::observe(&client, name).await?;
        judge(holding).await?;
        if objects.is_empty() {
            // The guest would take a grant for a cure, when this may be the wrong cluster or the wrong name.
            return Err(Refusal::Denied(format!("nothing holds `{}` at {}", name.as_str(), client.base())));
        }
        cluster::delete(&client, &objects).await?;
        Ok(name.as_str().to_owned())
    }

    async fn turn(&self) -> Result<MutexGuard<'_, Instant>, Refusal> {
        let turn = timeout(QUEUE_TIMEOUT, self.next_turn.lock()).await;
        let mut next =
            turn.map_err(|_| Refusal::unavailable("too many machines ask for a release at once"))?;
        sleep_until(*next).await;
        *next = Instant::now() + SPACING;
        Ok(next)
    }
}

async fn vm_facts(
    poller: &Poller,
    inventory: &Inventory,
    claimant: &Vm,
    holding: &Holding,
) -> Result<VmFacts, ProxmoxError> {
    let held_by = holding.node.as_ref().and_then(|holder| holder.uuid);
    let former_ids = held_by.map(|uuid| poller.former_ids(uuid)).unwrap_or_default();
    let mut hidden_ids = Vec::new();
    for &id in &former_ids {
        if !inventory.vms.contains_key(&id)
            && !poller.api.is_id_free(id).await?
            && !poller.api.is_container(id).await?
        {
            hidden_ids.push(id);
        }
    }
    let (uptime, may_list_all) =
        (poller.api.uptime(&claimant.listed).await?, poller.api.may_list_all_vms().await?);
    Ok(VmFacts { uptime, may_list_all, former_ids, hidden_ids })
}
