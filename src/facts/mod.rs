//! What one pass observes of the machine and the cluster. Each fact is asked for once, on demand, and
//! nothing here can change the machine.

pub mod credentials;
mod diagnose;
mod head_start;
pub mod health;
mod kubelet_flags;
mod node_metadata;
pub mod pod_network;
mod programs;
mod proxy;
mod secrets;
#[cfg(test)]
mod testing;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};
use tokio::sync::OnceCell;

pub use diagnose::{connection_fault, from_lines, is_retried, unit_trouble, unreachable_advertised};
pub use head_start::HeadStart;
pub use kubelet_flags::{try_extra_flags, with_flag_remedy};
pub use programs::parse_version;

use crate::changes::Ledger;
use crate::config::{self, Distribution, Server, Settings};
use crate::distro::{self, Distro, Features, Layout, ServerFacts};
use crate::faults::{Code, Fault, Secret, fault};
use crate::host::dns::Dns;
use crate::host::mounts::Space;
use crate::host::network::View;
use crate::host::systemd::Unit;
use crate::host::{FileView, Host, HostError};
use crate::kube::{Client, Credentials, KubeError, Node, Trust};
use crate::lifecycle::Lifecycle;
use crate::lifecycle::node_metadata::NodeMetadata;

/// Settings that repairs chose, a file for each. The user's own win.
pub const OVERRIDES: &str = "/var/lib/joinagent/overrides";

/// What passes share, until the configuration changes or a person asks for a retry.
#[derive(Default)]
pub struct Cache {
    /// A download that failed its checksum: the expected digest, when, and the fault.
    pub bad_download: RefCell<Option<(String, Duration, Fault)>>,
    /// By check, when registries were last asked, and what was wrong.
    pub pulls: RefCell<BTreeMap<&'static str, (Duration, Vec<Fault>)>>,
    /// When the test of the pod network last found nothing wrong.
    pub pod_network_passed: Cell<Option<Duration>>,
    /// Turning checksum offload off has not helped.
    pub is_offload_cleared: Cell<bool>,
    /// When the run of the kubelet's unit began that was last seen to work.
    proven_start: Cell<Option<SystemTime>>,
    head_start: Option<HeadStart>,
    /// Programs' output by question, each with all that it depends on.
    answers: RefCell<BTreeMap<String, Cached>>,
    /// By the program's fingerprint.
    noted_versions: BTreeMap<String, String>,
}

type Cached = (String, Rc<OnceCell<String>>);

impl Cache {
    /// Programs with these fingerprints are not asked for their versions.
    pub fn new(head_start: Option<HeadStart>, noted_versions: BTreeMap<String, String>) -> Rc<Cache> {
        Rc::new(Cache { head_start, noted_versions, ..Cache::default() })
    }
}

pub struct Facts {
    host: Host,
    pub files: FileView,
    pub dns: Dns,
    pub settings: Settings,
    pub distribution: Distribution,
    pub distro: &'static dyn Distro,
    pub features: Features,
    pub layout: Layout,
    pub lifecycle: Lifecycle,
    /// The name that the host carries; empty until it is settled.
    pub host_name: String,
    /// The same, or with a suffix.
    pub node_name: String,
    /// The node password of k3s and RKE2.
    pub password: Option<Secret>,
    pub cache: Rc<Cache>,
    /// Tells the status what is going on.
    pub announce: Rc<dyn Fn(String)>,
    /// A failure of the pod network that has only just begun is not named yet.
    pub is_pod_failure_new: Cell<bool>,
    /// The labels and taints of the files as they are now, in force or not.
    pub wanted_metadata: NodeMetadata,
    /// Those that the Node has been seen to take up; `None` if joinagent has given it none.
    pub confirmed_metadata: Option<NodeMetadata>,
    overwritten: std::cell::OnceCell<Vec<String>>,
    ready_node: OnceCell<Option<(Node, Client)>>,
    pod_test: tokio::sync::Mutex<Option<pod_network::PodTestResult>>,
    token: OnceCell<Result<Secret, Fault>>,
    server: OnceCell<Result<ServerFacts, Fault>>,
}

impl Facts {
    pub fn new(host: &Host, mut settings: Settings, distribution: Distribution) -> Facts {
        settings.cluster.fill_in_port(Some(distribution));
        let distro = distro::of(distribution);
        Facts {
            layout: distro.layout(&host.files, &settings),
            wanted_metadata: NodeMetadata::of(&settings),
            host: host.clone(),
            files: (*host.files).clone(),
            dns: host.dns.clone(),
            settings,
            distribution,
            distro,
            features: distro.features(),
            lifecycle: Lifecycle::Unconfigured,
            host_name: String::new(),
            node_name: String::new(),
            password: None,
            cache: Rc::default(),
            announce: Rc::new(drop),
            is_pod_failure_new: false.into(),
            confirmed_metadata: None,
            overwritten: Default::default(),
            ready_node: OnceCell::new(),
            pod_test: None.into(),
            token: OnceCell::new(),
            server: OnceCell::new(),
        }
    }

    pub async fn unit(&self, name: &str) -> Result<Unit, HostError> {
        self.host.systemd.unit(name).await
    }

    /// The unit, once it has no job or after `limit`.
    pub async fn settled(&self, name: &str, limit: Duration) -> Result<Unit, HostError> {
        self.host.systemd.settled(name, limit).await
    }

