//! The one snapshot behind every view, and the ways of telling it.

mod screen;
mod snapshot;
mod story;

pub use screen::{Palette, fault_block, screen};
pub use snapshot::{
    Draft, PodNetwork, PodNetworkResult, Repair, Snapshot, StageOutcome, StageRecord, State, ascii_json,
    safe_fault,
};
pub use story::{Line, Severity, Story};
