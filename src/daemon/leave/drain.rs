//! Cordons the Node and evicts its pods, with the kubelet's own credentials.

use std::collections::BTreeSet;
use std::time::Duration;

use reqwest::Method;
use serde_json::json;

use super::{LeaveError, Leaver};
use crate::facts::credentials::{self, NodeCredentials, NodeLookup};
use crate::host::{HostError, kernel};
use crate::kube::{Client, KubeError, Pod};
use crate::state::leave;

const POLL: Duration = Duration::from_secs(1);
const MOST_NAMED: usize = 3;

/// Why the node is not drained yet.
#[derive(Debug, thiserror::Error)]
enum Holdup {
    #[error("the cluster cannot be asked: {0}")]
    Cluster(#[from] KubeError),
    #[error(transparent)]
    Host(#[from] HostError),
    #[error("{0}")]
    Pods(String),
    #[error("the kubelet's credentials are gone, so its pods cannot be evicted")]
    NoCredentials,
    #[error("interrupted by a signal")]
    Interrupted,
}

pub async fn set_cordon(client: &Client, name: &str, is_on: bool) -> Result<(), KubeError> {
    let patch = json!({"spec": {"unschedulable": is_on}});
    client.send_json(Method::PATCH, &format!("/api/v1/nodes/{name}"), &patch).await.map(drop)
}

impl Leaver<'_> {
    pub(super) async fn drain(&mut self, interrupted: impl Future<Output = ()>) -> Result<(), LeaveError> {
        let own = credentials::read(&self.facts.files, &self.facts.layout.kubeconfig);
        let result = match &own {
            Some(own) => tokio::select! {
                biased;
                () = interrupted => Err(Holdup::Interrupted),
                result = self.evict_all(own) => result,
            },
            None if self.facts.lifecycle.has_registered() => Err(Holdup::NoCredentials),
            None => Ok(()),
        };
        match result {
            Ok(()) => Ok(()),
            Err(holdup) if self.context.applier.is_dry() => {
                self.context.undecided.borrow_mut().push(("drain", holdup.to_string()));
                Ok(())
            }
            Err(holdup) if self.record.options.is_forced && !matches!(holdup, Holdup::Interrupted) => {
                (self.facts.announce)(format!("going on by force: {holdup}"));
                Ok(())
            }
            Err(holdup) => Err(self.give_up(own, holdup).await?),
        }
    }

    async fn give_up(&self, own: Option<NodeCredentials>, holdup: Holdup) -> Result<LeaveError, HostError> {
        let mut error = LeaveError::GaveUp(holdup.to_string());
        if let Some(own) = own.filter(|_| self.record.has_cordoned) {
            let client = own.look(&self.facts).await.map(|it| it.client).map_err(|(_, error)| error);
            if async { set_cordon(&client?, &own.name, false).await }.await.is_err() {
                error = LeaveError::StillCordoned(holdup.to_string(), own.name);
            }
        }
        self.context.applier.remove(leave::PATH).await.map(|()| error)
    }

    async fn evict_all(&mut self, own: &NodeCredentials) -> Result<(), Holdup> {
        let until = kernel::uptime() + Duration::from_secs(self.record.options.timeout_seconds);
        let (mut evicted, mut told) = (BTreeSet::new(), String::new());
        loop {
            let holdup = match self.evict_once(own, &mut evicted).await {
                Err(holdup) if !self.context.applier.is_dry() && kernel::uptime() < until => {
                    holdup.to_string()
                }
                result => return result,
            };
            if holdup != told {
                (self.facts.announce)(format!("waiting: {holdup}"));
                told = holdup;
            }
            tokio::time::sleep(POLL).await;
        }
    }

    async fn evict_once(
        &mut self,
        own: &NodeCredentials,
        evicted: &mut BTreeSet<String>,
    ) -> Result<(), Holdup> {
        let NodeLookup { node, client } = own.look(&self.facts).await.map_err(|(_, error)| error)?;
        let Some(node) = node.filter(|it| credentials::is_this_machine(&self.facts.files, it)) else {
            return Ok(());
        };
        let (name, is_dry) = (&own.name, self.context.applier.is_dry());
        if !node.is_cordoned() {
            self.record.has_cordoned = true;
            self.save().await?;
            if !is_dry {
                set_cordon(&client, name, true).await?;
            }
            self.list(format!("node/{name}"), format!("cordon the Node {name}")).await?;
        }
        let (mut refused, mut ending) = (Vec::new(), Vec::new());
        for pod in client.pods_to_drain(name).await? {
            let eviction = if pod.is_terminating || is_dry { Ok(()) } else { client.evict(&pod).await };
            match eviction {
                Ok(()) => {
                    if evicted.insert(pod.to_string()) {
                        self.list_eviction(&pod).await?;
                    }
                    ending.extend((!is_dry).then(|| format!("the pod {pod} has not ended yet")));
                }
                Err(KubeError::Status { message, .. }) => {
                    refused.push(format!("the pod {pod} may not be evicted ({message})"))
                }
                Err(error) => return Err(error.into()),
            }
        }
        let mut reasons = [refused, ending].concat();
        let more = reasons.drain(MOST_NAMED.min(reasons.len())..).count();
        reasons.extend((more > 0).then(|| format!("and {more} more")));
        if reasons.is_empty() { Ok(()) } else { Err(Holdup::Pods(reasons.join("; "))) }
    }

    async fn list_eviction(&self, pod: &Pod) -> Result<(), HostError> {
        let outlook = if pod.has_controller { "" } else { ", which nothing will start elsewhere" };
        self.list(format!("pod/{pod}"), format!("evict the pod {pod}{outlook}")).await
    }
}
