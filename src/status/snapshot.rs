use std::fmt::{self, Write};
use std::ops::Deref;

use serde::{Deserialize, Serialize};

use crate::config::Distribution;
use crate::faults::{Code, Fault, Stage, printable};

const LARGEST_DOCUMENT: usize = 32 << 10;
const MOST_FAULTS: usize = 16;
const MOST_EVIDENCE_LINES: usize = 8;
const MOST_COMMANDS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Idle,
    Running,
    Waiting,
    Failed,
    Degraded,
    Ready,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_ascii_lowercase())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StageOutcome {
    Pending,
    Running,
    Done,
    Skipped,
    Failed,
}

impl StageOutcome {
    pub fn is_passed(self) -> bool {
        matches!(self, StageOutcome::Done | StageOutcome::Skipped)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StageRecord {
    pub name: Stage,
    pub outcome: StageOutcome,
    pub attempts: u32,
    pub seconds: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Repair {
    pub code: Code,
    pub summary: String,
    /// How often it was made.
    #[serde(default)]
    pub times: u32,
}

impl fmt::Display for Repair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.code, self.summary)?;
        if self.times > 1 { write!(f, " ({} times)", self.times) } else { Ok(()) }
    }
}

impl Repair {
    pub fn new(code: Code, summary: impl Into<String>) -> Repair {
        Repair { code, summary: summary.into(), times: 1 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PodNetworkResult {
    Ok,
    Broken,
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PodNetwork {
    pub result: PodNetworkResult,
    pub reason: String,
}

impl fmt::Display for PodNetwork {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", format!("{:?}", self.result).to_ascii_lowercase(), self.reason)
    }
}

/// The status document before it has been made safe to show.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Draft {
    pub schema: u32,
    pub agent_version: String,
    pub machine: String,
    pub boot: String,
    pub run: String,
    pub sequence: u64,
    pub updated: String,
    pub node: Option<String>,
    pub distribution: Option<Distribution>,
    pub state: State,
    pub stage: Stage,
    /// What the agent is doing, or why it is idle.
    pub detail: Option<String>,
    /// The `deadline` setting, which is the default limit of `wait`.
    #[serde(default)]
    pub deadline_seconds: u64,
    pub stages: Vec<StageRecord>,
    pub faults: Vec<Fault>,
    pub warnings: Vec<Fault>,
    pub repairs: Vec<Repair>,
    /// Changes that cured no fault: what any node needs, and what was taken back.
    #[serde(default)]
    pub setup: Vec<String>,
    /// Absent until the Node has been Ready, and with `verify: off`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod_network: Option<PodNetwork>,
}

impl Draft {
    pub fn new(machine: String, boot: String, run: String) -> Draft {
        Draft {
            schema: 1,
            agent_version: env!("CARGO_PKG_VERSION").to_owned(),
            machine,
            boot,
            run,
            sequence: 0,
            updated: String::new(),
            node: None,
            distribution: None,
            state: State::Running,
            stage: Stage::Config,
            detail: None,
            deadline_seconds: 0,
            stages: Vec::new(),
            faults: Vec::new(),
            warnings: Vec::new(),
            repairs: Vec::new(),
            setup: Vec::new(),
            pod_network: None,
        }
    }
}

/// The status document. It can be made only by masking every text, so it holds no secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "Draft")]
pub struct Snapshot(Draft);

impl From<Draft> for Snapshot {
    fn from(mut draft: Draft) -> Snapshot {
        [&mut draft.faults, &mut draft.warnings].into_iter().for_each(|list| list.truncate(MOST_FAULTS));
        for text in [&mut draft.node, &mut draft.detail].into_iter().flatten() {
            *text = printable(text, 300);
        }
        for fault in draft.faults.iter_mut().chain(&mut draft.warnings) {
            *fault = safe_fault(fault);
        }
        for text in draft
            .repairs
            .iter_mut()
            .map(|it| &mut it.summary)
            .chain(&mut draft.setup)
            .chain(draft.pod_network.as_mut().map(|it| &mut it.reason))
        {
            *text = printable(text, 300);
        }
        let mut snapshot = Snapshot(draft);
        while snapshot.to_json().len() > LARGEST_DOCUMENT && snapshot.shed() {}
        snapshot
    }
}

/// The same JSON, with nothing in it that a terminal or a byte-wise reader could mistake.
pub fn ascii_json(json: &str) -> String {
    let mut ascii = String::with_capacity(json.len() + 1);
    for unit in json.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte) if byte < 0x7f => ascii.push(byte.into()),
            _ => drop(write!(ascii, "\\u{unit:04x}")),
        }
    }
    ascii
}

