//! Reports that leave the guest.

mod endpoint_down;

use super::Scenario;

pub const ALL: &[Scenario] = &[Scenario::new("endpoint-down", endpoint_down::run)];
