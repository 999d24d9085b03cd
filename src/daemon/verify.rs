//! The end of the `ready` stage: the test of the pod network, and what its result leads to.

use std::time::Duration;

use reqwest::Method;
use serde_json::json;

use super::cordon;
use super::pass::{Attempt, Pass};
use super::status::timestamp;
use crate::checks::{
    self,
    pod_traffic::{self, Verdict},
};
use crate::config::{Guard, Verify};
use crate::facts::credentials::{self, NodeLookup};
use crate::facts::pod_network::is_in_grace;
use crate::faults::{Code, Fault, Stage};
use crate::host::kernel;
use crate::kube::{Client, KubeError, Node};
use crate::lifecycle::{Outcome, Scope};
use crate::status::{PodNetwork, PodNetworkResult, State};

const CONDITION: &str = "PodNetworkVerified";
/// The most that the test adds to the time to `ready`.
const FIRST_LOOK: Duration = Duration::from_millis(1200);
/// A failure counts once a later test has failed too.
const CONFIRMATION: Duration = Duration::from_secs(3);
const WHILE_PENDING: Duration = Duration::from_secs(2);
const WHILE_WATCHING: Duration = Duration::from_secs(10);
/// Each test makes a link, which udev, the network manager and the kernel's log all notice.
const REST: Duration = Duration::from_secs(300);
/// Where requests are approved automatically, that takes less.
const APPROVAL_TIME: Duration = Duration::from_secs(15);

fn entries() -> impl Iterator<Item = &'static checks::Entry> {
    checks::ALL.iter().filter(|it| it.scope == Scope::Verify)
}

async fn publish_condition(
    client: &Client,
    name: &str,
    node: &Node,
    result: &PodNetwork,
) -> Result<(), KubeError> {
    let (status, reason) = match result.result {
        PodNetworkResult::Ok => ("True", "TestPassed"),
        PodNetworkResult::Broken => ("False", "TestFailed"),
        PodNetworkResult::Unknown => ("Unknown", "NotProven"),
    };
    if node.says(CONDITION) == Some((status, &result.reason)) {
        return Ok(());
    }
    let now = timestamp();
    let since = node
        .last_transition(CONDITION)
        .filter(|_| node.says(CONDITION).is_some_and(|(old, _)| old == status))
        .unwrap_or(&now);
    let condition = json!({"type": CONDITION, "status": status, "reason": reason, "message": result.reason, "lastHeartbeatTime": now, "lastTransitionTime": since});
    client
        .send_json(
            Method::PATCH,
            &format!("/api/v1/nodes/{name}/status"),
            &json!({"status": {"conditions": [condition]}}),
        )
        .await
        .map(drop)
}

