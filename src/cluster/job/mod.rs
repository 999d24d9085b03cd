//! One pass's view of the machine and its settings. What it learns from outside, it learns once.

mod head_start;
mod programs;
mod proxy;
mod secrets;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::OnceCell;

pub use programs::parse_version;

use super::{Cluster, Layout, ServerFacts};
use crate::config::{self, Distribution, Server, Settings};
use crate::faults::{Code, Fault, Secret};
use crate::host::Host;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    Before,
    /// The distribution has been started, and the node has not registered.
    Joining,
    Joined,
}

/// What passes share, until the configuration changes or a person asks for a retry.
#[derive(Default)]
pub struct Memory {
    /// KubeletConfiguration fields that repairs chose. The user's own win.
    pub kubelet: RefCell<Value>,
    /// The same for k3s and RKE2 config keys.
    pub agent_config: RefCell<Value>,
    pub drops_reserved_labels: Cell<bool>,
    /// A download that failed its checksum: the expected digest, when, and the fault.
    pub bad_download: RefCell<Option<(String, Duration, Fault)>>,
    /// When the sandbox image was last looked for, and what was wrong.
    pub sandbox_image: Cell<Option<(Duration, Option<Fault>)>>,
    /// In the early unit: programs are run for the daemon's sake.
    pub is_head_start: Cell<bool>,
    /// Programs' output by question, each with all that it depends on.
    answers: RefCell<BTreeMap<String, Remembered>>,
    /// By the program's fingerprint.
    noted_versions: BTreeMap<String, String>,
    holds: Rc<()>,
}

type Remembered = (String, Rc<OnceCell<String>>);

impl Memory {
    /// Programs with these fingerprints are not asked for their versions.
    pub fn knowing(noted_versions: BTreeMap<String, String>) -> Memory {
        Memory { noted_versions, ..Memory::default() }
    }

    /// While the result lives, an edit of the configuration does not cut the work short.
    pub fn hold_off_interruptions(&self) -> Rc<()> {
        self.holds.clone()
    }

    pub fn is_interruptible(&self) -> bool {
        Rc::strong_count(&self.holds) == 1
    }
}

pub struct Job {
    pub host: Host,
    pub settings: Settings,
    pub distribution: Distribution,
    pub cluster: &'static dyn Cluster,
    pub layout: Layout,
    pub phase: Phase,
    /// The name that the host carries; empty until it is settled.
    pub host_name: String,
    /// The same, or with a suffix.
    pub node_name: String,
    /// The node password of k3s and RKE2.
    pub password: Option<Secret>,
    pub memory: Rc<Memory>,
    /// Tells the status what is going on.
    pub announce: Rc<dyn Fn(String)>,
    token: OnceCell<Result<Secret, Fault>>,
    server: OnceCell<Result<ServerFacts, Fault>>,
}

impl Job {
    pub fn new(host: &Host, mut settings: Settings, distribution: Distribution) -> Job {
        settings.cluster.fill_in_port(Some(distribution));
        let cluster = super::of(distribution);
        Job {
            layout: cluster.layout(&host.files, &settings),
            host: host.clone(),
            settings,
            distribution,
            cluster,
            phase: Phase::Before,
            host_name: String::new(),
            node_name: String::new(),
            password: None,
            memory: Rc::default(),
            announce: Rc::new(drop),
            token: OnceCell::new(),
            server: OnceCell::new(),
        }
    }

    pub fn is_kubeadm(&self) -> bool {
        self.distribution == Distribution::Kubeadm
    }

    pub fn endpoint(&self) -> Result<&Server, Fault> {
        self.settings
            .cluster
            .server
            .as_ref()
            .ok_or_else(|| Fault::new(Code::ConfigInvalid, "no server is configured"))
    }

    pub async fn server(&self) -> Result<&ServerFacts, Fault> {
        self.server.get_or_init(|| self.cluster.probe(self)).await.as_ref().map_err(Fault::clone)
    }

    /// The server's facts, if some step of this pass has already asked for them.
    pub fn known_server(&self) -> Option<&ServerFacts> {
        self.server.get()?.as_ref().ok()
    }

    /// This node's KubeletConfiguration fields.
    pub fn own_kubelet_config(&self) -> Value {
        layered(&self.memory.kubelet.borrow(), &Value::Object(self.settings.node.kubelet.clone()))
    }

    /// The kubelet's configuration as far as it can be known, and whether that is all of it.
    pub async fn kubelet_config(&self) -> (Value, bool) {
        let defaults = self.cluster.kubelet_defaults(self).await;
        let is_whole = defaults.is_some();
        (layered(&defaults.unwrap_or_default(), &self.own_kubelet_config()), is_whole)
    }

    /// The keys of k3s's or RKE2's configuration, or of kubeadm's JoinConfiguration.
    pub fn agent_config(&self) -> Value {
        let configured = self.cluster.agent_config(&self.host.files, &self.settings).unwrap_or_default();
        layered(&self.memory.agent_config.borrow(), &configured)
    }

    pub fn agent_setting(&self, key: &str) -> Value {
        self.agent_config()[key].take()
    }

    pub fn agent_switch(&self, key: &str) -> bool {
        matches!(self.agent_setting(key), value if value == true || value == "true")
    }

    /// `KEY=VALUE` for each label.
    pub fn labels(&self) -> Vec<String> {
        let labels = self.settings.node.labels.iter();
        let kept = labels.filter(|(key, _)| !(key.is_reserved() && self.memory.drops_reserved_labels.get()));
        kept.map(|(key, value)| format!("{key}={value}")).collect()
    }

    /// The addresses that `node.ip` picks, each with its interface.
    pub async fn node_addresses(&self) -> Result<Vec<(String, IpAddr)>, Fault> {
        if self.settings.node.ip.is_empty() {
            return Ok(Vec::new());
        }
        let view = self.host.network.view().await?;
        let pick = |choice: &config::AddressChoice| {
            let missing =
                || Fault::new(Code::InterfaceMissing, format!("no interface has an address in {choice}"));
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
            Some("auto") => Some(crate::platform::provider_id(&self.host.files).ok_or_else(unknown)?),
            id => id.map(str::to_owned),
        };
        let flags = [("cloud-provider", node.cloud_provider.map(|it| it.to_string())), ("provider-id", id)];
        Ok(flags.into_iter().filter_map(|(name, value)| Some((name, value?))).collect())
    }
}

fn layered(base: &Value, over: &Value) -> Value {
    let mut merged = json!({});
    [base, over]
        .into_iter()
        .filter(|layer| layer.is_object())
        .for_each(|layer| config::overlay(&mut merged, layer));
    merged
}

#[cfg(test)]
impl Job {
    /// A job for the node `worker-1` on a scratch machine.
    pub fn sample(scratch: &crate::host::fake::Scratch, distribution: Distribution, config: &str) -> Job {
        let job = Job::new(&scratch.host, config::settings(config), distribution);
        Job { host_name: "worker-1".to_owned(), node_name: "worker-1".to_owned(), ..job }
    }

    pub fn failing(self, fault: Fault) -> Job {
        Job { server: OnceCell::from(Err(fault)), ..self }
    }

    /// As if the server had answered so.
    pub fn knowing(self, facts: ServerFacts) -> Job {
        Job { server: OnceCell::from(Ok(facts)), ..self }
    }
}
