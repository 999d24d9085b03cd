//! All that differs between kubeadm, k3s and RKE2, behind one trait.

mod kubeadm;
pub(crate) mod rancher;
mod select;

use std::time::Duration;

use async_trait::async_trait;
use ipnet::IpNet;
use serde_json::Value;

pub use kubeadm::{environment_files, split_token};
pub use rancher::token::with_token_remedy;
pub use rancher::{PASSWORD_DIR, PASSWORD_FILE, read_yaml};
pub use select::{control_plane_marker, installed, lint, node_units, of, select, sole_fit};

use crate::changes::{Applier, FileChange};
use crate::config::lint::Lint;
use crate::config::{Server, Settings};
use crate::facts::Facts;
use crate::faults::{Fault, Secret};
use crate::host::FileView;
use crate::kube::Client;
use crate::lifecycle::Outcome;

/// What a distribution brings or does by itself.
#[derive(Clone, Copy)]
pub struct Features {
    /// The program that is or holds the kubelet.
    pub kubelet: &'static str,
    /// A program that makes the join, with preflight checks of its own.
    pub join_tool: Option<&'static str>,
    pub config_dir: &'static str,
    /// It runs a containerd of its own, which takes only registries and a proxy.
    pub embeds_runtime: bool,
    pub embeds_pod_network: bool,
    /// How long a Node may wait for its pod network before that is a fault.
    pub pod_network_grace: Duration,
    /// It loads modules and sets sysctls.
    pub prepares_kernel: bool,
    /// It picks the pods' resolver file, and makes up one with 8.8.8.8 if none suits.
    pub picks_resolver: bool,
    pub has_node_password: bool,
    /// The name that the server's certificate is verified for, if not the one in use.
    pub tls_name: Option<&'static str>,
}

/// Where a distribution keeps things on this machine.
#[derive(Clone, Debug)]
pub struct Layout {
    /// The unit that runs the kubelet.
    pub unit: String,
    pub kubeconfig: String,
    /// Everything that a join leaves, and that ties the machine to a cluster and a name.
    pub join_files: Vec<String>,
    /// Those of them that are in the way of another join.
    pub obstacles: Vec<String>,
    /// What else would make a clone join as this node.
    pub node_files: Vec<String>,
    /// Where images and containers go.
    pub data_dir: String,
    pub ports: Vec<u16>,
    /// The logs of programs that the unit starts, each with what its journal says when one has died.
    pub logs: Vec<(String, &'static str)>,
}

/// What a probe learnt from a server that can be joined.
#[derive(Clone, Default)]
pub struct ServerFacts {
    pub version: Option<String>,
    /// The KubeletConfiguration that the cluster hands to its nodes; `None` if it could not be read.
    pub kubelet: Option<Value>,
    /// Pod and service ranges.
    pub ranges: Vec<IpNet>,
    pub advertised: Vec<Server>,
    /// The kernel module behind the built-in pod network.
    pub tunnel_module: Option<&'static str>,
    /// May read any Node by name.
    pub node_reader: Option<Client>,
    pub warnings: Vec<Fault>,
    /// Why the token did not serve, if a member was answered without it.
    pub token_fault: Option<Fault>,
}

#[async_trait(?Send)]
pub trait Distro {
    fn features(&self) -> Features;

    fn layout(&self, files: &FileView, settings: &Settings) -> Layout;

    /// The distribution's own settings, as an unvalidated joinagent configuration.
    fn own_settings(&self, files: &FileView) -> Value;

    /// The keys of the distribution's own configuration, with `extra_config` on top.
    fn agent_config(&self, files: &FileView, settings: &Settings) -> Result<Value, Fault>;

    /// The KubeletConfiguration that the distribution supplies, before this node's settings, if known.
    async fn kubelet_defaults(&self, facts: &Facts) -> Option<Value>;

    /// The kubelet's own drop-ins, which beat every other setting.
    fn kubelet_drop_ins(&self, _facts: &Facts) -> Value {
        Value::Null
    }

    /// Whether its built-in pod network has started; `None` where an add-on brings the network.
    fn has_started_pod_network(&self, _facts: &Facts) -> Option<bool> {
        None
    }

    /// Checks the way to the server, its CA and the token. It changes nothing in the cluster.
    async fn probe(&self, facts: &Facts) -> Result<ServerFacts, Fault>;

    /// The API server, where the kubelet reaches it through a local proxy.
    fn api_behind_proxy(&self, _endpoint: &Server) -> Option<Server> {
        None
    }

    /// Where the token has to stay after the join.
    fn token_file(&self) -> Option<String> {
        None
    }

    /// Whether the server takes a token for `token_file`.
    async fn try_token(&self, _facts: &Facts, _token: &Secret) -> Result<(), Fault> {
        Ok(())
    }

    /// The files that give the node its settings.
    async fn config_files(&self, facts: &Facts) -> Result<Vec<FileChange>, Fault>;

    /// For a member whose kubelet reads files that the distribution made from `config_files` at the join: the settings
    /// that those have lost, and the edits that bring them up to date.
    async fn kubelet_files(&self, _facts: &Facts) -> Result<(Vec<String>, Vec<FileChange>), Fault> {
        Ok(Default::default())
    }

    /// Files, other than the unit's, that may give the kubelet flags.
    fn flag_files(&self, files: &FileView) -> Vec<String>;

    /// What in these settings would keep a node from joining, as far as that shows without a machine.
    fn lint(&self, settings: &Settings) -> Vec<Lint>;

    /// Puts the distribution's programs and unit in place, where it can and they are missing.
    async fn install(&self, facts: &Facts, applier: &Applier) -> Result<(), Outcome>;

    /// One attempt to register the node.
    async fn join(&self, facts: &Facts, applier: &Applier) -> Result<(), Outcome>;

    /// What remains once the node has registered, also after an interrupted attempt.
    async fn complete(&self, facts: &Facts, applier: &Applier) -> Result<(), Fault>;

    /// Has a registered node that has never been Ready take up its changed files.
    async fn reconfigure(&self, facts: &Facts, applier: &Applier) -> Result<(), Outcome>;

    /// Copies of the token that are spare once the Node is Ready.
    fn spare_token_files(&self) -> &'static [&'static str] {
        &[]
    }
}

#[cfg(test)]
impl ServerFacts {
    /// A cluster that leaves the kubelet its defaults.
    pub fn sample() -> ServerFacts {
        ServerFacts { kubelet: Some(serde_json::json!({})), ..ServerFacts::default() }
    }
}
