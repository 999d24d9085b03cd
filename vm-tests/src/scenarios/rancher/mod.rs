//! Ways of k3s and RKE2 that a healthy join does not show.

mod k3s_flannel;
mod k3s_logins;
mod k3s_old_release;
mod k3s_vpn;
mod rke2_troubles;

use super::Scenario;
use crate::setup::Profile;

pub const ALL: &[Scenario] = &[
    Scenario::new("k3s-flannel", k3s_flannel::run),
    Scenario::new("k3s-logins", k3s_logins::run),
    Scenario::new("k3s-old-release", k3s_old_release::run).on(Profile::Netinst).in_ci(),
    Scenario::new("k3s-vpn", k3s_vpn::run),
    Scenario::new("rke2-troubles", rke2_troubles::run),
];
