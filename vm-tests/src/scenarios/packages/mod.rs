//! The packages, and `setup`.

use super::Scenario;

pub const ALL: &[Scenario] = &[];
