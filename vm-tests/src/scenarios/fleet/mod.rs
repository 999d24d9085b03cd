//! The operator's side: `joinagent-control` against real clones.

mod call;
mod deployed;
mod libvirt;
mod recreated;
mod rights;
mod watched;

use super::Scenario;

pub const ALL: &[Scenario] = &[
    Scenario { name: "watch-no-network", in_ci: false, run: watched::run },
    Scenario { name: "watch-libvirt", in_ci: false, run: libvirt::run },
    Scenario { name: "lookup-and-release", in_ci: false, run: recreated::run },
    Scenario { name: "release-rights", in_ci: true, run: rights::run },
];
