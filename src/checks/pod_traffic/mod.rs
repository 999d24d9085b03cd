//! Pods on a Ready node reach the cluster, and the cluster reaches the kubelet.

mod cause;
mod findings;
mod firewall;
pub mod kubelet;
mod nftables;
#[cfg(test)]
mod tests;

use cause::Cause;

use crate::checks::prelude::*;
use crate::config::Verify;
use crate::facts::pod_network::{PodTest, is_in_grace};
use crate::host::pod_probe::{Peer, Reply};
use crate::status::{PodNetwork, PodNetworkResult};

pub struct Verdict {
    pub status: PodNetwork,
    /// Packets are lost, and it is too early to say what that means.
    pub is_pending: bool,
    finding: Option<Finding>,
}

impl Verdict {
    pub fn unknown(reason: impl Into<String>) -> Verdict {
        Verdict {
            status: PodNetwork { result: PodNetworkResult::Unknown, reason: reason.into() },
            is_pending: false,
            finding: None,
        }
    }

    pub fn pending(reason: &str) -> Verdict {
        Verdict { is_pending: true, ..Verdict::unknown(reason) }
    }
}

fn origin(test: &PodTest) -> String {
    match &test.plan.pod {
        Some(pod) if pod.bridge.is_some() => format!("from a pod's link on {}", test.bridge),
        Some(_) => format!("from a pod's link, routed since {} does not exist yet", test.bridge),
        None => "from the host, since a pod's path cannot be taken under this CNI".to_owned(),
    }
}

fn passed(test: &PodTest, peer: &Peer) -> String {
    let size = if peer.full_size == Reply::Answered { " and a full-size ping" } else { ", though no ping" };
    let service = if test.probes.service.is_some() { ", and so does its Service" } else { "" };
    format!("a DNS pod on another node answers UDP, TCP{size}{service}; tested {}", origin(test))
}

pub async fn verdict(facts: &Facts) -> Verdict {
    let test = match facts.pod_test().await {
        Ok(test) => test,
        Err(why) => return Verdict::unknown(why),
    };
    let is_starting = facts.ready_node().await.is_some_and(|(node, _)| is_in_grace(node));
    let found = match cause::of(&test.probes) {
        Cause::None(peer) => {
            return Verdict {
                status: PodNetwork { result: PodNetworkResult::Ok, reason: passed(&test, peer) },
                ..Verdict::unknown("")
            };
        }
        _ if is_starting => {
            return Verdict::pending(
                "the test has not passed yet, and the pod network may still be starting",
            );
        }
        Cause::Unknown(why) => Err(why),
        _ if facts.is_pod_failure_new.get() => {
            return Verdict::pending("the test has just failed, and is being repeated");
        }
        cause => findings::of(facts, &test, cause).await,
    };
    match found {
        Ok(finding) => {
            let status = PodNetwork {
                result: PodNetworkResult::Broken,
                reason: format!("{}: {}", finding.fault.code, finding.fault.summary),
            };
            Verdict { status, is_pending: false, finding: Some(finding) }
        }
        Err(why) => Verdict::unknown(format!("{why}; tested {}", origin(&test))),
    }
}

async fn finding_if(facts: &Facts, is_wanted: impl Fn(Code) -> bool) -> Observation {
    if facts.settings.verify == Verify::Off {
        return Err(Trouble::Skipped("verify is off"));
    }
    Ok(Vec::from_iter(verdict(facts).await.finding.filter(|it| is_wanted(it.fault.code))))
}

/// Each repair has a check of its own, so that switching one off takes back no other.
pub async fn firewall(facts: &Facts) -> Observation {
    finding_if(facts, |code| code == Code::FirewallBlocks).await
}

pub async fn firewall_inputs(facts: &Facts) -> Option<Value> {
    Some(facts.settings.allows_repair(Code::FirewallBlocks).into())
}

pub async fn offload(facts: &Facts) -> Observation {
    finding_if(facts, |code| code == Code::VxlanChecksumOffload).await
}

pub async fn offload_inputs(facts: &Facts) -> Option<Value> {
    Some(facts.settings.allows_repair(Code::VxlanChecksumOffload).into())
}

pub async fn observe(facts: &Facts) -> Observation {
    finding_if(facts, |code| !matches!(code, Code::FirewallBlocks | Code::VxlanChecksumOffload)).await
}
