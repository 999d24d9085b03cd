//! The file that `joinagent status` reads, and that the host reads through the guest agent.

use super::Update;
use crate::host::{Files, HostError, PUBLIC};
use crate::status::Snapshot;

pub const PATH: &str = "/run/joinagent/status.json";

pub(super) fn publish(update: &Update<'_>) -> Result<(), HostError> {
    // An old status must not pass for the current one.
    update
        .files
        .write(PATH, update.snapshot.to_json(), PUBLIC)
        .map(drop)
        .inspect_err(|_| drop(update.files.remove(PATH)))
}

pub fn read(files: &Files) -> Option<Snapshot> {
    serde_json::from_str(&files.peek(PATH)?).ok()
}
