//! A machine's reports as a list of what happened.

use serde_json::Value;

use super::claim::{code, list, repairs, text, word};

#[derive(Debug, serde::Serialize)]
pub struct Event {
    /// By the guest's clock.
    pub time: String,
    pub text: String,
}

/// Codes, each with its summary.
type Findings = Vec<(String, String)>;

/// What is compared of two reports.
#[derive(Default)]
struct Step {
    run: usize,
    sequence: i64,
    updated: String,
    position: String,
    faults: Findings,
    warnings: Findings,
    repairs: Findings,
}

#[derive(Default)]
pub struct History {
    runs: Vec<String>,
    steps: Vec<Step>,
}

fn findings<'a>(items: impl Iterator<Item = &'a Value>) -> Findings {
    items.map(|it| (code(it), text(&it["summary"]))).collect()
}

/// Those of `these` whose codes `those` lack.
fn only_in<'a>(these: &'a Findings, those: &'a Findings) -> impl Iterator<Item = &'a (String, String)> {
    these.iter().filter(|(code, _)| those.iter().all(|other| other.0 != *code))
}

impl History {
    /// In order of arrival.
    pub fn add(&mut self, report: &Value) {
        let (run, state) = (text(&report["run"]), word(&report["state"]));
        let known = self.runs.iter().position(|it| *it == run);
        self.runs.extend(known.is_none().then_some(run));
        let stage =
            Some(word(&report["stage"])).filter(|it| !it.is_empty() && state != "ready" && state != "idle");
        self.steps.push(Step {
            run: known.unwrap_or(self.runs.len() - 1),
            sequence: report["sequence"].as_i64().unwrap_or_default(),
            updated: word(&report["updated"]),
            position: stage.map_or_else(|| state.clone(), |stage| format!("{state} at {stage}")),
            faults: findings(list(&report["faults"])),
            warnings: findings(list(&report["warnings"])),
            repairs: findings(repairs(report)),
        });
    }

    /// Oldest first.
    pub fn events(mut self) -> Vec<Event> {
        self.steps.sort_by_key(|it| (it.run, it.sequence));
        let (nothing, mut events) = (Step::default(), Vec::new());
        for (before, step) in [&nothing].into_iter().chain(&self.steps).zip(&self.steps) {
            let mut texts =
                Vec::from_iter((step.run != before.run).then(|| "the agent started again".to_owned()));
            texts.extend(
                only_in(&step.repairs, &before.repairs)
                    .map(|(code, summary)| format!("repaired {code}: {summary}")),
            );
            for (kind, now, then) in
                [("fault", &step.faults, &before.faults), ("warning", &step.warnings, &before.warnings)]
            {
                // A new process has not looked yet.
                texts.extend(
                    only_in(then, now)
                        .filter(|_| step.run == before.run)
                        .map(|(code, _)| format!("the {kind} {code} ended")),
                );
                texts.extend(only_in(now, then).map(|(code, summary)| format!("{kind} {code}: {summary}")));
            }
            texts.extend((step.position != before.position).then(|| step.position.clone()));
            events.extend(texts.into_iter().map(|text| Event { time: step.updated.clone(), text }));
        }
        events
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_changes_are_told_and_a_straggler_takes_its_place() {
        let mut history = History::default();
        let fault = json!([{"code": "token-rejected", "summary": "it has expired"}]);
        for (run, sequence, state, faults) in [
            ("a", 2, "failed", &fault),
            ("a", 1, "running", &json!([])),
            ("a", 3, "failed", &fault),
            ("a", 4, "ready", &json!([])),
            ("b", 1, "ready", &json!([])),
        ] {
            history.add(&json!({"run": run, "sequence": sequence, "updated": format!("{run}{sequence}"), "state": state, "stage": "server", "faults": faults}));
        }
        let told = Vec::from_iter(history.events().iter().map(|it| format!("{} {}", it.time, it.text)));
        assert_eq!(
            told,
            [
                "a1 running at server",
                "a2 fault token-rejected: it has expired",
                "a2 failed at server",
                "a4 the fault token-rejected ended",
                "a4 ready",
                "b1 the agent started again"
            ]
        );
    }
}
