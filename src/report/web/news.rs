//! Which snapshots are worth a report.

use std::collections::BTreeSet;

use crate::faults::{Code, Fault, Stage};
use crate::status::{PodNetworkResult, Snapshot, State};

/// A snapshot without its times, counts and evidence, which change at every attempt.
pub struct Gist {
    pub state: State,
    stage: Stage,
    node: Option<String>,
    pod_network: Option<PodNetworkResult>,
    /// Faults, warnings and repairs.
    findings: [Vec<(Code, String)>; 3],
    /// The warnings about delivery itself.
    undelivered: BTreeSet<String>,
}

impl Gist {
    pub fn of(snapshot: &Snapshot) -> Gist {
        let subject = |code: Code, summary: &str| (code, summary.replace(|c: char| c.is_ascii_digit(), ""));
        let (undelivered, warnings): (Vec<&Fault>, _) =
            snapshot.warnings.iter().partition(|it| it.code == Code::ReportUndelivered);
        Gist {
            state: snapshot.state,
            stage: snapshot.stage,
            node: snapshot.node.clone(),
            pod_network: snapshot.pod_network.as_ref().map(|it| it.result),
            findings: [
                snapshot.faults.iter().map(|it| subject(it.code, &it.summary)).collect(),
                warnings.iter().map(|it| subject(it.code, &it.summary)).collect(),
                snapshot.repairs.iter().map(|it| subject(it.code, &it.summary)).collect(),
            ],
            undelivered: undelivered.iter().map(|it| it.summary.clone()).collect(),
        }
    }

    /// A warning about delivery is never news, or it would feed itself. Its end is, if a report has
    /// carried it; each such report has fewer of them than the last, so that cannot go on.
    pub fn is_news_after(&self, last: &Gist) -> bool {
        (self.state, self.stage, &self.node, self.pod_network, &self.findings)
            != (last.state, last.stage, &last.node, last.pod_network, &last.findings)
            || (self.undelivered != last.undelivered && self.undelivered.is_subset(&last.undelivered))
    }

    /// Another stage, or a verdict.
    pub fn is_milestone_after(&self, last: &Gist) -> bool {
        self.stage != last.stage || (self.state != last.state && !self.is_at_work())
    }

    fn is_at_work(&self) -> bool {
        matches!(self.state, State::Running | State::Waiting)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::status::Draft;

    fn gist(summary: &str, unreached: &[&str]) -> Gist {
        let fault = Fault::new(Code::HookFailed, summary).evidence(summary);
        let warnings = unreached.iter().map(|sink| Fault::new(Code::ReportUndelivered, *sink)).collect();
        Gist::of(&Draft { warnings, ..Draft::sample(State::Waiting, Stage::Host, vec![fault]) }.into())
    }

    #[test]
    fn another_fault_is_news_and_another_attempt_is_not() {
        assert!(!gist("attempt 10", &[]).is_news_after(&gist("attempt 9", &[])));
        assert!(gist("timed out", &[]).is_news_after(&gist("attempt 9", &[])));
    }

    #[test]
    fn only_the_end_of_a_reported_delivery_warning_is_news() {
        let is_news = |before: &[&str], now: &[&str]| gist("", now).is_news_after(&gist("", before));
        assert!(!is_news(&[], &["a"]) && !is_news(&["a"], &["a"]) && !is_news(&["a"], &["b"]));
        assert!(is_news(&["a"], &[]) && is_news(&["a", "b"], &["b"]));
    }
}
