//! The scenarios. To add one, copy a file and add its line to the list in its folder.

mod expired_token;
mod failing_hook;
mod five_ways;
mod flapping_server;
mod guard;
mod healthy;
mod host_faults;
mod ipv6_only;
mod k3s_faults;
mod k3s_healthy;
mod killed_mid_join;
mod kubelet_crash_loop;
mod late_server;
pub(crate) mod name_and_swap;
mod path_faults;
mod private_only;
mod rejected_password;
mod rke2_healthy;
mod runtime_faults;
mod same_name;
mod template_hostname;
mod unfit_machine;
mod wakes;
mod wrong_checksum;

mod clones;
mod fleet;
mod hardships;
mod packages;
mod reports;
mod settings;
mod sources;

use crate::{Lab, Result};

pub struct Scenario {
    pub name: &'static str,
    pub in_ci: bool,
    pub run: fn(&Lab) -> Result,
}

pub fn all() -> impl Iterator<Item = &'static Scenario> {
    [JOINS, settings::ALL, packages::ALL, clones::ALL, sources::ALL, reports::ALL, fleet::ALL, hardships::ALL]
        .into_iter()
        .flatten()
}

const JOINS: &[Scenario] = &[
    Scenario { name: "healthy", in_ci: true, run: healthy::run },
    Scenario { name: "name-and-swap", in_ci: false, run: name_and_swap::run },
    Scenario { name: "expired-token", in_ci: false, run: expired_token::run },
    Scenario { name: "late-server", in_ci: false, run: late_server::run },
    Scenario { name: "kubelet-crash-loop", in_ci: false, run: kubelet_crash_loop::run },
    Scenario { name: "killed-mid-join", in_ci: false, run: killed_mid_join::run },
    Scenario { name: "template-hostname", in_ci: true, run: template_hostname::run },
    Scenario { name: "flapping-server", in_ci: true, run: flapping_server::run },
    Scenario { name: "rejected-password", in_ci: true, run: rejected_password::run },
    Scenario { name: "k3s-healthy", in_ci: true, run: k3s_healthy::run },
    Scenario { name: "rke2-healthy", in_ci: true, run: rke2_healthy::run },
    Scenario { name: "five-ways", in_ci: true, run: five_ways::run },
    Scenario { name: "private-only", in_ci: true, run: private_only::run },
    Scenario { name: "failing-hook", in_ci: false, run: failing_hook::run },
    Scenario { name: "wakes", in_ci: false, run: wakes::run },
    Scenario { name: "guard", in_ci: false, run: guard::run },
    Scenario { name: "wrong-checksum", in_ci: false, run: wrong_checksum::run },
    Scenario { name: "same-name", in_ci: false, run: same_name::run },
    Scenario { name: "path-faults", in_ci: false, run: path_faults::run },
    Scenario { name: "host-faults", in_ci: false, run: host_faults::run },
    Scenario { name: "runtime-faults", in_ci: false, run: runtime_faults::run },
    Scenario { name: "k3s-faults", in_ci: false, run: k3s_faults::run },
    Scenario { name: "unfit-machine", in_ci: false, run: unfit_machine::run },
    Scenario { name: "ipv6-only", in_ci: false, run: ipv6_only::run },
];