    /// The variables that every service gets.
    pub async fn environment(&self) -> Result<Vec<String>, HostError> {
        self.host.systemd.environment().await
    }

    pub async fn network(&self) -> Result<View, HostError> {
        self.host.network.view().await
    }

    pub fn space(&self, dir: &str) -> Option<Space> {
        (self.host.space)(&self.files, dir)
    }

    /// Whether something else has edited or removed a file that this check wrote on a member.
    pub fn is_overwritten(&self, check: &str) -> bool {
        let owners = || Ledger::load(&self.files).map(|it| it.overwritten(&self.files)).unwrap_or_default();
        self.lifecycle.is_guarded()
            && !self.lifecycle.is_adopted()
            && self.overwritten.get_or_init(owners).iter().any(|it| it == check)
    }

    /// What repairs chose: `kubelet` fields, `agent` keys, and `drops_reserved_labels`.
    pub fn overrides(&self) -> Value {
        let read = |path: &String| serde_json::from_str(&self.files.peek(path)?).ok();
        self.files.list(OVERRIDES).iter().filter_map(read).fold(json!({}), |all, one| layered(&all, &one))
    }

    pub fn endpoint(&self) -> Result<&Server, Fault> {
        let server = self.settings.cluster.server.as_ref();
        server.ok_or_else(|| Fault::new(Code::ConfigInvalid, "no server is configured"))
    }

    pub fn connect(
        &self,
        server: &Server,
        trust: &Trust,
        credentials: Credentials,
    ) -> Result<Client, KubeError> {
        Client::new(&server.to_string(), trust, credentials, self.dns.clone())
    }

    pub async fn server(&self) -> Result<&ServerFacts, Fault> {
        self.server.get_or_init(|| self.distro.probe(self)).await.as_ref().map_err(Fault::clone)
    }

    /// The server's facts, if some step of this pass has already asked for them.
    pub fn known_server(&self) -> Option<&ServerFacts> {
        self.server.get()?.as_ref().ok()
    }

    /// This node's KubeletConfiguration fields.
    pub fn own_kubelet_config(&self) -> Value {
        layered(&self.overrides()["kubelet"], &Value::Object(self.settings.node.kubelet.clone()))
    }

    /// A field of the kubelet's configuration: null if nothing sets it, and `None` while that is not known.
    pub async fn kubelet_setting(&self, key: &str) -> Option<Value> {
        match layered(&self.own_kubelet_config(), &self.distro.kubelet_drop_ins(self))[key].take() {
            Value::Null => Some(self.distro.kubelet_defaults(self).await?[key].clone()),
            own => Some(own),
        }
    }

    /// The keys of k3s's or RKE2's configuration, or of kubeadm's JoinConfiguration.
    pub fn agent_config(&self) -> Value {
        let configured = self.distro.agent_config(&self.files, &self.settings).unwrap_or_default();
        layered(&self.overrides()["agent"], &configured)
    }

    pub fn agent_setting(&self, key: &str) -> Value {
        self.agent_config()[key].take()
    }

    pub fn agent_switch(&self, key: &str) -> bool {
        matches!(self.agent_setting(key), value if value == true || value == "true")
    }

    /// `KEY=VALUE` for each label.
    pub fn labels(&self) -> Vec<String> {
        let drops_reserved = self.lifecycle.is_member() || self.overrides()["drops_reserved_labels"] == true;
        let kept = self.settings.node.labels.iter().filter(|(key, _)| !(key.is_reserved() && drops_reserved));
        kept.map(|(key, value)| format!("{key}={value}")).collect()
    }

    /// The addresses that `node.ip` picks, each with its interface.
    pub async fn node_addresses(&self) -> Result<Vec<(String, IpAddr)>, Fault> {
        if self.settings.node.ip.is_empty() {
            return Ok(Vec::new());
        }
        let view = self.network().await?;
        let pick = |choice: &config::AddressChoice| {
            let missing = || fault!(Code::InterfaceMissing, "no interface has an address in {choice}");
            view.address_in(choice.0).map(|(link, address)| (link.name.clone(), address)).ok_or_else(missing)
        };
        self.settings.node.ip.iter().map(pick).collect()
    }

    /// Kubelet flags that no KubeletConfiguration field replaces in every version.
    pub fn cloud_flags(&self) -> Result<Vec<(&'static str, String)>, Fault> {
        let node = &self.settings.node;
        let unknown = || {
            Fault::new(
                Code::ConfigInvalid,
                "node.provider_id is auto, but this is not Hetzner, vSphere or Proxmox",
            )
        };
        let id = match node.provider_id.as_ref().map(|id| id.0.as_str()) {
            Some("auto") => Some(crate::platform::provider_id(&self.files).ok_or_else(unknown)?),
            id => id.map(str::to_owned),
        };
        let flags = [("cloud-provider", node.cloud_provider.map(|it| it.to_string())), ("provider-id", id)];
        Ok(flags.into_iter().filter_map(|(name, value)| Some((name, value?))).collect())
    }
}

fn layered(base: &Value, over: &Value) -> Value {
    let mut merged = json!({});
    for layer in [base, over].into_iter().filter(|layer| layer.is_object()) {
        config::overlay(&mut merged, layer);
    }
    merged
}
