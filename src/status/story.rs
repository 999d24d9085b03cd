//! Successive snapshots, told as lines: for the journal, the console and `wait`.

use std::time::Duration;

use super::{Repair, Snapshot, StageOutcome, State};
use crate::faults::{Code, Fault, Stage};

/// A fault that comes and goes is told again only after this long.
const QUIET_PERIOD: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Progress,
    Milestone,
    Warning,
    Error,
}

#[derive(Debug, PartialEq)]
pub struct Line {
    pub severity: Severity,
    pub stage: Stage,
    pub code: Option<Code>,
    pub text: String,
}

struct Told {
    subject: String,
    last_seen: Duration,
}

#[derive(Default)]
pub struct Story {
    previous: Option<Snapshot>,
    repairs: Vec<Repair>,
    setup: Vec<String>,
    told: Vec<Told>,
}

impl Story {
    /// Goes on from an earlier run, which has told these.
    pub fn after(repairs: Vec<Repair>, setup: Vec<String>) -> Story {
        Story { repairs, setup, ..Story::default() }
    }

    /// What is new in `snapshot`. `now` is any monotonic clock.
    pub fn tell(&mut self, snapshot: &Snapshot, now: Duration) -> Vec<Line> {
        let previous = self.previous.replace(snapshot.clone());
        let mut lines = Vec::new();
        let mut say = |severity, stage, code, text| lines.push(Line { severity, stage, code, text });

        for repair in &snapshot.repairs {
            // One that has to be made over and over is told ever more seldom.
            let is_due = previous.is_none() || repair.times <= 3 || repair.times.is_power_of_two();
            if is_due && !self.repairs.contains(repair) {
                let text = format!("repaired {repair}");
                say(Severity::Milestone, repair.code.entry().stage, Some(repair.code), text);
            }
        }
        self.repairs.clone_from(&snapshot.repairs);
        for step in snapshot.setup.iter().filter(|step| !self.setup.contains(step)) {
            say(Severity::Progress, snapshot.stage, None, format!("set up: {step}"));
        }
        self.setup.clone_from(&snapshot.setup);
        for (index, record) in snapshot.stages.iter().enumerate() {
            let before = previous.as_ref().and_then(|it| it.stages.get(index)).map(|it| it.outcome);
            let name = record.name;
            match (before.unwrap_or(StageOutcome::Pending), record.outcome) {
                (StageOutcome::Pending, StageOutcome::Running)
                    if self.is_new(format!("{name} started"), now) =>
                {
                    say(Severity::Progress, name, None, format!("{name}: started"));
                }
                (before, StageOutcome::Done)
                    if !before.is_passed() && self.is_new(format!("{name} done"), now) =>
                {
                    let attempts = if record.attempts > 1 {
                        format!(", after {} attempts", record.attempts)
                    } else {
                        String::new()
                    };
                    say(
                        Severity::Progress,
                        name,
                        None,
                        format!("{name}: done in {:.1} s{attempts}", record.seconds),
                    );
                }
                _ => {}
            }
        }
        if let (State::Running, Some(detail)) = (snapshot.state, &snapshot.detail)
            && self.is_new(without_numbers(detail), now)
        {
            say(Severity::Progress, snapshot.stage, None, format!("{}: {detail}", snapshot.stage));
        }

        let is_verdict = matches!(snapshot.state, State::Failed | State::Degraded);
        let severity = if is_verdict { Severity::Error } else { Severity::Warning };
        let faults = snapshot.faults.iter().map(|fault| (fault, severity, snapshot.state.to_string()));
        let warnings = snapshot.warnings.iter().map(|fault| (fault, Severity::Warning, "warning".to_owned()));
        for (fault, severity, label) in faults.chain(warnings) {
            let subject = format!("{label} {} {}", fault.code, without_numbers(&fault.summary));
            let was_shown = previous.as_ref().is_some_and(|previous| {
                (previous.state == snapshot.state && previous.faults.iter().any(|old| is_same(old, fault)))
                    || previous.warnings.iter().any(|old| is_same(old, fault))
            });
            if self.is_new(subject, now) && !was_shown {
                let evidence: String =
                    fault.evidence.iter().map(|line| format!("\n  evidence: {line}")).collect();
                let text = format!(
                    "{label}: {}: {}{evidence}\n  remedy: {}",
                    fault.code, fault.summary, fault.remedy
                );
                say(severity, fault.stage, Some(fault.code), text);
            }
        }

        let is_new_state = previous.is_none_or(|previous| previous.state != snapshot.state);
        if is_new_state && matches!(snapshot.state, State::Ready | State::Idle) {
            say(Severity::Milestone, snapshot.stage, None, snapshot.headline());
            // Trouble after a recovery is news again.
            self.told.retain(|told| told.subject.starts_with("warning"));
        }
        lines
    }

    fn is_new(&mut self, subject: String, now: Duration) -> bool {
        self.told.retain(|told| now.saturating_sub(told.last_seen) < QUIET_PERIOD);
        let known =
            self.told.iter_mut().find(|told| told.subject == subject).map(|told| told.last_seen = now);
        if known.is_none() {
            self.told.push(Told { subject, last_seen: now });
        }
        known.is_none()
    }
}

fn is_same(a: &Fault, b: &Fault) -> bool {
    a.code == b.code && without_numbers(&a.summary) == without_numbers(&b.summary)
}

/// Counters and sizes change from one attempt to the next, and make no new subject.
fn without_numbers(text: &str) -> String {
    let is_number = |word: &&str| word.trim_matches(|c: char| !c.is_alphanumeric()).parse::<f64>().is_ok();
    text.split(' ').filter(|word| !is_number(word)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::status::Draft;

    fn stuck(state: State, code: Code) -> Snapshot {
        Draft::sample(state, Stage::Server, vec![Fault::new(code, "summary")]).into()
    }

    fn faults_told(story: &mut Story, snapshot: &Snapshot, second: u64) -> usize {
        story
            .tell(snapshot, Duration::from_secs(second))
            .iter()
            .filter(|line| line.text.contains("summary"))
            .count()
    }

    #[test]
    fn an_hour_of_two_alternating_faults_is_told_once_each() {
        let snapshots =
            [Code::ServerUnreachable, Code::ServerNotReady].map(|code| stuck(State::Waiting, code));
        let mut story = Story::default();
        let told: usize =
            (0..1800).map(|step| faults_told(&mut story, &snapshots[step % 2], step as u64 * 2)).sum();
        assert_eq!(told, 2);
    }

    #[test]
    fn a_fault_is_told_again_when_it_becomes_the_verdict_or_returns_after_recovery() {
        let mut story = Story::default();
        let waiting = stuck(State::Waiting, Code::ServerUnreachable);
        assert_eq!(faults_told(&mut story, &waiting, 0), 1);
        assert_eq!(faults_told(&mut story, &stuck(State::Failed, Code::ServerUnreachable), 1), 1);
        story.tell(&Draft::sample(State::Ready, Stage::Finish, Vec::new()).into(), Duration::from_secs(2));
        assert_eq!(faults_told(&mut story, &waiting, 3), 1);
    }
}
