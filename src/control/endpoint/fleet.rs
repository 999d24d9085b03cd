//! Every machine's latest claim, in memory, and when the endpoint last heard from it.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use super::claim::Claim;
use super::intake::Receipt;
use super::metrics::Metrics;
use crate::faults::printable;

/// The known states, worst first.
pub const STATES: [&str; 6] = ["failed", "degraded", "waiting", "running", "ready", "idle"];
/// An agent that is ready or idle repeats itself this many times less often.
const SETTLED_HEARTBEAT_FACTOR: u32 = 10;

/// Milliseconds since 1970, by the endpoint's clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(pub i64);

impl Time {
    pub fn now() -> Time {
        Time(UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64)
    }

    pub fn minus(self, span: Duration) -> Time {
        Time(self.0.saturating_sub(span.as_millis().try_into().unwrap_or(i64::MAX)))
    }

    pub fn since(self, earlier: Time) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0).try_into().unwrap_or(0))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_rfc3339_seconds(UNIX_EPOCH + self.since(Time(0))).fmt(f)
    }
}

/// A length of time in its largest unit.
pub fn roughly(span: Duration) -> String {
    match span.as_secs() {
        seconds @ 0..90 => format!("{seconds} s"),
        seconds @ 90..5400 => format!("{} min", (seconds + 30) / 60),
        seconds @ 5400..172_800 => format!("{} h", (seconds + 1800) / 3600),
        seconds => format!("{} d", seconds / 86400),
    }
}

#[derive(Clone)]
pub struct Machine {
    pub claim: Arc<Claim>,
    /// When that claim first arrived.
    pub received: Time,
    pub heard: Time,
}

/// A machine as it looks at one moment.
pub struct MachineStatus {
    pub claim: Arc<Claim>,
    pub unheard_for: Duration,
    /// How long the claim is known to have held.
    pub unchanged_for: Duration,
    pub is_silent: bool,
}

/// In order of urgency.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    Failing,
    /// Ready, with a broken pod network.
    Isolated,
    Retrying,
    Silent,
    Joining,
    Ready,
    Idle,
}

impl MachineStatus {
    /// A fault outranks silence: the VM that an autoscaler destroyed is the one to learn from.
    pub fn standing(&self) -> Standing {
        match self.claim.state.as_str() {
            _ if self.claim.needs_a_person() => Standing::Failing,
            _ if self.claim.cause().is_some() => Standing::Retrying,
            _ if self.is_silent => Standing::Silent,
            "ready" if self.claim.pod_network == "broken" => Standing::Isolated,
            "ready" => Standing::Ready,
            "idle" => Standing::Idle,
            _ => Standing::Joining,
        }
    }
}

pub struct Fleet {
    machines: HashMap<String, Machine>,
    most_machines: usize,
    silent_after: Duration,
    pub metrics: Metrics,
}

impl Fleet {
    pub fn new(
        machines: Vec<Machine>,
        most_machines: usize,
        silent_after: Duration,
    ) -> prometheus::Result<Fleet> {
        let machines = machines.into_iter().map(|machine| (machine.claim.machine.clone(), machine)).collect();
        Ok(Fleet { machines, most_machines, silent_after, metrics: Metrics::new()? })
    }

    /// For how many more machines.
    pub fn room(&self) -> usize {
        self.most_machines.saturating_sub(self.machines.len())
    }

    pub fn note(&mut self, claim: Arc<Claim>, receipt: Receipt, now: Time) {
        self.metrics.count(receipt);
        match (receipt, self.machines.get_mut(&claim.machine)) {
            (Receipt::Latest, known) => {
                let before = known.map(|known| &*known.claim);
                self.metrics.time_stages(before, &claim);
                let is_news = before.is_none_or(|it| it.state != claim.state || it.cause() != claim.cause());
                if is_news && claim.needs_a_person() {
                    let (name, cause) = (claim.name(), claim.cause().unwrap_or("unknown"));
                    let line = format!("{name} reports {}: {cause}: {}", claim.state, claim.headline);
                    tracing::warn!("{}", printable(&line, 500));
                }
                self.machines.insert(claim.machine.clone(), Machine { claim, received: now, heard: now });
            }
            (_, Some(known)) => known.heard = now,
            (_, None) => {}
        }
    }

    pub fn remove(&mut self, machine: &str) {
        self.machines.remove(machine);
    }

    pub fn status(&self, machine: &str, now: Time) -> Option<MachineStatus> {
        self.machines.get(machine).map(|machine| self.status_of(machine, now))
    }

    pub fn statuses(&self, now: Time) -> Vec<MachineStatus> {
        self.machines.values().map(|machine| self.status_of(machine, now)).collect()
    }

    fn status_of(&self, Machine { claim, received, heard }: &Machine, now: Time) -> MachineStatus {
        let silence_timeout =
            self.silent_after.saturating_mul(if claim.is_settled() { SETTLED_HEARTBEAT_FACTOR } else { 1 });
        let unheard_for = now.since(*heard);
        let is_silent = unheard_for > silence_timeout;
        let unchanged_for = if is_silent { heard.since(*received) } else { now.since(*received) };
        MachineStatus { claim: Arc::clone(claim), unheard_for, unchanged_for, is_silent }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn silence_follows_the_pace_of_the_state_and_ends_with_a_repeat() {
        let minutes = |count: i64| Time(count * 60_000);
        for (state, last_quiet_minute) in [("running", 3), ("failed", 3), ("ready", 30), ("idle", 30)] {
            let report = json!({"machine": "m", "run": "r", "sequence": 1, "state": state});
            let claim = Arc::new(Claim::of(&report).unwrap());
            let mut fleet = Fleet::new(Vec::new(), 1, Duration::from_secs(180)).unwrap();
            let is_silent = |fleet: &Fleet, minute| fleet.status("m", minutes(minute)).unwrap().is_silent;
            fleet.note(Arc::clone(&claim), Receipt::Latest, minutes(0));
            assert!(
                !is_silent(&fleet, last_quiet_minute) && is_silent(&fleet, last_quiet_minute + 1),
                "{state}"
            );
            fleet.note(claim, Receipt::Repeat, minutes(99));
            assert!(!is_silent(&fleet, 100), "{state}");
        }
    }
}
