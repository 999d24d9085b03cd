//! What a report says. It may come from a newer agent, or from no agent at all, so only its key
//! and its state are required, no word has to be a known one, and every text and list is bounded.

use std::collections::HashMap;

use serde::de::IgnoredAny;
use serde_json::Value;

use super::time::Time;

const LONGEST_KEY: usize = 128;
const LONGEST_WORD: usize = 48;
const LONGEST_LINE: usize = 240;
const LONGEST_TEXT: usize = 2000;
const LONGEST_LIST: usize = 16;
const MOST_REPAIRS: usize = 64;
const LONGEST_EVIDENCE: usize = 4000;
/// Far below the limits of JSON readers, so that one report cannot make a whole listing unreadable.
const DEEPEST: usize = 32;

#[derive(Debug, thiserror::Error)]
pub enum Malformed {
    #[error("the report is not JSON: {0}")]
    Syntax(#[from] serde_json::Error),
    #[error("the report is not a JSON object")]
    NoObject,
    #[error("the report is nested more than {DEEPEST} levels deep")]
    TooDeep,
    #[error("`{0}` must be a text of 1 to {LONGEST_KEY} bytes, without control characters")]
    Key(&'static str),
    #[error("`sequence` must be a whole number from 0 to 2^63 - 1")]
    Sequence,
}

/// The part of a report that is held in memory for every machine.
#[derive(Clone, Debug)]
pub struct Claim {
    pub machine: String,
    pub run: String,
    pub sequence: i64,
    pub updated: String,
    pub node: String,
    pub distribution: String,
    pub state: String,
    pub stage: String,
    /// The test's result; empty if there is none.
    pub pod_network: String,
    /// The first fault's summary, or else what breaks the pod network, or what the agent is doing.
    pub headline: String,
    pub fault_codes: Vec<String>,
    pub warning_codes: Vec<String>,
    pub stages: Vec<ClaimedStage>,
    /// When the first fault began, by the guest's clock.
    pub since: Option<Time>,
    /// What a filter looks at, in lower case.
    pub searched: Box<str>,
}

#[derive(Clone, Debug)]
pub struct ClaimedStage {
    pub name: String,
    pub outcome: String,
    pub attempts: u64,
    pub seconds: f64,
}

impl Claim {
    pub fn parse(document: &str) -> Result<Claim, Malformed> {
        let report: Value = serde_json::from_str(document)?;
        // serde_json unwraps an object whose one key is its marker for raw values; what is stored would not be.
        let has_own_keys = || {
            serde_json::from_str::<HashMap<String, IgnoredAny>>(document)
                .is_ok_and(|keys| keys.contains_key("machine"))
        };
        let may_be_wrapped = document.contains("serde_json") || document.contains("\\u");
        if may_be_wrapped && report.get("machine").is_some() && !has_own_keys() {
            return Err(Malformed::Key("machine"));
        }
        if depth(&report) > DEEPEST { Err(Malformed::TooDeep) } else { Claim::of(&report) }
    }

    pub fn of(report: &Value) -> Result<Claim, Malformed> {
        if !report.is_object() {
            return Err(Malformed::NoObject);
        }
        let is_key = |key: &&str| (1..=LONGEST_KEY).contains(&key.len()) && !key.contains(char::is_control);
        let key = |name| report[name].as_str().filter(is_key).map(str::to_owned).ok_or(Malformed::Key(name));
        let codes = |name: &str| list(&report[name]).map(code).collect();
        let tested = &report["pod_network"];
        let detail = if tested["result"] == "broken" { &tested["reason"] } else { &report["detail"] };
        let headline = list(&report["faults"]).next().map_or(detail, |fault| &fault["summary"]);
        let claim = Claim {
            machine: key("machine")?,
            run: key("run")?,
            sequence: report["sequence"].as_i64().filter(|it| *it >= 0).ok_or(Malformed::Sequence)?,
            state: key("state")?,
            updated: word(&report["updated"]),
            node: clipped(&report["node"], 253),
            distribution: word(&report["distribution"]),
            stage: word(&report["stage"]),
            pod_network: word(&tested["result"]),
            headline: clipped(headline, LONGEST_LINE),
            fault_codes: codes("faults"),
            warning_codes: codes("warnings"),
            stages: list(&report["stages"]).map(ClaimedStage::of).collect(),
            since: report["faults"][0]["since"].as_str().and_then(Time::parse),
            searched: Box::default(),
        };
        Ok(Claim { searched: claim.search_text(report).into(), ..claim })
    }

    fn search_text(&self, report: &Value) -> String {
        let findings = list(&report["faults"]).chain(list(&report["warnings"]));
        let lines = findings.flat_map(|it| [&it["summary"]].into_iter().chain(list(&it["evidence"])));
        let evidence = Vec::from_iter(lines.filter_map(Value::as_str)).join(" ");
        let evidence = clipped(&evidence.into(), LONGEST_EVIDENCE);
        let own = [
            &self.node,
            &self.machine,
            &self.state,
            &self.stage,
            &self.distribution,
            &self.headline,
            &evidence,
        ];
        let texts = own.into_iter().chain(&self.fault_codes).chain(&self.warning_codes);
        Vec::from_iter(texts.map(String::as_str)).join(" ").to_lowercase()
    }

    /// The node's name, once it has one.
    pub fn name(&self) -> &str {
        if self.node.is_empty() { &self.machine } else { &self.node }
    }

    pub fn cause(&self) -> Option<&str> {
        self.fault_codes.first().map(String::as_str)
    }

    pub fn needs_a_person(&self) -> bool {
        matches!(self.state.as_str(), "failed" | "degraded")
    }

    /// Whether the agent has nothing to do, and so repeats itself seldom.
    pub fn is_settled(&self) -> bool {
        matches!(self.state.as_str(), "ready" | "idle")
    }
}

impl ClaimedStage {
    fn of(stage: &Value) -> ClaimedStage {
        ClaimedStage {
            name: word(&stage["name"]),
            outcome: word(&stage["outcome"]),
            attempts: stage["attempts"].as_u64().unwrap_or(0),
            seconds: stage["seconds"].as_f64().unwrap_or(0.0).clamp(0.0, 1e9),
        }
    }
}

pub fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten().take(LONGEST_LIST)
}

pub fn repairs(report: &Value) -> impl Iterator<Item = &Value> {
    report["repairs"].as_array().into_iter().flatten().take(MOST_REPAIRS)
}

pub fn code(fault: &Value) -> String {
    Some(word(&fault["code"])).filter(|code| !code.is_empty()).unwrap_or_else(|| "unknown".to_owned())
}

pub fn word(value: &Value) -> String {
    clipped(value, LONGEST_WORD)
}

pub fn text(value: &Value) -> String {
    clipped(value, LONGEST_TEXT)
}

fn clipped(value: &Value, most_bytes: usize) -> String {
    let text = value.as_str().unwrap_or_default();
    if text.len() <= most_bytes {
        return text.to_owned();
    }
    (0..=most_bytes).rev().find_map(|end| text.get(..end)).unwrap_or_default().to_owned() + "…"
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::faults::{Code, Fault, Stage};
    use crate::status::{Draft, Snapshot, State};

    #[test]
    fn the_agents_own_document_is_understood() {
        let fault = Fault::new(Code::TokenRejected, "it has expired");
        let snapshot = Snapshot::from(Draft::sample(State::Failed, Stage::Server, vec![fault]));
        let claim = Claim::parse(&snapshot.to_json()).unwrap();
        assert_eq!((claim.name(), claim.cause()), ("worker-1", Some("token-rejected")));
        assert_eq!((claim.headline.as_str(), claim.stages[4].outcome.as_str()), ("it has expired", "failed"));
    }

    #[test]
    fn what_is_held_of_a_huge_report_is_small() {
        let long = "é€".repeat(2000);
        let report = json!({"machine": "m", "run": "r", "sequence": 1, "state": "failed", "node": long,
            "faults": vec![json!({"code": long, "summary": long}); 100],
            "stages": vec![json!({"name": long, "outcome": long, "seconds": -1}); 100]});
        assert!(format!("{:?}", Claim::of(&report).unwrap()).len() < 12_000);
    }
}
