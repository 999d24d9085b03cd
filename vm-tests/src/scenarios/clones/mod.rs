//! Templates and their clones: sealing, and whose the files on a disk are.

use super::Scenario;

pub const ALL: &[Scenario] = &[];
