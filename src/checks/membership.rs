//! For `doctor`: where the machine stands with the cluster. The daemon's stages act on the same facts.

use std::time::{Duration, SystemTime};

use crate::checks::prelude::*;
use crate::facts::health::{self, Health};
use crate::facts::{credentials, unit_trouble};
use crate::lifecycle::naming::{self, Claim};

const RECENT: Duration = Duration::from_secs(90);

/// No other join's files are in the way.
pub async fn join_files(facts: &Facts) -> Observation {
    let obstacles = credentials::obstacles(facts);
    // An agent that was set up by hand may be in the middle of its own join.
    let unit = facts.unit(&facts.layout.unit).await.unwrap_or_default();
    let is_running =
        facts.features.join_tool.is_none() && unit.is_loaded && !unit.is_stopped() && !unit.has_crashed();
    if !facts.lifecycle.has_started() && !is_running && !obstacles.is_empty() {
        return Err(Fault::new(Code::StaleClusterState, "the machine holds files from an earlier join")
            .evidence_lines(obstacles)
            .into());
    }
    let own = credentials::own(facts);
    if let Some(own) = own
        && own.is_for_another_cluster(facts).await
    {
        return Err(Fault::new(
            Code::StaleClusterState,
            "the kubelet's credentials are for another cluster than the configured one",
        )
        .into());
    }
    Ok(Vec::new())
}

/// Nobody else has the name. Asking claims nothing.
pub async fn name_is_free(facts: &Facts) -> Observation {
    if facts.lifecycle.has_registered() || facts.node_name.is_empty() || facts.server().await.is_err() {
        return Err(Trouble::Skipped(
            "it applies only before the join, with a name and a server that answers",
        ));
    }
    let holder = credentials::holder(facts).await;
    let (has_password, policy) = (facts.features.has_node_password, facts.settings.node.on_name_conflict);
    match naming::claim(&facts.node_name, &holder, has_password, policy, Duration::ZERO) {
        Claim::Go | Claim::Rename => Ok(Vec::new()),
        Claim::GoWithWarning(warning) => Finding::warning(warning).into(),
        Claim::Refuse(fault) => Finding::fault(fault).into(),
    }
}

/// The node works; if not, what its unit's journal says.
pub async fn node_is_ready(facts: &Facts) -> Observation {
    let faults = match facts.lifecycle.has_registered() {
        true => match health::of(facts).await.0 {
            Health::Ready => Vec::new(),
            Health::Broken(faults) => faults,
            Health::NotYet { fault, .. } => {
                [health::deeper_causes(facts, &fault).await, vec![fault]].concat()
            }
        },
        false => {
            let unit = facts.unit(&facts.layout.unit).await.unwrap_or_default();
            if !unit.is_loaded || (unit.is_stopped() && !unit.has_crashed()) {
                return Ok(Vec::new());
            }
            let mut faults = unit_trouble(facts, &facts.layout.unit, SystemTime::now() - RECENT).await;
            // Before kubeadm has run, a kubelet that keeps exiting is normal.
            faults.retain(|fault| fault.code != Code::Unknown);
            faults
        }
    };
    Ok(faults.into_iter().map(Finding::fault).collect())
}
