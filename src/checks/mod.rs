//! The checks and their repairs, which serve the join, the guard and `doctor` alike.

mod host;
mod hostname;
mod kubelet_settings;
pub mod machine_id;
mod membership;
mod network;
mod node_password;
mod programs;
mod runner;
mod runtime;
mod server;
#[cfg(test)]
mod testing;

pub use hostname::{CLOUD_INIT_DROP_IN, static_host_name};

pub use runner::{Check, Finding, Mode, Observation, Report, Trouble, run};
pub use runtime::ask_ahead;
pub use runtime::registries::renew_logins;

use crate::faults::Stage;

/// When the daemon runs a check. `doctor` runs them all.
#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    BeforeJoin,
    /// It is slow and only ever warns, so the join starts without waiting for it.
    BesideJoin,
    /// The guard goes on with it.
    Always,
    /// The daemon's stages do this their own way.
    Never,
}

pub struct Entry {
    pub name: &'static str,
    pub stage: Stage,
    pub scope: Scope,
    check: &'static dyn Check,
}

macro_rules! entries {
    ($($name:literal, $stage:ident, $scope:ident, $check:expr;)*) => {
        &[$(Entry { name: $name, stage: Stage::$stage, scope: Scope::$scope, check: &$check }),*]
    };
}

/// In the order in which they run: a cause comes before what it would also break.
pub const ALL: &[Entry] = entries! {
    "addresses", Network, BeforeJoin, network::addresses::Addresses;
    "route", Network, Always, network::route::DefaultRoute;
    "resolvers", Network, Always, network::resolvers::Resolvers;
    "join files", Identity, Never, membership::JoinFiles;
    "host name", Identity, Always, hostname::HostName;
    "machine-id", Identity, Always, machine_id::MachineId;
    "node password", Identity, Always, node_password::NodePassword;
    "container", Host, BeforeJoin, host::container::Container;
    "first boot", Host, BeforeJoin, host::first_boot::FirstBoot;
    "disk", Host, BeforeJoin, host::disk::Disk;
    "cgroups", Host, BeforeJoin, host::cgroups::Cgroups;
    "cpu", Host, Always, host::cpu::Cpu;
    "execution", Host, BeforeJoin, host::execution::Execution;
    "ports", Host, BeforeJoin, host::ports::Ports;
    "nm-cloud-setup", Host, BeforeJoin, host::cloud_setup::CloudSetup;
    "swap", Host, Always, host::swap::Swap;
    "modules", Host, BeforeJoin, host::modules::Modules;
    "sysctls", Host, BeforeJoin, host::sysctls::Sysctls;
    "path MTU", Server, BeforeJoin, network::path_mtu::PathMtu;
    "server", Server, BeforeJoin, server::Reachable;
    "programs", Install, BeforeJoin, programs::Programs;
    "containerd settings", Runtime, BeforeJoin, runtime::containerd::Containerd;
    "snapshotter", Runtime, BeforeJoin, runtime::snapshotter::Snapshotter;
    "registries", Runtime, BeforeJoin, runtime::registries::Registries;
    "proxy", Runtime, BeforeJoin, runtime::proxy::Proxy;
    "runtime", Runtime, BeforeJoin, runtime::service::Service;
    "pod resolver", Runtime, BeforeJoin, runtime::pod_resolver::PodResolver;
    "sandbox image", Runtime, BesideJoin, runtime::sandbox_image::SandboxImage;
    "kubelet settings", Join, BeforeJoin, kubelet_settings::KubeletSettings;
    "node name", Join, Never, membership::NameIsFree;
    "pod network", Ready, Always, runtime::pod_network::PodNetwork;
    "node", Ready, Never, membership::NodeIsReady;
};