pub fn safe_fault(fault: &Fault) -> Fault {
    Fault {
        summary: printable(&fault.summary, 400),
        evidence: fault.evidence.iter().take(MOST_EVIDENCE_LINES).map(|line| printable(line, 500)).collect(),
        remedy: printable(&fault.remedy, 600),
        commands: fault.commands.iter().take(MOST_COMMANDS).map(|line| printable(line, 600)).collect(),
        ..fault.clone()
    }
}

impl Deref for Snapshot {
    type Target = Draft;

    fn deref(&self) -> &Draft {
        &self.0
    }
}

impl Snapshot {
    /// ASCII, because Proxmox garbles other bytes on their way out of the guest.
    pub fn to_json(&self) -> String {
        ascii_json(&serde_json::to_string(self).unwrap_or_default()) + "\n"
    }

    /// One line for `systemctl status` and for the end of `wait`.
    pub fn headline(&self) -> String {
        let Draft { state, stage, .. } = &self.0;
        match (self.faults.first(), &self.detail) {
            (Some(fault), _) => format!("{state}: {stage}: {}: {}", fault.code, fault.summary),
            _ if *state == State::Ready => {
                format!(
                    "ready: node {} is Ready{}",
                    self.node.as_deref().unwrap_or("?"),
                    self.broken_pod_network()
                )
            }
            (None, Some(detail)) if *state == State::Idle => format!("idle: {detail}"),
            (None, Some(detail)) => format!("{state}: {stage}: {detail}"),
            (None, None) => format!("{state}: {stage}"),
        }
    }

    /// The rest of a sentence that calls the node Ready.
    pub(super) fn broken_pod_network(&self) -> String {
        let broken = self.pod_network.as_ref().filter(|it| it.result == PodNetworkResult::Broken);
        broken.map(|it| format!(", but its pod network is broken: {}", it.reason)).unwrap_or_default()
    }

    /// Drops the least useful piece, and says whether there was one.
    fn shed(&mut self) -> bool {
        let Draft { faults, warnings, repairs, setup, .. } = &mut self.0;
        let wordy =
            warnings.iter_mut().rev().chain(faults.iter_mut().rev()).find(|fault| fault.evidence.len() > 1);
        wordy.map(|fault| fault.evidence.truncate(1)).is_some()
            || setup.pop().is_some()
            || warnings.pop().is_some()
            || repairs.pop().is_some()
            || (faults.len() > 1 && faults.pop().is_some())
    }
}

#[cfg(test)]
impl Draft {
    /// A join that has passed every stage before `stage`.
    pub fn sample(state: State, stage: Stage, faults: Vec<Fault>) -> Draft {
        let record = |name: Stage| {
            let outcome = match name.cmp(&stage) {
                std::cmp::Ordering::Greater => StageOutcome::Pending,
                std::cmp::Ordering::Equal if !faults.is_empty() => StageOutcome::Failed,
                std::cmp::Ordering::Equal if state != State::Ready => StageOutcome::Running,
                _ => StageOutcome::Done,
            };
            StageRecord {
                name,
                outcome,
                attempts: (name <= stage).into(),
                seconds: if name <= stage { 0.4 } else { 0.0 },
            }
        };
        let (node, distribution) = (Some("worker-1".to_owned()), Some(Distribution::Kubeadm));
        let empty = Draft::new("machine".to_owned(), "boot".to_owned(), "run".to_owned());
        Draft { node, distribution, state, stage, stages: Stage::ALL.map(record).into(), faults, ..empty }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::faults::Secret;

    #[test]
    fn the_document_is_ascii_and_bounded_and_keeps_the_first_fault() {
        let wide = "\u{1f600}".repeat(2000);
        let fault = Fault::new(Code::HookFailed, &wide).evidence_lines([&wide; 20]).remedy(&wide);
        let mut draft = Draft::sample(State::Failed, Stage::Host, vec![fault.clone(); 4]);
        draft.warnings = vec![fault; 4];
        let snapshot = Snapshot::from(draft);
        let json = snapshot.to_json();
        assert!(json.is_ascii() && json.len() <= LARGEST_DOCUMENT, "{} bytes", json.len());
        let read: Snapshot = serde_json::from_str(&json).unwrap();
        assert!(read.faults[0].summary.starts_with('\u{1f600}'));
    }

    #[test]
    fn no_text_field_keeps_a_secret() {
        let marked = Secret::new("marked-for-the-snapshot");
        let text = marked.expose();
        let fault = Fault::new(Code::Unknown, text).evidence(text).remedy(text);
        let mut draft = Draft::sample(State::Failed, Stage::Join, vec![fault.clone()]);
        draft.warnings.push(fault);
        draft.setup.push(text.to_owned());
        draft.repairs.push(Repair::new(Code::SwapEnabled, text));
        (draft.node, draft.detail) = (Some(text.to_owned()), Some(text.to_owned()));
        assert!(!Snapshot::from(draft).to_json().contains(text));
    }
}
