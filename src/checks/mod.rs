//! The checks, which serve the join, the guard, `doctor` and the dry run alike. Each turns settings and facts
//! into findings, with the changes that cure them.

#[cfg(test)]
mod convergence_tests;
mod drift;
mod finding;
mod host;
mod hostname;
mod kubelet_settings;
mod machine_id;
mod membership;
mod network;
mod node_files;
mod node_password;
pub mod pod_traffic;
mod programs;
mod runner;
mod runtime;
mod server;
#[cfg(test)]
pub mod testing;

pub use hostname::{CLOUD_INIT_DROP_IN, static_host_name};
pub use network::addresses::no_address;
pub use runner::{Report, Runner};
pub use runtime::containerd_settings::ask_ahead;

use futures_util::future::LocalBoxFuture;

use crate::faults::Stage;
use crate::lifecycle::Scope;
use prelude::*;

/// The words in which every check is written.
mod prelude {
    pub use serde_json::{Value, json};

    pub use super::finding::{Finding, Observation, Trouble, UNKNOWN_KUBELET, outdated};
    pub use crate::changes::{Change, FileChange, Reader};
    pub use crate::facts::Facts;
    pub(crate) use crate::faults::{Code, Fault, fault};
    pub use crate::host::{FileView, HostError, PRIVATE, PUBLIC};
}

pub struct Entry {
    /// The ledger knows a check's changes by it, so it never changes.
    pub name: &'static str,
    pub stage: Stage,
    pub scope: Scope,
    observe: fn(&Facts) -> LocalBoxFuture<'_, Observation>,
    /// What its changes depend on; `None` while that is not known. When it differs, they are taken back.
    inputs: fn(&Facts) -> LocalBoxFuture<'_, Option<Value>>,
}

macro_rules! entries {
    ($($name:literal, $stage:ident, $scope:ident, $observe:path $(, $inputs:path)?;)*) => {
        &[$(Entry {
            name: $name,
            stage: Stage::$stage,
            scope: Scope::$scope,
            observe: |facts| Box::pin($observe(facts)),
            inputs: entries!(@inputs $($inputs)?),
        }),*]
    };
    (@inputs) => { |_| Box::pin(async { Some(Value::Null) }) };
    (@inputs $inputs:path) => { |facts| Box::pin($inputs(facts)) };
}

/// In the order in which they run: a cause comes before what it would also break.
pub const ALL: &[Entry] = entries! {
    "addresses", Network, Setup, network::addresses::observe;
    "route", Network, Live, network::route::observe, network::route::inputs;
    "vpn", Network, Setup, network::vpn::observe;
    "resolvers", Network, Live, network::resolvers::observe, network::resolvers::inputs;
    "join files", Identity, Diagnosis, membership::join_files;
    "host name", Identity, Guarded, hostname::observe, hostname::inputs;
    "machine-id", Identity, Guarded, machine_id::observe;
    "node password", Identity, Guarded, node_password::observe;
    "container", Host, Setup, host::container::observe;
    "first boot", Host, Setup, host::first_boot::observe;
    "disk", Host, Host, host::disk::observe;
    "cgroups", Host, Setup, host::cgroups::observe;
    "cpu", Host, Guarded, host::cpu::observe;
    "execution", Host, Setup, host::execution::observe;
    "ports", Host, Setup, host::ports::observe;
    "nm-cloud-setup", Host, Setup, host::cloud_setup::observe;
    "swap", Host, Guarded, host::swap::observe, host::swap::inputs;
    "modules", Host, Host, host::modules::observe;
    "inotify", Host, Host, host::inotify::observe;
    "sysctls", Host, Host, host::sysctls::routing, host::sysctls::routing_inputs;
    "kubelet sysctls", Host, Host, host::sysctls::protected, host::sysctls::protected_inputs;
    "path MTU", Server, Setup, network::path_mtu::observe;
    "server", Server, Setup, server::observe;
    "programs", Install, Setup, programs::observe;
    "containerd settings", Runtime, Setup, runtime::containerd_settings::observe, runtime::containerd_settings::inputs;
    "snapshotter", Runtime, Setup, runtime::snapshotter::observe, runtime::snapshotter::inputs;
    "registry directory", Runtime, Settings, runtime::registries::directory, runtime::registries::directory_inputs;
    "registries", Runtime, Credentials, runtime::registries::registries, runtime::registries::registries_inputs;
    "registry logins", Runtime, Credentials, runtime::logins::observe, runtime::logins::inputs;
    "proxy", Runtime, Settings, runtime::proxy::observe, runtime::proxy::inputs;
    "runtime", Runtime, Vital, runtime::service::observe;
    "pod resolver", Runtime, Setup, runtime::pod_resolver::observe, runtime::pod_resolver::inputs;
    "sandbox image", Runtime, Advisory, runtime::pulls::sandbox_image;
    "mirrors", Runtime, Advisory, runtime::pulls::mirrors;
    "kubelet settings", Join, Setup, kubelet_settings::labels, kubelet_settings::labels_inputs;
    "kubelet fields", Join, Guarded, kubelet_settings::fields;
    "kubelet flags", Join, Diagnosis, kubelet_settings::flags;
    "agent directory", Join, Credentials, node_files::agent_directory;
    "kubelet files", Join, Drift, drift::kubelet;
    "node configuration", Join, Join, node_files::configuration, node_files::configuration_inputs;
    "token", Join, Credentials, node_files::token, node_files::token_inputs;
    "token rights", Join, Credentials, node_files::token_rights;
    "node metadata", Join, Drift, drift::node;
    "node name", Join, Diagnosis, membership::name_is_free;
    "pod network", Ready, Recovery, runtime::pod_network::observe;
    "node", Ready, Diagnosis, membership::node_is_ready;
    "pod firewall", Ready, Verify, pod_traffic::firewall, pod_traffic::firewall_inputs;
    "checksum offload", Ready, Verify, pod_traffic::offload, pod_traffic::offload_inputs;
    "pod traffic", Ready, Verify, pod_traffic::observe;
    "kubelet port", Ready, Verify, pod_traffic::kubelet::port, pod_traffic::kubelet::port_inputs;
    "serving certificate", Ready, Verify, pod_traffic::kubelet::serving_certificate;
};