impl Pass<'_> {
    /// A node that has passed once is a member, and is never held again.
    pub fn holds(&self) -> bool {
        self.facts.settings.verify == Verify::Hold && !self.facts.lifecycle.is_member()
    }

    /// Cordons the Node if it exists and is to be held, and says whether that is settled.
    pub async fn hold(&self) -> bool {
        let (facts, name) = (&self.facts, &self.facts.node_name);
        if !self.holds() || self.context.applier.is_dry() {
            return true;
        }
        let Some(own) =
            credentials::read(&facts.files, &facts.layout.kubeconfig).filter(|it| it.name == *name)
        else {
            return false;
        };
        let Ok(NodeLookup { node: Some(node), client }) = own.look(facts).await else { return false };
        credentials::is_this_machine(&facts.files, &node)
            && cordon::set(&client, name, &node, true).await.is_ok()
    }

    /// Runs beside the distribution's join, and never ends.
    pub async fn watch_registration(&self) {
        let hold = async {
            while !self.hold().await {
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
        };
        let approval = async {
            tokio::time::sleep(APPROVAL_TIME).await;
            // Only kubeadm's kubelet asks the API server for its first certificate.
            while let Some(client) = self
                .facts
                .known_server()
                .and_then(|it| it.node_reader.as_ref())
                .filter(|_| self.facts.features.join_tool.is_some())
            {
                let request = client
                    .unapproved_request("kube-apiserver-client-kubelet", &self.facts.node_name)
                    .await
                    .unwrap_or_default();
                // A fault would end the attempt, and with it the request that a person is about to approve.
                self.context.status.warn(
                    Stage::Join,
                    "client certificate",
                    Vec::from_iter(request.map(|it| pod_traffic::kubelet::unapproved("client", it))),
                );
                self.context.status.publish();
                tokio::time::sleep(APPROVAL_TIME / 3).await;
            }
        };
        tokio::join!(hold, approval, std::future::pending::<()>());
    }

    /// What was found of a Node that is no longer Ready no longer holds.
    pub fn forget_pod_network(&self) {
        let status = &self.context.status;
        self.facts.cache.pod_network_passed.take();
        entries().for_each(|entry| status.warn(Stage::Ready, entry.name, Vec::new()));
        status.pod_network(
            status.snapshot().pod_network.as_ref().map(|_| Verdict::unknown("the Node is not Ready").status),
        );
    }

    pub async fn verify(&self) -> Attempt {
        let (facts, context, name) = (&self.facts, self.context, &self.facts.node_name);
        let is_resting = |passed| kernel::uptime() < passed + REST || facts.settings.guard == Guard::Off;
        if facts.cache.pod_network_passed.get().is_some_and(is_resting)
            && !context.status.has_warnings("sysctls")
        {
            return Ok(());
        }
        let unseen = || if self.holds() { Err(Outcome::Pending) } else { Ok(()) };
        let Some((node, client)) = facts.ready_node().await else { return unseen() };
        let is_first = context.status.state() != State::Ready && !self.holds();
        let (verdict, faults) = match facts.settings.verify {
            Verify::Off => {
                self.run_entries().await?;
                (Verdict::unknown("verify is off"), Vec::new())
            }
            _ => self.test(is_first).await?,
        };
        let is_on = facts.settings.verify != Verify::Off;
        context.status.pod_network(is_on.then(|| verdict.status.clone()));
        let is_broken = verdict.status.result == PodNetworkResult::Broken;
        let holds = self.holds() && (is_broken || verdict.is_pending);
        let condition = async {
            if is_on || node.says(CONDITION).is_some() {
                publish_condition(client, name, node, &verdict.status).await
            } else {
                Ok(())
            }
        };
        // The condition is tried again with the next test.
        let (cordoned, published) = tokio::join!(cordon::set(client, name, node, holds), condition);
        cordoned.map_err(|error| {
            Fault::new(Code::Unknown, "the Node's cordon cannot be changed").evidence(error)
        })?;
        let has_warnings = entries().any(|it| context.status.has_warnings(it.name));
        if verdict.is_pending || (is_on && is_first) {
            context.recheck_within(WHILE_PENDING);
        } else if is_broken
            || (is_on
                && is_in_grace(node)
                && facts.kubelet_setting("serverTLSBootstrap").await == Some(true.into()))
        {
            context.recheck_within(WHILE_WATCHING);
        } else if !has_warnings
            && published.is_ok()
            && (verdict.status.result == PodNetworkResult::Ok || facts.settings.guard == Guard::Off)
        {
            facts.cache.pod_network_passed.set(Some(kernel::uptime()));
        }
        match (holds, faults.is_empty()) {
            (false, _) => Ok(()),
            (true, true) => {
                (facts.announce)(
                    "waiting for the pod network to pass its test, with the Node cordoned".to_owned(),
                );
                Err(Outcome::Pending)
            }
            (true, false) => Err(Outcome::Aborted(faults)),
        }
    }

    /// With the faults that hold the node back.
    async fn test(&self, is_first: bool) -> Attempt<(Verdict, Vec<Fault>)> {
        let (facts, failing_since) = (&self.facts, &self.context.pods_failing_since);
        facts
            .is_pod_failure_new
            .set(is_first || failing_since.get().is_none_or(|since| kernel::uptime() < since + CONFIRMATION));
        let (began, mut faults) = (kernel::uptime(), Vec::new());
        let verdict = if is_first {
            let look = tokio::time::timeout(FIRST_LOOK, pod_traffic::verdict(facts)).await;
            look.unwrap_or_else(|_| Verdict::pending("the test has not ended yet"))
        } else {
            faults = self.run_entries().await?;
            pod_traffic::verdict(facts).await
        };
        let is_failing = verdict.is_pending || verdict.status.result == PodNetworkResult::Broken;
        failing_since.update(|since| is_failing.then(|| since.unwrap_or(began)));
        Ok((verdict, faults))
    }

    async fn run_entries(&self) -> Attempt<Vec<Fault>> {
        let (status, mut faults) = (&self.context.status, Vec::new());
        self.runner().take_back(Stage::Ready).await?.iter().for_each(|line| status.set_up(line));
        for entry in entries() {
            let mut warnings = self.run_check(entry, false).await.warnings;
            if self.holds() {
                faults.extend(
                    warnings.extract_if(.., |it| {
                        !matches!(it.code, Code::KubeletPortBlocked | Code::CsrUnapproved)
                    }),
                );
                status.warn(Stage::Ready, entry.name, warnings);
            }
        }
        Ok(faults)
    }
}
