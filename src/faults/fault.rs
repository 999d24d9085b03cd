use serde::{Deserialize, Serialize};

use super::{Code, Stage};

/// One reason why the join cannot go on, or, as a warning, might not.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fault {
    pub code: Code,
    pub stage: Stage,
    /// Whether waiting can help. If not, a person has to act.
    pub retryable: bool,
    /// When it was first seen, in RFC 3339.
    #[serde(default)]
    pub since: Option<String>,
    pub summary: String,
    pub evidence: Vec<String>,
    /// Prose, and then the commands.
    pub remedy: String,
    /// The shell lines that cure it, to be run as they stand.
    #[serde(default)]
    pub commands: Vec<String>,
}

/// [`Fault::new`], with a summary as `format!` takes it.
macro_rules! fault {
    ($code:expr, $($summary:tt)+) => { $crate::faults::Fault::new($code, format!($($summary)+)) };
}
pub(crate) use fault;

impl Fault {
    /// A fault with the catalogue's stage, remedy and outlook.
    pub fn new(code: Code, summary: impl Into<String>) -> Self {
        let entry = code.entry();
        let fault = Fault {
            code,
            stage: entry.stage,
            retryable: entry.retryable,
            since: None,
            summary: summary.into(),
            evidence: Vec::new(),
            remedy: entry.remedy.to_owned(),
            commands: Vec::new(),
        };
        fault.commands(entry.commands.iter().copied())
    }

    pub fn evidence(mut self, line: impl ToString) -> Self {
        self.evidence.push(line.to_string());
        self
    }

    pub fn evidence_lines(self, lines: impl IntoIterator<Item = impl ToString>) -> Self {
        lines.into_iter().fold(self, Fault::evidence)
    }

    /// Replaces the remedy, commands and all.
    pub fn remedy(self, prose: impl Into<String>) -> Self {
        Fault { remedy: prose.into(), commands: Vec::new(), ..self }
    }

    pub fn command(mut self, command: impl Into<String>) -> Self {
        let command = command.into();
        self.remedy =
            format!("{}{} {command}", self.remedy, if self.commands.is_empty() { ':' } else { ';' });
        self.commands.push(command);
        self
    }

    pub fn commands(self, commands: impl IntoIterator<Item = impl Into<String>>) -> Self {
        commands.into_iter().fold(self, Fault::command)
    }

    /// Ends the prose with a line that cures nothing as it stands: it only looks, or has a blank to fill in.
    pub fn see(self, line: impl std::fmt::Display) -> Self {
        let prose = format!("{}: `{line}`", self.remedy);
        self.remedy(prose)
    }

    /// The remedy without its commands. An older agent's has them in it.
    pub fn prose(&self) -> &str {
        self.remedy.strip_suffix(&self.commands.join("; ")).unwrap_or(&self.remedy).trim_end()
    }

    pub fn retryable(mut self, retryable: bool) -> Self {
        self.retryable = retryable;
        self
    }
}
