//! What one process leaves for the next within a boot.

use crate::host::{FileView, Files};
use crate::status::Repair;

/// Present once a joined node has come up in this boot. Until then the guard repairs.
pub const BOOT_IS_OVER: &str = "/run/joinagent/boot-is-over";
/// Names the unit that may not start. systemd tests for this file at each start.
pub const HELD_UNIT: &str = "/run/joinagent/node-is-held";
/// The early unit's repairs, for the daemon's status.
pub const EARLY_REPAIRS: &str = "/run/joinagent/early-repairs.json";
/// When the deadline began, so that a restart of the agent does not put it off.
pub const DEADLINE_START: &str = "/run/joinagent/deadline-start";
pub const RESTARTED_FOR_CNI: &str = "/run/joinagent/restarted-for-cni";

/// Each is given out once.
pub fn take_early_repairs(files: &Files) -> Vec<Repair> {
    let Some(text) = files.peek(EARLY_REPAIRS) else { return Vec::new() };
    let _ = files.remove(EARLY_REPAIRS);
    serde_json::from_str(&text).unwrap_or_default()
}

/// Present, and as new as the edit, while `unit` has not read a file that was changed for it.
pub fn restart(unit: &str) -> String {
    format!("/run/joinagent/restart/{unit}")
}

pub fn awaits_restart(files: &FileView, unit: &str) -> bool {
    files.exists(&restart(unit))
}
