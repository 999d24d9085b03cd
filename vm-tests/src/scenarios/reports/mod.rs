//! Reports that leave the guest.

mod endpoint_down;

use super::Scenario;

pub const ALL: &[Scenario] = &[Scenario { name: "endpoint-down", in_ci: false, run: endpoint_down::run }];
