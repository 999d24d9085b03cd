//! For `doctor`: where the machine stands with the cluster. The daemon's stages act on the same facts.

use std::time::{Duration, SystemTime};

use async_trait::async_trait;

use crate::bootstrap::naming::{self, Claim};
use crate::bootstrap::readiness::Readiness;
use crate::checks::{Check, Finding, Mode, Observation, Trouble};
use crate::cluster::{Job, Phase, credentials, unit_trouble};
use crate::faults::{Code, Fault};

const RECENT: Duration = Duration::from_secs(90);

/// No other join's files are in the way.
pub struct JoinFiles;

#[async_trait(?Send)]
impl Check for JoinFiles {
    async fn observe(&self, job: &Job, _: Mode) -> Observation {
        let obstacles = credentials::obstacles(job);
        if job.phase == Phase::Before && !obstacles.is_empty() {
            return Err(Fault::new(Code::StaleClusterState, "the machine holds files from an earlier join")
                .evidence_lines(obstacles)
                .into());
        }
        let own =
            credentials::read(&job.host.files, &job.layout.kubeconfig).filter(|_| job.phase == Phase::Joined);
        if let Some(own) = own
            && own.is_for_another_cluster(job).await
        {
            return Err(Fault::new(
                Code::StaleClusterState,
                "the kubelet's credentials are for another cluster than the configured one",
            )
            .into());
        }
        Ok(Vec::new())
    }
}

/// Nobody else has the name. Asking claims nothing.
pub struct NameIsFree;

#[async_trait(?Send)]
impl Check for NameIsFree {
    async fn observe(&self, job: &Job, _: Mode) -> Observation {
        if job.phase == Phase::Joined || job.node_name.is_empty() || job.server().await.is_err() {
            return Err(Trouble::Skipped(
                "it applies only before the join, with a name and a server that answers",
            ));
        }
        let holder = credentials::holder(job).await;
        Ok(
            match naming::claim(
                &job.node_name,
                &holder,
                job.distribution,
                job.settings.node.on_name_conflict,
                Duration::ZERO,
            ) {
                Claim::Go | Claim::Rename => Vec::new(),
                Claim::GoWithWarning(warning) => vec![Finding::warning(warning)],
                Claim::Refuse(fault) => vec![Finding::fault(fault)],
            },
        )
    }
}

/// The Node is Ready; if not, what its unit's journal says.
pub struct NodeIsReady;

#[async_trait(?Send)]
impl Check for NodeIsReady {
    async fn observe(&self, job: &Job, _: Mode) -> Observation {
        let verdict = match job.phase {
            Phase::Joined => match credentials::readiness(job).await {
                Ok((Readiness::Ready, _)) => return Ok(Vec::new()),
                Ok((Readiness::NotYet { fault, .. }, _)) | Err(fault) => Some(fault),
            },
            Phase::Before | Phase::Joining => None,
        };
        let unit = job.host.systemd.unit(&job.layout.unit).await.unwrap_or_default();
        let mut faults = Vec::new();
        if unit.is_loaded && (!unit.is_stopped() || unit.has_crashed()) {
            faults = unit_trouble(job, &job.layout.unit, SystemTime::now() - RECENT).await;
            // Before kubeadm has run, a kubelet that keeps exiting is normal.
            faults.retain(|fault| {
                fault.code != Code::Unknown || (unit.has_crashed() && job.phase == Phase::Joined)
            });
        }
        faults.extend(verdict.filter(|verdict| {
            !faults.iter().any(|it| it.code == verdict.code || verdict.code == Code::Unknown)
        }));
        Ok(faults.into_iter().map(Finding::fault).collect())
    }
}
