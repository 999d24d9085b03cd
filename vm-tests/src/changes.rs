//! What `joinagent changes` and the dry runs print, read by its public contract alone.

use serde::Deserialize;

use crate::{Result, Vm};

#[derive(Debug, Deserialize)]
pub struct Changes {
    pub changes: Vec<Change>,
    /// Only from a dry run.
    pub undecided: Option<Vec<Undecided>>,
    /// Only from `joinagent changes`.
    pub complete: Option<bool>,
}

#[derive(Debug, Deserialize, PartialEq)]
pub struct Change {
    pub code: String,
    pub kind: String,
    pub target: String,
    pub summary: String,
    pub diff: Option<String>,
}

#[derive(Debug, Deserialize)]
pub struct Undecided {
    pub check: String,
    pub reason: String,
}

impl Changes {
    pub fn has_code(&self, code: &str) -> bool {
        self.changes.iter().any(|change| change.code == code)
    }

    pub fn has_target(&self, target: &str) -> bool {
        self.changes.iter().any(|change| change.target == target)
    }

    /// The changes that have this text in their target, summary or diff.
    pub fn mentioning(&self, text: &str) -> Vec<&Change> {
        let mentions = |change: &&Change| {
            [&change.target, &change.summary].into_iter().chain(&change.diff).any(|part| part.contains(text))
        };
        self.changes.iter().filter(mentions).collect()
    }
}

impl Vm {
    /// What joinagent has changed and not taken back.
    pub fn changes(&self) -> Result<Changes> {
        Ok(serde_json::from_str(&self.run("joinagent changes --json")?)?)
    }
}
