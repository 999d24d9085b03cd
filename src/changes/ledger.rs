//! What joinagent has changed on this machine and not taken back, oldest first.

use serde::{Deserialize, Serialize};

use super::undo::Undo;
use super::{Change, legacy};
use crate::faults::Fault;
use crate::host::{FileView, kernel};
use crate::state;

pub(super) const PATH: &str = "/var/lib/joinagent/changes.json";

/// A change as the commands show it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Listing {
    /// The fault code or the setting that asked for it.
    pub code: String,
    pub kind: String,
    pub target: String,
    pub summary: String,
    pub diff: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    /// The check or step that made it.
    pub owner: String,
    /// A digest of what its check wanted then. A step's entries have none, and stay.
    pub inputs: Option<String>,
    #[serde(flatten)]
    pub listing: Listing,
    pub(super) undo: Option<Undo>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Ledger {
    /// Not so where a release without a ledger has been at work.
    pub is_complete: bool,
    pub entries: Vec<Entry>,
}

impl Listing {
    pub(super) fn of(code: &str, change: &Change, diff: Option<String>) -> Listing {
        let (kind, target, summary) = change.describe();
        Listing { code: code.to_owned(), kind: kind.to_owned(), target, summary, diff }
    }
}

impl Entry {
    pub fn can_be_taken_back(&self) -> bool {
        self.undo.is_some()
    }

    pub(super) fn has_lines_in(&self, files: &FileView) -> bool {
        let Some(Undo::File(undo)) = &self.undo else { return false };
        let text = files.peek(&self.listing.target).unwrap_or_default();
        undo.hunks.iter().flatten().any(|(_, new)| text.contains(new.trim()))
    }
}

impl Ledger {
    pub fn load(files: &FileView) -> Result<Ledger, Fault> {
        let saved =
            state::read(files, PATH, "Restore it, or move it away; earlier changes then stay for good")?;
        Ok(saved.unwrap_or_else(|| legacy::recognise(files)))
    }

    /// The owners of changes to files that no longer hold what joinagent last wrote.
    pub fn overwritten(&self, files: &FileView) -> Vec<String> {
        let is_intact = |path: &str| {
            let last =
                self.entries.iter().rfind(|it| it.listing.target == path).and_then(|it| it.undo.as_ref());
            let Some(Undo::File(undo)) = last else { return true };
            files.read_bytes(path).map_or(true, |content| undo.is_ours(content.as_deref()))
        };
        self.entries.iter().filter(|it| !is_intact(&it.listing.target)).map(|it| it.owner.clone()).collect()
    }

    /// The host's name as it would be had joinagent not set it.
    pub fn original_host_name(&self, files: &FileView) -> String {
        let current = kernel::host_name(files);
        let original = self.entries.iter().find_map(|entry| match &entry.undo {
            Some(Undo::Kernel { path, old, new }) if path == kernel::HOST_NAME && *new == current => {
                Some(old.clone())
            }
            _ => None,
        });
        original.unwrap_or(current)
    }
}
