//! The ways in which a name and a configuration reach a clone.

use super::Scenario;

pub const ALL: &[Scenario] = &[];
