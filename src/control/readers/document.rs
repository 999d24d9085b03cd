//! A status as a guest gave it: not to be trusted, and perhaps from a newer agent.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::Obstacle;
use crate::faults::{Code, Stage, printable};
use crate::output::Output;
use crate::status::{Draft, Snapshot, State};

const LONGEST_TEXT: usize = 1000;
/// Twice an agent's longest list. Cutting a snapshot to size takes time by the square of its entries.
const LONGEST_LIST: usize = 64;

pub struct Document {
    /// What this version can make of it.
    pub snapshot: Snapshot,
    /// All of it, for `--json`.
    whole: Value,
}

impl Document {
    pub fn parse(content: &[u8]) -> Result<Document, Obstacle> {
        let whole = serde_json::from_slice(content).map_err(|error| Obstacle::Garbled(error.to_string()))?;
        let whole = neutralised(whole);
        let draft = understood(&whole).ok_or_else(|| Obstacle::Garbled("it names no state".to_owned()))?;
        Ok(Document { snapshot: draft.into(), whole })
    }

    pub fn render(&self, out: Output) -> String {
        if out.is_json { format!("{}\n", self.whole) } else { out.screen(&self.snapshot) }
    }
}

fn neutralised(value: Value) -> Value {
    let safe = |text: String| printable(&text, LONGEST_TEXT);
    match value {
        Value::String(text) => safe(text).into(),
        Value::Array(items) => items.into_iter().map(neutralised).collect(),
        Value::Object(fields) => {
            fields.into_iter().map(|(key, value)| (safe(key), neutralised(value))).collect()
        }
        other => other,
    }
}

fn known<T: DeserializeOwned>(value: &Value) -> Option<T> {
    T::deserialize(value).ok()
}

fn each<T>(list: &Value, read: impl Fn(&Value) -> Option<T>) -> Vec<T> {
    list.as_array().into_iter().flatten().filter_map(read).take(LONGEST_LIST).collect()
}

/// A state that this version does not know is taken for work in progress, and so never for a verdict.
fn understood(whole: &Value) -> Option<Draft> {
    let text = |key: &str| known::<String>(&whole[key]);
    let (state, stage) = (known::<State>(&whole["state"]), known::<Stage>(&whole["stage"]));
    let stages = each(&whole["stages"], known::<crate::status::StageRecord>);
    let last_passed = stages.iter().rfind(|record| record.outcome.is_passed()).map(|record| record.name);
    let said = format!("the guest says `{}` in `{}`", text("state")?, text("stage").unwrap_or_default());
    let detail = if state.is_some() && stage.is_some() { text("detail") } else { Some(said) };
    let stage = stage.or(last_passed).unwrap_or(Stage::Config);
    let [machine, boot, run, updated] =
        ["machine", "boot", "run", "updated"].map(|key| text(key).unwrap_or_default());
    Some(Draft {
        updated,
        node: text("node"),
        distribution: known(&whole["distribution"]),
        state: state.unwrap_or(State::Running),
        stage,
        detail,
        deadline_seconds: known(&whole["deadline_seconds"]).unwrap_or_default(),
        stages,
        faults: each(&whole["faults"], |entry| finding(entry, stage)),
        warnings: each(&whole["warnings"], |entry| finding(entry, stage)),
        repairs: each(&whole["repairs"], |entry| finding(entry, stage)),
        setup: each(&whole["setup"], known::<String>),
        pod_network: known(&whole["pod_network"]),
        ..Draft::new(machine, boot, run)
    })
}

/// A fault or a repair. A code that this version lacks moves to the front of the summary.
fn finding<T: DeserializeOwned>(entry: &Value, stage: Stage) -> Option<T> {
    let (name, summary) = (entry["code"].as_str()?, entry["summary"].as_str().unwrap_or_default());
    let code = known::<Code>(&entry["code"]);
    known(&json!({
        "code": code.unwrap_or(Code::Unknown),
        "summary": if code.is_some() { summary.to_owned() } else { format!("[{name}] {summary}") },
        "stage": known(&entry["stage"]).unwrap_or(stage),
        "retryable": entry["retryable"] == true,
        "since": entry["since"].as_str(),
        "evidence": each(&entry["evidence"], known::<String>),
        "remedy": entry["remedy"].as_str().unwrap_or_default(),
        "commands": each(&entry["commands"], known::<String>),
    "times": known::<u32>(&entry["times"]).unwrap_or(1),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::faults::Fault;
    use crate::status::Repair;

    #[test]
    fn this_versions_own_document_loses_nothing() {
        let fault = Fault::new(Code::TokenRejected, "expired").evidence("caf\u{e9}");
        let mut draft = Draft::sample(State::Failed, Stage::Server, vec![fault.clone()]);
        draft.warnings.push(fault);
        draft.repairs.push(Repair::new(Code::SwapEnabled, "turned off"));
        draft.setup.push("loaded overlay".to_owned());
        (draft.detail, draft.deadline_seconds) = (Some("probing".to_owned()), 600);
        let snapshot = Snapshot::from(draft);
        assert_eq!(Document::parse(snapshot.to_json().as_bytes()).unwrap().snapshot, snapshot);
    }

    #[test]
    fn thousands_of_entries_do_not_hold_up_the_reader() {
        let flood = json!({"state": "ready", "repairs": vec![json!({"code": "x"}); 9000]});
        let document = Document::parse(flood.to_string().as_bytes()).unwrap();
        assert_eq!((document.snapshot.repairs.len(), document.whole), (LONGEST_LIST, flood));
    }
}
