//! The status document, read by its public contract alone.

use std::collections::BTreeSet;

use serde::Deserialize;

pub const STATUS_FILE: &str = "/run/joinagent/status.json";

#[derive(Clone, Debug, Deserialize)]
pub struct Status {
    pub boot: String,
    pub run: String,
    pub node: Option<String>,
    pub distribution: Option<String>,
    pub state: String,
    pub stage: Option<String>,
    pub detail: Option<String>,
    pub stages: Vec<Stage>,
    pub faults: Vec<Fault>,
    pub warnings: Vec<Fault>,
    pub repairs: Vec<Repair>,
    /// The previous release, which `upgrade` starts with, has neither this nor `commands`.
    #[serde(default)]
    pub setup: Vec<String>,
    pub pod_network: Option<PodNetwork>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct PodNetwork {
    pub result: String,
    pub reason: String,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Stage {
    pub name: String,
    pub outcome: String,
    pub attempts: u32,
    pub seconds: f64,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Fault {
    pub code: String,
    pub stage: Option<String>,
    pub retryable: bool,
    pub summary: String,
    pub evidence: Vec<String>,
    pub remedy: String,
    #[serde(default)]
    pub commands: Vec<String>,
}

#[derive(Clone, Debug, Deserialize, PartialEq)]
pub struct Repair {
    pub code: String,
    pub summary: String,
}

impl Status {
    pub fn fault(&self, code: &str) -> Option<&Fault> {
        self.faults.iter().find(|fault| fault.code == code)
    }

    pub fn warning(&self, code: &str) -> Option<&Fault> {
        self.warnings.iter().find(|warning| warning.code == code)
    }

    /// The fault with this code, else the warning.
    pub fn finding(&self, code: &str) -> Option<&Fault> {
        self.fault(code).or(self.warning(code))
    }

    pub fn repaired(&self, code: &str) -> bool {
        self.repairs.iter().any(|repair| repair.code == code)
    }

    /// Sorted, and each only once.
    pub fn repaired_codes(&self) -> Vec<&str> {
        Vec::from_iter(BTreeSet::from_iter(self.repairs.iter().map(|repair| repair.code.as_str())))
    }

    /// Whether a line of the set-up has this text, in any case.
    pub fn has_set_up(&self, text: &str) -> bool {
        self.setup.iter().any(|line| line.to_lowercase().contains(&text.to_lowercase()))
    }

    pub fn pod_network_is(&self, result: &str) -> bool {
        self.pod_network.as_ref().is_some_and(|it| it.result == result)
    }

    pub fn attempts_at(&self, stage: &str) -> u32 {
        self.stages.iter().find(|entry| entry.name == stage).map_or(0, |entry| entry.attempts)
    }
}

impl Fault {
    /// Whether the summary or the evidence has this text.
    pub fn mentions(&self, text: &str) -> bool {
        self.summary.contains(text) || self.evidence.iter().any(|line| line.contains(text))
    }
}
