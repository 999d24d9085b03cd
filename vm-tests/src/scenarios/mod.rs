//! The scenarios. To add one, copy a file and add its line to the list in its folder.

mod expired_token;
mod failing_hook;
mod five_ways;
mod flapping_server;
mod flatcar_units;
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
mod no_network;
mod path_faults;
mod preflight;
mod private_only;
mod rejected_password;
mod rke2_healthy;
mod runtime_faults;
mod same_name;
mod template_hostname;
mod ubuntu_installer;
mod unfit_machine;
mod wakes;
mod wrong_checksum;

mod clones;
mod day_two;
mod fleet;
mod hardships;
mod membership;
mod packages;
mod pod_network;
pub(crate) mod profiles;
mod rancher;
mod reports;
mod settings;
mod sources;

use crate::setup::Profile;
use crate::{Lab, Result};

pub struct Scenario {
    pub name: &'static str,
    pub in_ci: bool,
    pub profile: Profile,
    pub run: fn(&Lab) -> Result,
}

impl Scenario {
    pub const fn new(name: &'static str, run: fn(&Lab) -> Result) -> Self {
        Self { name, in_ci: false, profile: Profile::Cloud, run }
    }

    const fn in_ci(self) -> Self {
        Self { in_ci: true, ..self }
    }

    const fn on(self, profile: Profile) -> Self {
        Self { profile, ..self }
    }
}

pub fn all() -> impl Iterator<Item = &'static Scenario> {
    [
        JOINS,
        profiles::ALL,
        pod_network::ALL,
        rancher::ALL,
        settings::ALL,
        day_two::ALL,
        packages::ALL,
        clones::ALL,
        sources::ALL,
        reports::ALL,
        fleet::ALL,
        membership::ALL,
        hardships::ALL,
    ]
    .into_iter()
    .flatten()
}

/// What `--k3s` runs: the scenarios that make sense with a real k3s.
pub const WITH_K3S: &[&str] = &[
    "k3s-healthy",
    "template-hostname",
    "flapping-server",
    "rejected-password",
    "private-only",
    "wrong-checksum",
    "same-name",
    "k3s-faults",
    "k3s-node-cloned",
    "k3s-kills",
];

const JOINS: &[Scenario] = &[
    Scenario::new("preflight-checks", preflight::every_check_is_listed).in_ci(),
    Scenario::new("preflight", preflight::it_is_skipped_only_where_it_is_covered),
    Scenario::new("healthy", healthy::run).in_ci(),
    Scenario::new("name-and-swap", name_and_swap::run),
    Scenario::new("expired-token", expired_token::run).on(Profile::Enterprise).in_ci(),
    Scenario::new("late-server", late_server::run),
    Scenario::new("kubelet-crash-loop", kubelet_crash_loop::run),
    Scenario::new("killed-mid-join", killed_mid_join::run),
    Scenario::new("template-hostname", template_hostname::run).in_ci(),
    Scenario::new("flapping-server", flapping_server::run).in_ci(),
    Scenario::new("rejected-password", rejected_password::run).in_ci(),
    Scenario::new("k3s-healthy", k3s_healthy::run),
    Scenario::new("rke2-healthy", rke2_healthy::run).in_ci(),
    Scenario::new("five-ways", five_ways::run).on(Profile::Current).in_ci(),
    Scenario::new("private-only", private_only::run),
    Scenario::new("failing-hook", failing_hook::run),
    Scenario::new("wakes", wakes::run),
    Scenario::new("guard", guard::run),
    Scenario::new("wrong-checksum", wrong_checksum::run),
    Scenario::new("same-name", same_name::run),
    Scenario::new("path-faults", path_faults::run),
    Scenario::new("host-faults", host_faults::run),
    Scenario::new("runtime-faults", runtime_faults::run),
    Scenario::new("k3s-faults", k3s_faults::run),
    Scenario::new("unfit-machine", unfit_machine::run),
    Scenario::new("ipv6-only", ipv6_only::run),
    Scenario::new("no-network", no_network::run),
    Scenario::new("ubuntu-installer", ubuntu_installer::run),
    Scenario::new("flatcar-units", flatcar_units::run),
];
