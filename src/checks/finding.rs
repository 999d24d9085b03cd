//! What a check gives. A check itself is a function from facts to this.

use serde_json::Value;

use crate::changes::{Change, FileChange};
use crate::facts::{Facts, OVERRIDES};
use crate::faults::{Code, Fault};
use crate::host::{HostError, PRIVATE};
use crate::lifecycle::Lifecycle;
use crate::state;

pub type Observation = Result<Vec<Finding>, Trouble>;

/// Why a check has no findings to give.
pub enum Trouble {
    /// It does not apply.
    Skipped(&'static str),
    /// A fact that it needs is not known.
    Undecided(&'static str),
    /// systemd or the network cannot be asked. That stops a join, and is no finding of `doctor`.
    Unavailable(Box<Fault>),
    Failed(Box<Fault>),
}

impl From<Fault> for Trouble {
    fn from(fault: Fault) -> Trouble {
        Trouble::Failed(fault.into())
    }
}

impl From<HostError> for Trouble {
    fn from(error: HostError) -> Trouble {
        match error {
            HostError::Bus { .. } | HostError::Netlink { .. } => {
                Trouble::Unavailable(Fault::from(error).into())
            }
            error => Fault::from(error).into(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Severity {
    Fault,
    Warning,
    /// Worth a change, and not worth a word where that is not made.
    Quiet,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Cure {
    /// What was done, once it is.
    pub(super) summary: String,
    pub(super) changes: Vec<Change>,
    /// Any node needs it, so nothing was wrong.
    pub(super) is_setup: bool,
    /// The setting that asks for it. Without one, the fault's code does, and is its switch.
    pub(super) setting: Option<&'static str>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub fault: Fault,
    pub(super) severity: Severity,
    pub(super) cure: Option<Cure>,
    /// Why it is not known whether a change is due.
    pub(super) undecided: Option<&'static str>,
}

impl Finding {
    /// The join cannot work with this.
    pub fn fault(fault: Fault) -> Finding {
        Finding { fault, severity: Severity::Fault, cure: None, undecided: None }
    }

    /// The join may work, so it is tried.
    pub fn warning(fault: Fault) -> Finding {
        Finding::fault(fault).blocking_if(false)
    }

    /// Changes that `setting` asks for, and that the join cannot do without.
    pub fn required(setting: &'static str, summary: impl Into<String>, changes: Vec<Change>) -> Finding {
        let cure = Cure { summary: summary.into(), changes, is_setup: true, setting: Some(setting) };
        Finding { cure: Some(cure), ..Finding::fault(Fault::new(Code::Unknown, setting)).quiet_if(true) }
    }

    pub fn blocking_if(self, blocks: bool) -> Finding {
        Finding { severity: if blocks { Severity::Fault } else { Severity::Warning }, ..self }
    }

    pub fn quiet_if(self, is_quiet: bool) -> Finding {
        Finding { severity: if is_quiet { Severity::Quiet } else { self.severity }, ..self }
    }

    pub fn undecided(self, why: &'static str) -> Finding {
        Finding { undecided: Some(why), ..self }
    }

    /// The lasting changes come first and the visible one last, so that the next pass finishes a repair that
    /// was cut short.
    pub fn repaired_by(self, summary: impl Into<String>, changes: Vec<Change>) -> Finding {
        let cure = Cure { summary: summary.into(), changes, is_setup: false, setting: None };
        Finding { cure: Some(cure), ..self }
    }

    pub fn set_up_by(self, summary: impl Into<String>, changes: Vec<Change>) -> Finding {
        self.repaired_by(summary, changes).setup_if(true)
    }

    pub fn setup_if(self, is_setup: bool) -> Finding {
        Finding { cure: self.cure.map(|cure| Cure { is_setup, ..cure }), ..self }
    }

    pub fn curable_if(self, is_curable: bool) -> Finding {
        Finding { cure: self.cure.filter(|_| is_curable), ..self }
    }

    /// Repaired by settings that only a join by joinagent uses. See [`Facts::overrides`].
    pub fn overridden_by(self, facts: &Facts, summary: String, name: &str, settings: Value) -> Finding {
        let file = FileChange::new(format!("{OVERRIDES}/{name}.json"), state::text(&settings), PRIVATE);
        self.repaired_by(summary, vec![file.into()]).curable_if(facts.lifecycle != Lifecycle::Unconfigured)
    }

    /// Puts a change before the others of its cure.
    pub fn after(mut self, change: Option<Change>) -> Finding {
        self.cure.iter_mut().for_each(|cure| drop(cure.changes.splice(..0, change.clone())));
        self
    }
}

impl From<Finding> for Observation {
    fn from(finding: Finding) -> Observation {
        Ok(vec![finding])
    }
}

/// Those of the files that are not as they should be.
pub fn outdated(facts: &Facts, files: Vec<FileChange>) -> Vec<Change> {
    files.into_iter().map(Change::from).filter(|change| !change.is_in_place(&facts.files)).collect()
}

pub const UNKNOWN_KUBELET: &str = "the cluster's kubelet settings are not known";
