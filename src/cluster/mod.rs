//! What differs between distributions, behind the `Cluster` trait.

pub mod credentials;
mod diagnose;
mod job;
mod kubeadm;
pub(crate) mod rancher;
mod select;

use async_trait::async_trait;
use ipnet::IpNet;
use serde_json::Value;

pub use diagnose::{connection_fault, unit_trouble};
pub use job::{Job, Memory, Phase, parse_version};
pub use kubeadm::split_token;
pub use rancher::{PASSWORD_DIR, PASSWORD_FILE, read_yaml};
pub use select::{control_plane_marker, installed, of, select};

use crate::bootstrap::Outcome;
use crate::config::{Server, Settings};
use crate::faults::Fault;
use crate::host::Files;
use crate::kube::Client;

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
}

/// What a probe learnt from a server that can be joined.
#[derive(Clone, Default)]
pub struct ServerFacts {
    pub version: Option<String>,
    /// The KubeletConfiguration that the cluster hands to its nodes.
    pub kubelet: Value,
    /// Pod and service ranges.
    pub ranges: Vec<IpNet>,
    pub advertised: Vec<Server>,
    /// The kernel module behind the built-in pod network.
    pub tunnel_module: Option<&'static str>,
    /// May read any Node by name.
    pub node_reader: Option<Client>,
    pub warnings: Vec<Fault>,
}

#[async_trait(?Send)]
pub trait Cluster {
    fn layout(&self, files: &Files, settings: &Settings) -> Layout;

    /// The distribution's own settings, as an unvalidated joinagent configuration.
    fn own_settings(&self, files: &Files) -> Value;

    /// The keys of the distribution's own configuration, with `extra_config` on top.
    fn agent_config(&self, files: &Files, settings: &Settings) -> Result<Value, Fault>;

    /// The KubeletConfiguration that the distribution supplies, before this node's settings.
    async fn kubelet_defaults(&self, job: &Job) -> Option<Value>;

    /// Checks the way to the server, its CA and the token. It changes nothing in the cluster.
    async fn probe(&self, job: &Job) -> Result<ServerFacts, Fault>;

    /// Puts the distribution's programs and unit in place, where it can and they are missing.
    async fn install(&self, job: &Job) -> Result<(), Outcome>;

    /// One attempt to register the node.
    async fn join(&self, job: &Job) -> Result<(), Outcome>;

    /// What remains once the node has registered, also after an interrupted attempt.
    async fn complete(&self, job: &Job) -> Result<(), Fault>;

    /// Removes copies of the token that are no longer needed, and renews the one that is.
    async fn settle_token(&self, job: &Job, was_edited: bool) -> Result<(), Fault>;
}
