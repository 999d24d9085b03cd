//! Reports that leave the guest.

use super::Scenario;

pub const ALL: &[Scenario] = &[];
