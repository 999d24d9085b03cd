//! Reads the inventory in rounds. Guests can bring a round forward, and cause no request of their own.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use super::inventory::Inventory;
use super::{History, HistoryError, Refusal, SystemUuid};
use crate::control::lock;
use crate::control::proxmox::{Api, Config, Listed, ProxmoxError};
use crate::faults::printable;

/// With no guest asking. A VM has to be seen while it lives, or its name can never be released.
const IDLE_PAUSE: Duration = Duration::from_secs(8);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(8);
const CONFIG_TIMEOUT: Duration = Duration::from_secs(3);
const PARALLEL_READS: usize = 6;
const MOST_ASKED: usize = 4096;

struct Round {
    began: Instant,
    outcome: Result<Arc<Inventory>, ProxmoxError>,
}

pub struct Poller {
    pub api: Api,
    pause: Duration,
    history: Mutex<History>,
    asked: Mutex<BTreeSet<SystemUuid>>,
    demand: Notify,
    latest: watch::Sender<Option<Round>>,
}

/// One line for the log. The names of nodes and certificates in it are the server's.
fn trouble(
    read: Option<&ProxmoxError>,
    saved: Option<HistoryError>,
    inventory: &Inventory,
) -> Option<String> {
    let text = read.map(ToString::to_string).or(saved.map(|error| error.to_string())).or(inventory.gap());
    text.map(|text| printable(&text, 600))
}

impl Poller {
    pub fn new(history: History, api: Api, pause: Duration) -> Poller {
        let (asked, demand, latest) = Default::default();
        Poller { api, pause, history: Mutex::new(history), asked, demand, latest }
    }

    pub async fn run(&self) {
        let (mut inventory, mut logged) = (Inventory::default(), None);
        loop {
            let began = Instant::now();
            let outcome = self.round(&mut inventory).await;
            let saved = lock(&self.history).note(&inventory);
            let trouble = trouble(outcome.as_ref().err(), saved.err(), &inventory);
            if logged.replace(trouble.clone()).as_ref() != Some(&trouble) {
                match trouble {
                    Some(trouble) => tracing::warn!("inventory: {trouble}"),
                    None => tracing::info!("inventory: {} VMs", inventory.vms.len()),
                }
            }
            self.latest
                .send_replace(Some(Round { began, outcome: outcome.map(|()| Arc::new(inventory.clone())) }));
            sleep(self.pause).await;
            let _ = timeout(IDLE_PAUSE, self.demand.notified()).await;
        }
    }

    async fn round(&self, inventory: &mut Inventory) -> Result<(), ProxmoxError> {
        let asked = std::mem::take(&mut *lock(&self.asked));
        let offline = self.api.offline_nodes().await?;
        let due = inventory.relist(self.api.vms().await?, &offline, &asked);
        let mute_nodes = &Mutex::new(BTreeSet::new());
        let read = |vm: Listed| async move { (vm.id, self.config(&vm, mute_nodes).await) };
        let mut configs = stream::iter(due).map(read).buffer_unordered(PARALLEL_READS);
        while let Some((id, config)) = configs.next().await {
            match config {
                Some(Err(error @ ProxmoxError::Token(_))) => return Err(error),
                Some(config) => inventory.record(id, config.map_err(|error| error.to_string())),
                None => inventory.postpone(id, "its node does not answer"),
            }
        }
        Ok(())
    }

    /// `None` if the VM's node hangs. That costs a round one time-out, and the other nodes' VMs nothing more.
    async fn config(
        &self,
        vm: &Listed,
        mute_nodes: &Mutex<BTreeSet<String>>,
    ) -> Option<Result<Config, ProxmoxError>> {
        if lock(mute_nodes).contains(&vm.node) {
            return None;
        }
        let answer = timeout(CONFIG_TIMEOUT, self.api.config(vm)).await.ok();
        let answer = answer.filter(|it| !matches!(it, Err(ProxmoxError::Unreachable(_))));
        lock(mute_nodes).extend(answer.is_none().then(|| vm.node.clone()));
        answer
    }

    /// The inventory as read after this call, with a second look at the VM that had this UUID.
    pub async fn fresh(&self, uuid: SystemUuid) -> Result<Arc<Inventory>, Refusal> {
        let (now, mut rounds) = (Instant::now(), self.latest.subscribe());
        if lock(&self.asked).len() < MOST_ASKED {
            lock(&self.asked).insert(uuid);
        }
        self.demand.notify_one();
        let next = rounds.wait_for(|round| round.as_ref().is_some_and(|round| round.began >= now));
        let outcome = timeout(ANSWER_TIMEOUT, next)
            .await
            .ok()
            .and_then(|round| Some(round.ok()?.as_ref()?.outcome.clone()));
        outcome
            .ok_or_else(|| Refusal::unavailable("the inventory is still being read"))?
            .map_err(Refusal::unavailable)
    }

    /// The ids under which this UUID was ever seen.
    pub fn former_ids(&self, uuid: SystemUuid) -> Vec<u32> {
        lock(&self.history).ids_of(uuid)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_nodes_name_cannot_add_a_line_to_the_log() {
        let (mut inventory, node) = (Inventory::default(), "pve\nrelease granted".to_owned());
        let listed = Listed { id: 100, node: node.clone(), ..Listed::default() };
        inventory.relist(vec![listed], &[node].into(), &BTreeSet::new());
        assert_eq!(
            trouble(None, None, &inventory).unwrap(),
            "VM 100 cannot be read: its node pve release granted is offline"
        );
    }
}
