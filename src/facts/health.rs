//! Whether a node that has registered works now. The daemon, `doctor` and `apply` all ask here.
//!
//! The Node's `Ready` condition lags by most of a minute, so the unit is looked at first.

use std::time::{Duration, SystemTime};

use super::{Facts, credentials, unit_trouble};
use crate::faults::{Code, Fault, Stage, fault};
use crate::host::systemd::Unit;
use crate::kube::Client;
use crate::lifecycle::readiness::{READY_GRACE, Readiness};
use crate::runtime;

/// After this, the Node's own condition tells of a kubelet that is silent.
const RECENT: Duration = Duration::from_secs(60);
/// A kubelet that has reached the server may still fail to start its container manager.
const PROBATION: Duration = Duration::from_secs(2);
const LEASE_PERIOD: Duration = Duration::from_secs(10);

pub enum Health {
    Ready,
    /// It may be on its way. `fault` is for when this lasts.
    NotYet {
        activity: &'static str,
        fault: Fault,
        is_starting: bool,
    },
    Broken(Vec<Fault>),
}

fn has_started_within(unit: &Unit, span: Duration) -> bool {
    unit.started.is_some_and(|it| it.elapsed().is_ok_and(|age| age < span))
}

/// With the client that saw the Node.
pub async fn of(facts: &Facts) -> (Health, Option<Client>) {
    let name = &facts.layout.unit;
    let unit = facts.unit(name).await.unwrap_or_default();
    // Without credentials, it is no wonder that the kubelet is down.
    if unit.is_loaded && credentials::own(facts).is_some() {
        if unit.has_crashed() {
            return (Health::Broken(crash(facts, &unit, unit.started).await), None);
        }
        if unit.is_stopped() {
            let fault = fault!(Code::KubeletDown, "{name} is stopped")
                .remedy("joinagent does not start it on a joined node");
            let verb = if unit.file_state == "disabled" { "enable --now" } else { "start" };
            return (Health::Broken(vec![fault.command(format!("systemctl {verb} {name}"))]), None);
        }
    }
    let is_starting = has_started_within(&unit, READY_GRACE);
    let (readiness, client) = match credentials::readiness(facts).await {
        Ok(seen) => seen,
        Err(fault) if fault.retryable => {
            return (
                Health::NotYet { activity: "waiting for the API server", fault, is_starting: false },
                None,
            );
        }
        Err(fault) => return (Health::Broken(vec![fault]), None),
    };
    let is_between_crashes =
        facts.lifecycle.is_member() && unit.restarts > 0 && has_started_within(&unit, LEASE_PERIOD);
    let health = match readiness {
        Readiness::Ready if has_reported(facts, &unit, &client).await => {
            facts.cache.proven_start.set(unit.started);
            Health::Ready
        }
        _ if is_between_crashes => Health::Broken(crash(facts, &unit, None).await),
        Readiness::Ready => {
            let fault = fault!(Code::KubeletDown, "{name} has not reported since it started").retryable(true);
            let fault = fault.remedy("Read its log").see(format!("journalctl -b -u {name}"));
            Health::NotYet { activity: "waiting for the kubelet to report", fault, is_starting }
        }
        Readiness::NotYet { activity, fault } if is_refuted(facts, &fault).await => {
            let fault = Fault::new(Code::Unknown, "the kubelet has not noticed that its runtime answers");
            Health::NotYet { activity, fault, is_starting: true }
        }
        Readiness::NotYet { activity, fault } => Health::NotYet { activity, fault, is_starting },
    };
    (health, Some(client))
}

/// Whether a member's kubelet has renewed its Lease since its start, and stayed up. Both times are by this machine's clock.
async fn has_reported(facts: &Facts, unit: &Unit, client: &Client) -> bool {
    let is_open = facts.lifecycle.is_member() && facts.cache.proven_start.get() != unit.started;
    let Some(started) = unit.started.filter(|_| is_open && has_started_within(unit, RECENT)) else {
        return true;
    };
    client.lease_renewal(&facts.node_name).await.is_none_or(|renewed| {
        let has_lasted = renewed.elapsed().is_ok_and(|it| it >= PROBATION);
        renewed.duration_since(started).is_ok_and(|after| after > LEASE_PERIOD || has_lasted)
    })
}

/// An old log line or condition never outweighs a probe.
async fn is_refuted(facts: &Facts, fault: &Fault) -> bool {
    fault.code == Code::RuntimeDown && runtime::answers(&facts.files, &runtime::socket(facts)).await
}

async fn logged_causes(facts: &Facts, since: SystemTime) -> Vec<Fault> {
    let mut causes = Vec::new();
    for cause in unit_trouble(facts, &facts.layout.unit, since).await {
        if !is_refuted(facts, &cause).await {
            causes.push(cause);
        }
    }
    causes
}

/// `last_run` is when the run that has died began.
async fn crash(facts: &Facts, unit: &Unit, last_run: Option<SystemTime>) -> Vec<Fault> {
    let (name, lifecycle) = (&facts.layout.unit, facts.lifecycle);
    let down = || {
        fault!(Code::KubeletDown, "{name} does not stay up")
            .remedy("Read its log")
            .see(format!("journalctl -b -u {name}"))
    };
    let causes = logged_causes(facts, last_run.unwrap_or_else(|| SystemTime::now() - RECENT / 2)).await;
    if causes.is_empty() {
        return vec![
            down().evidence("its runtime answers again, and it is about to be restarted").retryable(true),
        ];
    }
    let is_first = unit.restarts == 0 && unit.active != "failed";
    let judged = |cause: Fault| match cause.code {
        Code::KubeletConfigInvalid | Code::AgentConfigInvalid if lifecycle.is_member() => cause,
        Code::Unknown => down()
            .evidence_lines(cause.evidence)
            .retryable(is_first || lifecycle.is_booting() || !lifecycle.is_member()),
        // It is restarted, and may have met a passing fault of the boot.
        _ if lifecycle.is_booting() || !lifecycle.is_member() => cause.retryable(true),
        _ => cause,
    };
    causes.into_iter().map(judged).collect()
}

/// A Node's condition says that something is wrong, and the journal often says what.
pub async fn deeper_causes(facts: &Facts, fault: &Fault) -> Vec<Fault> {
    if fault.code.entry().stage < Stage::Join {
        return Vec::new();
    }
    let mut causes = logged_causes(facts, SystemTime::now() - READY_GRACE).await;
    causes
        .retain(|cause| cause.code != fault.code && !matches!(cause.code, Code::Unknown | Code::CniNotReady));
    causes
}
