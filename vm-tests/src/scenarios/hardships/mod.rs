//! Interruptions, a hostile machine, and the search for leaked secrets.

mod adversity;
mod cuts;
mod secrets;

use super::Scenario;

pub const ALL: &[Scenario] = &[
    Scenario::new("kubeadm-kills", cuts::kill_under_kubeadm),
    Scenario::new("k3s-kills", cuts::kill_under_k3s),
    Scenario::new("kubeadm-power-cuts", cuts::cut_power_under_kubeadm),
    Scenario::new("k3s-power-cuts", cuts::cut_power_under_k3s),
    Scenario::new("adversity", adversity::run),
    Scenario::new("secrets", secrets::run),
];
