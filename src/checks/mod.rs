//! The checks, which serve the join, the guard, `doctor` and the dry run alike. Each turns settings and facts
//! into findings, with the changes that cure them.

#[cfg(test)]
mod convergence_tests;
mod finding;
mod host;
mod hostname;
mod kubelet_settings;
mod machine_id;
mod membership;
mod network;
mod node_files;
mod node_password;
mod programs;
mod runner;
mod runtime;
mod server;
#[cfg(test)]
pub mod testing;

pub use finding::{Check, Finding, Observation, Trouble};
pub use hostname::{CLOUD_INIT_DROP_IN, static_host_name};
pub use runner::{Report, Runner};
pub use runtime::containerd_settings::ask_ahead;

use crate::faults::Stage;
use crate::lifecycle::Scope;

pub struct Entry {
    /// The ledger knows a check's changes by it, so it never changes.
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
    "addresses", Network, Setup, network::addresses::Addresses;
    "route", Network, Live, network::route::DefaultRoute;
    "resolvers", Network, Live, network::resolvers::Resolvers;
    "join files", Identity, Diagnosis, membership::JoinFiles;
    "host name", Identity, Guarded, hostname::HostName;
    "machine-id", Identity, Guarded, machine_id::MachineId;
    "node password", Identity, Guarded, node_password::NodePassword;
    "container", Host, Setup, host::container::Container;
    "first boot", Host, Setup, host::first_boot::FirstBoot;
    "disk", Host, Host, host::disk::Disk;
    "cgroups", Host, Setup, host::cgroups::Cgroups;
    "cpu", Host, Guarded, host::cpu::Cpu;
    "execution", Host, Setup, host::execution::Execution;
    "ports", Host, Setup, host::ports::Ports;
    "nm-cloud-setup", Host, Setup, host::cloud_setup::CloudSetup;
    "swap", Host, Guarded, host::swap::Swap;
    "modules", Host, Host, host::modules::Modules;
    "sysctls", Host, Host, host::sysctls::Sysctls::Routing;
    "kubelet sysctls", Host, Host, host::sysctls::Sysctls::Protected;
    "path MTU", Server, Setup, network::path_mtu::PathMtu;
    "server", Server, Setup, server::Reachable;
    "programs", Install, Setup, programs::Programs;
    "containerd settings", Runtime, Setup, runtime::containerd_settings::Containerd;
    "snapshotter", Runtime, Setup, runtime::snapshotter::Snapshotter;
    "registry directory", Runtime, Setup, runtime::registries::Directory;
    "registries", Runtime, Credentials, runtime::registries::Registries;
    "proxy", Runtime, Setup, runtime::proxy::Proxy;
    "runtime", Runtime, Setup, runtime::service::Service;
    "pod resolver", Runtime, Setup, runtime::pod_resolver::PodResolver;
    "sandbox image", Runtime, Advisory, runtime::sandbox_image::SandboxImage;
    "kubelet settings", Join, Setup, kubelet_settings::KubeletSettings;
    "kubelet flags", Join, Diagnosis, kubelet_settings::KubeletFlags;
    "node configuration", Join, Join, node_files::NodeConfiguration;
    "token", Join, Credentials, node_files::Token;
    "node name", Join, Diagnosis, membership::NameIsFree;
    "pod network", Ready, Recovery, runtime::pod_network::PodNetwork;
    "node", Ready, Diagnosis, membership::NodeIsReady;
};
