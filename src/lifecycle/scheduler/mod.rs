//! Which stage runs next, and how long to wait before trying again.
//!
//! A retry starts again from the first stage, because a late failure often has an early cause
//! (swap turned on after the `host` stage, say). Stages that had passed are rechecked quietly:
//! the status goes on showing the stage that is stuck, unless an earlier one fails now.

#[cfg(test)]
mod tests;

use std::time::Duration;

use crate::faults::{Code, Fault, Stage, fault};
use crate::status::{StageOutcome, StageRecord, State};

/// For this long a person or an autoscaler is probably watching, so probes repeat briskly.
const BRISK_PERIOD: Duration = Duration::from_secs(300);
const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
/// From one attempt's start to the next. A cure is then noticed within 2 s, even by a slower attempt.
const BRISK_INTERVAL: Duration = Duration::from_millis(1500);
const BRISK_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const GUARD_PAUSE: Duration = Duration::from_secs(66);
/// How long a joined node may be not Ready before it counts as degraded.
const UNREADY_GRACE: Duration = Duration::from_secs(300);

/// How one attempt at a stage ended.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Done,
    /// The stage does not apply.
    Skipped,
    /// Nothing is wrong, but something else has to happen first.
    Pending,
    /// There is nothing to join.
    Idle,
    /// Looking again is cheap.
    Failed(Vec<Fault>),
    /// Work was done and lost, so attempts are spaced further apart.
    Aborted(Vec<Fault>),
}

impl From<Fault> for Outcome {
    fn from(fault: Fault) -> Outcome {
        Outcome::Failed(vec![fault])
    }
}

#[derive(Clone, Debug)]
pub enum Event {
    /// The stage that was asked for has ended. `jitter` is a random number from 0 to 1.
    Finished { outcome: Outcome, jitter: f64 },
    /// The pause is over, or something on the machine changed.
    Woken,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Next {
    Run(Stage),
    Pause(Duration),
}

#[derive(Clone, Copy)]
struct Record {
    outcome: StageOutcome,
    attempts: u32,
    entered: Duration,
    took: Duration,
}

const UNTOUCHED: Record =
    Record { outcome: StageOutcome::Pending, attempts: 0, entered: Duration::ZERO, took: Duration::ZERO };

pub struct Scheduler {
    records: [Record; Stage::ALL.len()],
    /// The stage being run, which may be a quiet recheck.
    cursor: Stage,
    /// The first stage that has not passed; `None` once all have.
    front: Option<Stage>,
    furthest: Stage,
    faults: Vec<Fault>,
    failures: u32,
    attempt_began: Duration,
    is_idle: bool,
    /// When the deadline began to count.
    started: Option<Duration>,
    deadline: Duration,
    /// Set once the Node has been Ready: since when it has not been seen so.
    unready_since: Option<Duration>,
}

impl Scheduler {
    /// `started` is when an earlier run in this boot began to count the deadline.
    pub fn new(deadline: Duration, started: Option<Duration>) -> Scheduler {
        Scheduler {
            records: [UNTOUCHED; Stage::ALL.len()],
            cursor: Stage::Config,
            front: Some(Stage::Config),
            furthest: Stage::Config,
            faults: Vec::new(),
            failures: 0,
            attempt_began: Duration::ZERO,
            is_idle: false,
            started,
            deadline,
            unready_since: None,
        }
    }

    /// There is a valid configuration, so the deadline counts.
    pub fn configured(&mut self, deadline: Duration, now: Duration) {
        self.deadline = deadline;
        self.started.get_or_insert(now);
    }

    /// The Node was Ready in an earlier run, so trouble now means `degraded`, not `failed`.
    pub fn was_ready(&mut self, now: Duration) {
        self.unready_since.get_or_insert(now);
    }

    pub fn has_been_ready(&self) -> bool {
        self.unready_since.is_some()
    }

    pub fn reconfigured(&mut self, now: Duration) {
        self.forgive(self.is_overdue(now), now);
    }

    /// A person asked, so the deadline starts again.
    pub fn retry(&mut self, now: Duration) {
        self.forgive(true, now);
    }

    pub fn on(&mut self, event: Event, now: Duration) -> Next {
        match event {
            Event::Finished { outcome, jitter } => self.finished(outcome, jitter, now),
            Event::Woken => {
                self.attempt_began = now;
                self.enter(Stage::Config, now)
            }
        }
    }

    /// Drops a verdict that was reached on what is no longer so.
    fn forgive(&mut self, restart_deadline: bool, now: Duration) {
        self.faults.clear();
        (self.failures, self.is_idle) = (0, false);
        if restart_deadline {
            self.started = self.started.map(|_| now);
        }
    }

    fn enter(&mut self, stage: Stage, now: Duration) -> Next {
        self.cursor = stage;
        let record = &mut self.records[stage as usize];
        if self.front == Some(stage) {
            match record.outcome {
                StageOutcome::Pending => *record = Record { attempts: 1, entered: now, ..UNTOUCHED },
                StageOutcome::Failed => record.attempts = record.attempts.saturating_add(1),
                _ => {}
            }
            record.outcome = StageOutcome::Running;
        }
        Next::Run(stage)
    }

