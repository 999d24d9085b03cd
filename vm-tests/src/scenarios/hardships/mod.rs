//! Interruptions, a hostile machine, and the search for leaked secrets.

mod adversity;
mod cuts;
mod secrets;

use super::Scenario;

pub const ALL: &[Scenario] = &[
    Scenario { name: "kubeadm-kills", in_ci: false, run: cuts::kill_under_kubeadm },
    Scenario { name: "k3s-kills", in_ci: false, run: cuts::kill_under_k3s },
    Scenario { name: "kubeadm-power-cuts", in_ci: false, run: cuts::cut_power_under_kubeadm },
    Scenario { name: "k3s-power-cuts", in_ci: false, run: cuts::cut_power_under_k3s },
    Scenario { name: "adversity", in_ci: false, run: adversity::run },
    Scenario { name: "secrets", in_ci: false, run: secrets::run },
];
