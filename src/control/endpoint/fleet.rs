//! Every machine's latest claim, in memory, and when the endpoint last heard from it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::claim::Claim;
use super::intake::Receipt;
use super::metrics::Metrics;
use super::standing::MachineStatus;
use super::time::Time;
use crate::faults::printable;

/// An agent that is ready or idle repeats itself this many times less often.
pub const SETTLED_HEARTBEAT_FACTOR: u32 = 10;
/// By a guest's clock, a report that seems older than this range is from a wrong clock, and a younger one is on time.
const LATE: std::ops::Range<Duration> = Duration::from_secs(60)..Duration::from_secs(7 * 86400);

pub const NO_SLOT: &str = "it holds as many machines as --max-machines allows, and none is silent";
pub const NO_SPACE: &str = "the latest reports alone fill --max-data-mib, or the volume";

pub struct Machine {
    claim: Arc<Claim>,
    /// When that claim was made.
    made: Time,
    /// How long its first fault had lasted by then.
    fault_age: Duration,
    heard: Time,
    /// Its silence counts from here: what the endpoint could not hear is not held against it.
    awaited_since: Time,
    /// Orders the machines by their first reports.
    arrival: u64,
}

impl Machine {
    pub fn new(claim: Arc<Claim>, received: Time, heard: Time) -> Machine {
        let updated = Time::parse(&claim.updated);
        let made = updated.filter(|&it| LATE.contains(&received.since(it))).unwrap_or(received);
        let fault_age = updated.zip(claim.since).map(|(updated, since)| updated.since(since));
        // The clock may have been set in between.
        let fault_age = fault_age.filter(|it| *it < LATE.end).unwrap_or_default();
        Machine { claim, made, fault_age, heard, awaited_since: heard, arrival: 0 }
    }

    fn is_silent(&self, silent_after: Duration, now: Time) -> bool {
        let factor = if self.claim.is_settled() { SETTLED_HEARTBEAT_FACTOR } else { 1 };
        now.since(self.awaited_since) > silent_after.saturating_mul(factor)
    }

    fn status(&self, silent_after: Duration, now: Time) -> MachineStatus {
        let is_silent = self.is_silent(silent_after, now);
        let unchanged_for = if is_silent { self.heard } else { now }.since(self.made);
        let (claim, unheard_for, failing_for) =
            (Arc::clone(&self.claim), now.since(self.heard), self.fault_age + unchanged_for);
        MachineStatus { claim, unheard_for, unchanged_for, failing_for, is_silent, successor: None }
    }
}

pub struct Fleet {
    machines: HashMap<String, Machine>,
    arrivals: u64,
    most_machines: usize,
    silent_after: Duration,
    pub metrics: Metrics,
    /// Why the last write failed.
    pub storage_error: Option<String>,
    pub is_out_of_space: bool,
}

impl Fleet {
    /// `machines` are in the order of their first reports.
    pub fn new(
        machines: Vec<Machine>,
        most_machines: usize,
        silent_after: Duration,
    ) -> prometheus::Result<Fleet> {
        let arrivals = machines.len() as u64;
        let machines = machines
            .into_iter()
            .zip(0..)
            .map(|(it, arrival)| (it.claim.machine.clone(), Machine { arrival, ..it }))
            .collect();
        Ok(Fleet {
            machines,
            arrivals,
            most_machines,
            silent_after,
            metrics: Metrics::new()?,
            storage_error: None,
            is_out_of_space: false,
        })
    }

    pub fn len(&self) -> usize {
        self.machines.len()
    }

    pub fn has(&self, machine: &str) -> bool {
        self.machines.contains_key(machine)
    }

    /// For how many more machines.
    pub fn room(&self) -> usize {
        self.most_machines.saturating_sub(self.len())
    }

    /// The endpoint could not listen from `began` until `now`. A machine that was silent before stays so.
    pub fn excuse_outage(&mut self, began: Time, now: Time) {
        let began = self.machines.values().map(|it| it.heard).fold(began, Time::max);
        let silent_after = self.silent_after;
        self.machines
            .values_mut()
            .filter(|it| !it.is_silent(silent_after, began))
            .for_each(|it| it.awaited_since = now);
    }