    fn finished(&mut self, outcome: Outcome, jitter: f64, now: Duration) -> Next {
        let stage = self.cursor;
        let doubling =
            |first: Duration, count: u32| first.saturating_mul(1 << count.min(16)).min(LONGEST_PAUSE);
        let is_brisk = now.saturating_sub(self.started.unwrap_or_default()) < BRISK_PERIOD;
        let ceiling = if is_brisk { BRISK_INTERVAL } else { LONGEST_PAUSE };
        let (pause, faults) = match outcome {
            Outcome::Done | Outcome::Skipped => {
                self.pass(stage, outcome == Outcome::Skipped, now);
                match stage.next() {
                    Some(next) => return self.enter(next, now),
                    None => (GUARD_PAUSE, None),
                }
            }
            Outcome::Idle => (GUARD_PAUSE, Some(Vec::new())),
            Outcome::Pending => (BRISK_PAUSE, Some(Vec::new())),
            Outcome::Failed(ref faults) => {
                let interval = doubling(SHORTEST_PAUSE, self.failures).min(ceiling);
                let left = interval.saturating_sub(now.saturating_sub(self.attempt_began));
                (left.max(SHORTEST_PAUSE), Some(faults.clone()))
            }
            Outcome::Aborted(ref faults) => (doubling(BRISK_PAUSE, self.failures), Some(faults.clone())),
        };
        if let Some(faults) = faults {
            self.stop_at(stage, faults, now);
            self.is_idle = outcome == Outcome::Idle;
            self.started = self.started.filter(|_| !self.is_idle);
        }
        // Clones that were powered on together must not knock together.
        Next::Pause(pause.mul_f64(1.0 - 0.25 * jitter.clamp(0.0, 1.0)))
    }

    fn pass(&mut self, stage: Stage, skipped: bool, now: Duration) {
        if stage == Stage::Ready {
            self.unready_since = Some(now);
        }
        if self.front != Some(stage) {
            return;
        }
        let record = &mut self.records[stage as usize];
        let was_tried = record.attempts > 1;
        record.outcome = if skipped && !was_tried { StageOutcome::Skipped } else { StageOutcome::Done };
        record.took = now.saturating_sub(record.entered);
        self.front = stage.next();
        // A join that moves again after its deadline gets a new one, or it would look stuck.
        self.forgive(stage >= self.furthest && self.is_overdue(now), now);
        self.furthest = self.furthest.max(self.front.unwrap_or(stage));
    }

    fn stop_at(&mut self, stage: Stage, mut faults: Vec<Fault>, now: Duration) {
        if self.front != Some(stage) {
            if self.front.is_none() {
                self.unready_since = Some(now);
            }
            self.records[stage as usize..].fill(UNTOUCHED);
            self.records[stage as usize] = Record { attempts: 1, entered: now, ..UNTOUCHED };
            self.front = Some(stage);
        }
        faults.iter_mut().for_each(|fault| fault.stage = stage);
        self.records[stage as usize].outcome =
            if faults.is_empty() { StageOutcome::Running } else { StageOutcome::Failed };
        self.failures = if faults.is_empty() { 0 } else { self.failures.saturating_add(1) };
        self.faults = faults;
    }

    /// When waiting turns into a verdict.
    pub fn verdict_due(&self) -> Option<Duration> {
        match (self.front?, self.unready_since) {
            _ if self.is_idle => None,
            // The Node is Ready, and each hook has a time limit of its own.
            (Stage::Finish, _) => None,
            (_, Some(since)) => Some(since + UNREADY_GRACE),
            (_, None) => Some(self.started? + self.deadline),
        }
    }

    fn is_overdue(&self, now: Duration) -> bool {
        self.verdict_due().is_some_and(|due| now >= due)
    }

    pub fn state(&self, now: Duration) -> State {
        let is_stuck = self.is_overdue(now) || self.faults.iter().any(|fault| !fault.retryable);
        match self.front {
            None => State::Ready,
            Some(_) if self.is_idle => State::Idle,
            Some(_) if is_stuck && self.unready_since.is_some() => State::Degraded,
            Some(_) if is_stuck => State::Failed,
            Some(_) if self.faults.is_empty() => State::Running,
            Some(_) => State::Waiting,
        }
    }

    pub fn stage(&self) -> Stage {
        self.front.unwrap_or(Stage::Finish)
    }

    pub fn started(&self) -> Option<Duration> {
        self.started
    }

    pub fn deadline(&self) -> Duration {
        self.deadline
    }

    /// A verdict always has a fault. `activity` says what an overdue stage is still doing.
    pub fn faults(&self, activity: Option<&str>, now: Duration) -> Vec<Fault> {
        if !self.faults.is_empty() || !self.is_overdue(now) {
            return self.faults.clone();
        }
        let stage = self.stage();
        let overdue = fault!(Code::Unknown, "the {stage} stage has not finished in the time allowed");
        vec![Fault { stage, ..overdue.evidence_lines(activity) }]
    }

    pub fn records(&self, now: Duration) -> Vec<StageRecord> {
        let describe = |(name, record): (Stage, &Record)| {
            let is_current = self.front == Some(name) && record.outcome != StageOutcome::Pending;
            let took =
                if is_current && !self.is_idle { now.saturating_sub(record.entered) } else { record.took };
            let outcome = match record.outcome {
                _ if is_current && self.is_idle => StageOutcome::Pending,
                // A fault stands until the attempt that is under way has disproved it.
                _ if is_current && !self.faults.is_empty() => StageOutcome::Failed,
                StageOutcome::Failed => StageOutcome::Running,
                outcome => outcome,
            };
            StageRecord {
                name,
                outcome,
                attempts: record.attempts,
                seconds: (took.as_secs_f64() * 100.0).round() / 100.0,
            }
        };
        Stage::ALL.into_iter().zip(&self.records).map(describe).collect()
    }
}
