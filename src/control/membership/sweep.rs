//! Deletes the Nodes of VMs that have been destroyed.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::activity::{Reason, Trouble};
use super::release::{Deleter, vm_facts};
use super::{Membership, SystemUuid, decision};
use crate::control::Refusal;
use crate::control::cluster::NodeName;
use crate::control::cluster::holders::{self, Holder, Holding};
use crate::control::inventory::Poller;
use crate::control::refusal::deny_if;

#[derive(Clone, Copy)]
pub struct Sweep {
    pub after: Duration,
    pub limit: Option<usize>,
    pub is_dry: bool,
}

/// By UUID, since when a VM has been missed; `None` once there is nothing to do about it.
type Missing = BTreeMap<SystemUuid, Option<Instant>>;

impl Sweep {
    /// The workers whose VMs are missing. Too many more likely mean that the inventory has lost sight of them.
    pub(super) fn orphans(
        &self,
        nodes: Vec<(NodeName, Holder)>,
        is_missing: impl Fn(SystemUuid) -> bool,
    ) -> Result<Vec<(NodeName, SystemUuid)>, Refusal> {
        let workers = Vec::from_iter(nodes.into_iter().filter(|(_, it)| it.is_worker && !it.has_other_owner));
        let limit = self.limit.unwrap_or((workers.len() / 10).max(3));
        let orphan = |(name, node): (NodeName, Holder)| Some((name, node.uuid.filter(|&it| is_missing(it))?));
        let orphans = Vec::from_iter(workers.into_iter().filter_map(orphan));
        deny_if!(
            orphans.len() > limit,
            "the VMs of {} Nodes have vanished, which is more than {limit}. If they were destroyed, delete those Nodes or raise --sweep-limit",
            orphans.len()
        );
        Ok(orphans)
    }
}

impl Membership {
    /// It never returns.
    pub(super) async fn keep_sweeping(&self, sweep: Sweep, poller: &Poller, deleter: &Deleter) {
        let mut missing = Missing::new();
        loop {
            let error = self.sweep(sweep, poller, deleter, &mut missing).await.err();
            self.activity.set_trouble(Trouble::Sweep, error.map(|it| format!("the sweep has stopped: {it}")));
            tokio::time::sleep((sweep.after / 4).clamp(Duration::from_secs(1), Duration::from_secs(30)))
                .await;
        }
    }

    async fn sweep(
        &self,
        sweep: Sweep,
        poller: &Poller,
        deleter: &Deleter,
        missing: &mut Missing,
    ) -> Result<(), Refusal> {
        let vms = poller.cached().await?;
        *missing = poller
            .gone(&vms)
            .into_iter()
            .map(|uuid| (uuid, missing.get(&uuid).copied().unwrap_or(Some(Instant::now()))))
            .collect();
        let is_due = |since: &Option<Instant>| since.is_some_and(|it| it.elapsed() >= sweep.after);
        if !missing.values().any(is_due) {
            return Ok(());
        }
        let orphans = sweep
            .orphans(holders::all_nodes(&deleter.access.client()?).await?, |it| missing.contains_key(&it))?;
        missing
            .iter_mut()
            .filter(|(uuid, _)| orphans.iter().all(|it| it.1 != **uuid))
            .for_each(|(_, since)| _ = since.take_if(|it| it.elapsed() >= sweep.after));

        let mut result = Ok(());
        for (name, uuid) in &orphans {
            let Some(since) = missing.get_mut(uuid).filter(|it| is_due(it)) else { continue };
            let vms = &poller.fresh(None).await?;
            let judge = |holding: Holding| async move {
                deny_if!(
                    holding.node.as_ref().is_some_and(|it| it.uuid != Some(*uuid)),
                    "the Node `{name}` has a new machine"
                );
                decision::by_sweep(name, &holding, vms, &vm_facts(poller, vms, &holding).await?)
                    .map(|()| !sweep.is_dry)
            };
            match deleter.free(name, judge).await {
                Ok(_) if sweep.is_dry => self.activity.list_deletion(
                    name,
                    format!("would delete the Node {name}: its VM is gone, and this is a dry run"),
                ),
                Ok(_) => self.activity.deleted(name, Reason::Sweep),
                // It takes the cluster most of a minute to notice.
                Err(Refusal::NodeReady(_)) => continue,
                Err(refusal) => {
                    result = Err(refusal);
                    continue;
                }
            }
            *since = None;
        }
        result
    }
}
