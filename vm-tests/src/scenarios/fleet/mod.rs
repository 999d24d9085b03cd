//! The operator's side: `joinagent-control` against real clones.

use super::Scenario;

pub const ALL: &[Scenario] = &[];
