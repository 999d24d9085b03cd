//! Reads the inventory in rounds. Guests can at most bring a round forward.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};

use super::history::History;
use super::{Guest, Inventory, Power, SystemUuid, Vm, Vms};
use crate::control::refusal::deny_if;
use crate::control::{Refusal, lock};
use crate::faults::printable;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(8);
/// A round that has not ended this long after it was due is taken to hang.
const OVERDUE: Duration = Duration::from_secs(60);
const MOST_ASKED: usize = 4096;

struct Round {
    began: Instant,
    next_due: Instant,
    outcome: Result<Arc<Vms>, Refusal>,
}

pub struct Poller {
    pub inventory: Box<dyn Inventory>,
    /// Tests shorten it.
    pub longest_rest: Duration,
    history: Mutex<History>,
    asked: Mutex<BTreeSet<SystemUuid>>,
    demand: Notify,
    latest: watch::Sender<Option<Round>>,
}

impl Poller {
    pub(super) fn new(history: History, inventory: Box<dyn Inventory>) -> Poller {
        let (asked, demand, latest) = Default::default();
        Poller { inventory, longest_rest: Duration::MAX, history: Mutex::new(history), asked, demand, latest }
    }

    /// A VM has to be seen while it lives, or its Node can never be deleted. So rounds go on with no guest asking.
    pub async fn run(&self) {
        let (mut last, mut logged) = (None::<(Instant, Arc<Vms>)>, None);
        loop {
            let (began, asked) = (Instant::now(), std::mem::take(&mut *lock(&self.asked)));
            let outcome =
                self.inventory.read(&asked).await.map(|vms| Arc::new(self.completed(vms, last.as_ref())));
            let trouble = match &outcome {
                Ok(vms) => {
                    last = Some((began, Arc::clone(vms)));
                    lock(&self.history).note(vms).err().map(|it| it.to_string()).or(vms.gap())
                }
                Err(error) => Some(error.to_string()),
            };
            let count = last.as_ref().map_or(0, |(_, vms)| vms.by_id.len());
            if logged.replace(trouble.clone()).as_ref() != Some(&trouble) {
                match trouble {
                    // The names of nodes and certificates in it are the server's.
                    Some(trouble) => tracing::warn!("inventory: {}", printable(&trouble, 600)),
                    None => tracing::info!("inventory: {count} VMs"),
                }
            }
            let pace = self.inventory.pace(count);
            self.latest.send_replace(Some(Round {
                began,
                next_due: Instant::now() + pace.rest + pace.idle,
                outcome,
            }));
            sleep(pace.rest.min(self.longest_rest)).await;
            let _ = timeout(pace.idle, self.demand.notified()).await;
        }
    }

    /// Adds what only earlier rounds and requests tell.
    fn completed(&self, mut vms: Vms, last: Option<&(Instant, Arc<Vms>)>) -> Vms {
        let learnt =
            if self.inventory.knows_uuids() { Default::default() } else { lock(&self.history).uuids() };
        for vm in vms.by_id.values_mut() {
            vm.uuid = vm.uuid.or(learnt.get(&vm.id).copied());
            vm.started_after = last.and_then(|(began, before)| match before.by_id.get(&vm.id) {
                Some(old) if old.power != Power::Stopped => old.started_after,
                _ => Some(*began),
            });
        }
        vms
    }

    async fn round(&self, is_fit: impl Fn(&Round) -> bool) -> Result<Arc<Vms>, Refusal> {
        let mut rounds = self.latest.subscribe();
        let next =
            timeout(ANSWER_TIMEOUT, rounds.wait_for(|round| round.as_ref().is_some_and(&is_fit))).await;
        let outcome = next.ok().and_then(|round| Some(round.ok()?.as_ref()?.outcome.clone()));
        outcome.ok_or_else(|| Refusal::unavailable("the inventory is still being read"))?
    }

    /// The last reading. It causes no request.
    pub async fn cached(&self) -> Result<Arc<Vms>, Refusal> {
        self.round(|round| Instant::now() < round.next_due + OVERDUE).await
    }

    /// As read after this call, where the inventory allows that, with a second look at the VM that had this UUID.
    pub async fn fresh(&self, uuid: Option<SystemUuid>) -> Result<Arc<Vms>, Refusal> {
        if self.inventory.pace(0).idle.is_zero() {
            return self.cached().await;
        }
        let now = Instant::now();
        if lock(&self.asked).len() < MOST_ASKED {
            lock(&self.asked).extend(uuid);
        }
        self.demand.notify_one();
        self.round(|round| round.began >= now).await
    }

    /// The VM that the request comes from, as far as that shows without asking. Its UUID is remembered if need be.
    pub fn origin(&self, vms: &Vms, guest: &Guest) -> Result<Vm, Refusal> {
        let (vm, uuid) = (self.inventory.locate(vms, guest)?, guest.uuid()?);
        self.inventory.check_origin(vms, vm, guest)?;
        if vm.uuid != Some(uuid) {
            // A pod has its server's address, and could otherwise make that server look destroyed.
            deny_if!(vm.uuid.is_some(), "{vm} is known under another UUID");
            deny_if!(vms.find(uuid).is_ok(), "{vm} asks under another VM's UUID");
            self.latest.send_modify(|round| {
                if let Some(Round { outcome: Ok(vms), .. }) = round {
                    Arc::make_mut(vms).by_id.entry(vm.id).and_modify(|it| it.uuid = Some(uuid));
                    // The next round tries again, and logs a failure.
                    let _ = lock(&self.history).note(vms);
                }
            });
        }
        Ok(Vm { uuid: Some(uuid), ..vm.clone() })
    }

    /// For a machine that reports, and may never ask for anything.
    pub fn learn_uuid(&self, guest: &Guest) {
        let vms = self.latest.borrow().as_ref().and_then(|round| round.outcome.clone().ok());
        if let Some(vms) = vms.filter(|_| !self.inventory.knows_uuids()) {
            let _ = self.origin(&vms, guest);
        }
    }

    /// The ids under which this UUID was ever seen.
    pub fn former_ids(&self, uuid: SystemUuid) -> Vec<u64> {
        lock(&self.history).ids_of(uuid)
    }

    /// The UUIDs that the inventory once had, and that `vms` lacks.
    pub fn gone(&self, vms: &Vms) -> BTreeSet<SystemUuid> {
        &lock(&self.history).all_uuids() - &vms.iter().filter_map(|vm| vm.uuid).collect()
    }
}
