//! Proxmox as an inventory. Its list has no UUIDs, so each VM's configuration is read too.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::{StreamExt, stream};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::proxmox_rounds::{Rounds, vm_of};
use super::{Guest, Inventory, Pace, SystemUuid, Vm, Vms, judge_proof, turn};
use crate::control::proxmox::{Api, Config, Listed, ProxmoxError};
use crate::control::readers::proxmox_obstacle;
use crate::control::refusal::deny_if;
use crate::control::{Refusal, lock};
use crate::state::grant::PROOF;

/// pvedaemon's, which the web interface needs too.
const WORKERS: usize = 3;
const CONFIG_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Proxmox {
    api: Api,
    rounds: Mutex<Rounds>,
    workers: Semaphore,
    /// A guest agent that does not answer holds a worker for seconds, so one is always kept from them.
    guest_reads: Semaphore,
}

impl From<ProxmoxError> for Refusal {
    fn from(error: ProxmoxError) -> Refusal {
        Refusal::unavailable(error)
    }
}

impl Proxmox {
    pub fn new(api: Api) -> Proxmox {
        Proxmox {
            api,
            rounds: Mutex::default(),
            workers: Semaphore::new(WORKERS),
            guest_reads: Semaphore::new(WORKERS - 1),
        }
    }

    async fn in_turn<T>(&self, request: impl Future<Output = T>) -> T {
        let _worker = self.workers.acquire().await;
        request.await
    }

    fn listed(&self, vm: &Vm) -> Result<Listed, Refusal> {
        lock(&self.rounds)
            .listed(vm.id)
            .ok_or_else(|| Refusal::unavailable(format!("{vm} has just gone from the list")))
    }

    /// `None` if the VM's node hangs. That costs a round one time-out, and the other nodes' VMs nothing more.
    async fn config(
        &self,
        vm: &Listed,
        mute_nodes: &Mutex<BTreeSet<String>>,
    ) -> Option<Result<Config, ProxmoxError>> {
        let _worker = self.workers.acquire().await;
        if lock(mute_nodes).contains(&vm.node) {
            return None;
        }
        let answer = timeout(CONFIG_TIMEOUT, self.api.config(vm)).await.ok();
        let answer = answer.filter(|it| !matches!(it, Err(ProxmoxError::Unreachable(_))));
        lock(mute_nodes).extend(answer.is_none().then(|| vm.node.clone()));
        answer
    }
}

#[async_trait]
impl Inventory for Proxmox {
    fn source(&self) -> &str {
        self.api.base()
    }

    fn selectors(&self) -> &'static [&'static str] {
        &["pool", "tag"]
    }

    fn pace(&self, _: usize) -> Pace {
        Pace { rest: Duration::from_secs(2), idle: Duration::from_secs(8) }
    }

    async fn read(&self, asked: &BTreeSet<SystemUuid>) -> Result<Vms, Refusal> {
        let offline = self.in_turn(self.api.offline_nodes()).await?;
        let list = self.in_turn(self.api.vms()).await?;
        let due = lock(&self.rounds).relist(list, &offline, asked);
        let mute_nodes = &Mutex::new(BTreeSet::new());
        let read = |vm: Listed| async move { (vm.id, self.config(&vm, mute_nodes).await) };
        let mut configs = stream::iter(due).map(read).buffer_unordered(WORKERS);
        while let Some((id, config)) = configs.next().await {
            match config {
                Some(Err(error @ ProxmoxError::Token(_))) => return Err(error.into()),
                Some(config) => lock(&self.rounds).record(id, config.map_err(|error| error.to_string())),
                None => lock(&self.rounds).postpone(id, "its node does not answer"),
            }
        }
        Ok(lock(&self.rounds).vms())
    }

    /// Only a VM that runs has a guest agent, whatever the list's old statistics say.
    async fn prove(&self, vm: &Vm, _: &Guest, digest: &str) -> Result<Vm, Refusal> {
        let (listed, _turn) = (self.listed(vm)?, turn(&self.guest_reads).await?);
        let content = self.in_turn(self.api.read_file(&listed, PROOF)).await;
        judge_proof(
            vm,
            content.map(String::into_bytes).map_err(|it| proxmox_obstacle(it, listed.id, PROOF)),
            digest,
        )?;
        let current = vm_of(&listed, &self.in_turn(self.api.config(&listed)).await?);
        deny_if!(current.uuid != vm.uuid, "the id of {vm} has gone to another VM");
        Ok(current)
    }

    async fn uptime(&self, vm: &Vm) -> Result<Option<Duration>, Refusal> {
        Ok(self.in_turn(self.api.uptime(&self.listed(vm)?)).await?)
    }

    async fn is_hidden(&self, id: u64) -> Result<bool, Refusal> {
        let id = id.try_into().map_err(Refusal::unavailable)?;
        Ok(!self.in_turn(self.api.is_id_free(id)).await? && !self.in_turn(self.api.is_container(id)).await?)
    }

    async fn lists_all(&self) -> Result<bool, Refusal> {
        Ok(self.in_turn(self.api.may_list_all_vms()).await?)
    }
}