    /// At most `count` of the silent machines, those that have been unheard longest.
    pub fn longest_silent(&self, count: usize, now: Time) -> Vec<String> {
        let silent = self.machines.iter().filter(|(_, it)| count > 0 && it.is_silent(self.silent_after, now));
        let mut silent = Vec::from_iter(silent.map(|(machine, it)| (it.heard, it.arrival, machine)));
        if count < silent.len() {
            silent.select_nth_unstable(count);
        }
        silent.into_iter().take(count).map(|(.., machine)| machine.clone()).collect()
    }

    /// Also for a report that will not be stored.
    pub fn hear(&mut self, machine: &str, now: Time) {
        if let Some(known) = self.machines.get_mut(machine) {
            (known.heard, known.awaited_since) = (now, now);
        }
    }

    pub fn note(&mut self, claim: Arc<Claim>, receipt: Receipt, now: Time) {
        self.metrics.count(receipt);
        if receipt != Receipt::Latest {
            return;
        }
        let known = self.machines.get(&claim.machine);
        let before = known.map(|known| &*known.claim);
        self.metrics.time_stages(before, &claim);
        let is_news = before.is_none_or(|it| it.state != claim.state || it.cause() != claim.cause());
        if is_news && claim.needs_a_person() {
            let (name, cause) = (claim.name(), claim.cause().unwrap_or("unknown"));
            let line = format!("{name} reports {}: {cause}: {}", claim.state, claim.headline);
            tracing::warn!("{}", printable(&line, 500));
        }
        let arrival = known.map_or(self.arrivals, |it| it.arrival);
        self.arrivals += u64::from(known.is_none());
        self.machines.insert(claim.machine.clone(), Machine { arrival, ..Machine::new(claim, now, now) });
    }

    pub fn remove(&mut self, machine: &str) {
        self.machines.remove(machine);
    }

    /// Removes a silent machine that has made way for others.
    pub fn displace(&mut self, machine: &str) {
        self.metrics.displaced.inc();
        self.remove(machine);
    }

    /// Why some or all reports are refused.
    pub fn trouble(&self, now: Time) -> Option<String> {
        let full = |reason| format!("The endpoint is full, and refuses new machines: {reason}");
        match &self.storage_error {
            Some(cause) => Some(format!(
                "The endpoint cannot store reports, so what it shows may be out of date: {cause}"
            )),
            None if self.is_out_of_space => Some(full(NO_SPACE)),
            None => (self.room() == 0
                && !self.machines.values().any(|it| it.is_silent(self.silent_after, now)))
            .then(|| full(NO_SLOT)),
        }
    }

    pub fn status(&self, machine: &str, now: Time) -> Option<MachineStatus> {
        self.machines.get(machine).map(|it| it.status(self.silent_after, now))
    }

    /// Each with a number that orders them by their first reports.
    pub fn statuses(&self, now: Time) -> Vec<(u64, MachineStatus)> {
        self.machines.values().map(|it| (it.arrival, it.status(self.silent_after, now))).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn minutes(count: i64) -> Time {
        Time(count * 60_000)
    }

    fn fleet_with(state: &str) -> Fleet {
        let claim = Claim::of(&json!({"machine": "m", "run": "r", "sequence": 1, "state": state})).unwrap();
        Fleet::new(vec![Machine::new(claim.into(), minutes(0), minutes(0))], 1, Duration::from_secs(180))
            .unwrap()
    }

    fn is_silent(fleet: &Fleet, minute: i64) -> bool {
        fleet.status("m", minutes(minute)).unwrap().is_silent
    }

    #[test]
    fn silence_follows_the_pace_of_the_state_and_ends_with_a_repeat() {
        for (state, last_quiet_minute) in [("running", 3), ("failed", 3), ("ready", 30), ("idle", 30)] {
            let mut fleet = fleet_with(state);
            assert!(
                !is_silent(&fleet, last_quiet_minute) && is_silent(&fleet, last_quiet_minute + 1),
                "{state}"
            );
            fleet.hear("m", minutes(99));
            assert!(!is_silent(&fleet, 100), "{state}");
        }
    }

    #[test]
    fn an_outage_excuses_only_a_machine_that_was_not_silent_before_it() {
        for (began, last_quiet_minute) in [(2, 63), (4, 3)] {
            let mut fleet = fleet_with("failed");
            fleet.excuse_outage(minutes(began), minutes(60));
            assert!(
                !is_silent(&fleet, last_quiet_minute) && is_silent(&fleet, last_quiet_minute + 1),
                "{began}"
            );
        }
    }
}
