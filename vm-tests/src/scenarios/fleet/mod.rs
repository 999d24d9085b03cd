//! The operator's side: `joinagent-control` against real clones.

mod call;

mod libvirt;
mod recreated;
mod rights;
mod watched;

use super::Scenario;

pub const ALL: &[Scenario] = &[
    Scenario::new("watch-no-network", watched::run),
    Scenario::new("watch-libvirt", libvirt::run),
    Scenario::new("lookup-and-release", recreated::run),
    Scenario::new("release-rights", rights::run).in_ci(),
];
