//! The configuration's keys. The doc comments become the JSON Schema's descriptions.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::names::{HostName, LabelKey, LabelValue, NodeName, RegistryName, ReleaseName, Taint, Word};
use super::reporting::{Control, Report};
use super::values::{
    AbsolutePath, Attempts, CloudProvider, Distribution, Flag, Guard, List, OnNameConflict, Sha256, Span,
    Verify,
};
use super::{AddressChoice, Server, WebUrl};
use crate::faults::{Code, MASK, RepairPolicy, Secret, is_secret_name, redact, redact_settings};

/// A group of keys, each of which may be left out.
macro_rules! section {
    ($(#[$meta:meta])* $name:ident { $($(#[$key_meta:meta])* $key:ident: $type:ty $(= $default:expr)?,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
        #[serde(default, deny_unknown_fields, expecting = "a map of keys")]
        pub struct $name {
            $($(#[$key_meta])* pub $key: $type,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($key: section!(@default $($default)?),)* }
            }
        }
    };
    (@default) => { Default::default() };
    (@default $default:expr) => { $default };
}
pub(super) use section;

section! {
    /// joinagent's configuration.
    Settings {
        cluster: Cluster,
        node: Node,
        network: Network,
        /// Mirrors and credentials, by registry. The machine's own entries stay.
        registries: BTreeMap<RegistryName, Registry>,
        install: Install,
        /// Turns a fault's repair off, or an opt-in repair on.
        repairs: BTreeMap<Code, Flag>,
        hooks: Hooks,
        control: Control,
        report: Report,
        /// What the agent does about faults after the join.
        guard: Guard,
        /// What a broken pod network leads to: a warning, a cordon until it works, or no test at all.
        verify: Verify,
        /// Join only after cloud-init's packages and runcmd are done.
        wait_for_cloud_init: Flag,
        /// How long the join may take before it counts as failed.
        deadline: Span = Span(Duration::from_secs(600)),
    }
}

section! {
    /// The cluster to join.
    Cluster {
        /// Found from the installed programs if left out.
        distribution: Option<Distribution>,
        /// https://HOST:PORT, or HOST:PORT.
        server: Option<Server>,
        token: Option<Secret>,
        /// A file that holds the token. It is read at each attempt.
        token_file: Option<AbsolutePath>,
        /// A shell command that prints the token. It runs at each attempt.
        token_command: Option<String>,
        /// Asks the endpoint in control.url for the name, the group's settings and a token.
        #[serde(skip_serializing_if = "Flag::is_off")]
        from_control: Flag,
        /// kubeadm's pins of the CA's public key.
        ca_hashes: List<Sha256>,
        /// The join line that the cluster printed, in place of the keys above. It is parsed, never run.
        join_command: Option<String>,
        /// What that line asks for, and joinagent does not do. It is filled in when the line is read, and has no effect.
        ignored: List<String>,
        /// Goes into the agent's config.yaml, or into kubeadm's JoinConfiguration.
        extra_config: Map<String, Value>,
    }
}

section! {
    /// The Node that this machine becomes.
    Node {
        /// Default: the name that the platform gave, else the host name.
        name: Option<NodeName>,
        /// Names that only `name` can make the node join under. `*` matches any text.
        refuse_names: List<String> = List(STOCK_NAMES.map(str::to_owned).into()),
        /// Selects the local address that equals it or lies in it. Give two for dual-stack.
        ip: List<AddressChoice>,
        labels: BTreeMap<LabelKey, LabelValue>,
        /// KEY=VALUE:EFFECT
        taints: List<Taint>,
        cloud_provider: Option<CloudProvider>,
        provider_id: Option<Word>,
        /// Any KubeletConfiguration field; applied before the kubelet first starts.
        kubelet: Map<String, Value>,
        /// What to do when another machine has the name.
        on_name_conflict: OnNameConflict,
        /// k3s and RKE2: derive the node password from this file and the name.
        password_secret_file: Option<AbsolutePath>,
    }
}

const STOCK_NAMES: [&str; 14] = [
    "localhost",
    "localhost.*",
    "ubuntu",
    "debian",
    "fedora",
    "centos",
    "rocky",
    "almalinux",
    "alpine",
    "archlinux",
    "opensuse",
    "linux",
    "(none)",
    "*template*",
];

section! {
    /// Help for a network that does not work by itself.
    Network {
        /// Added if its IP family lacks a default route.
        gateway: Option<IpAddr>,
        /// Brought in if the machine's own resolvers fail a needed name.
        fallback_dns: List<IpAddr>,
        /// More names that have to resolve. Those that the join and pulls use already count.
        must_resolve: List<HostName>,
        proxy: Proxy,
        /// More CAs for download sites, registries and report destinations. The cluster is trusted by its own alone.
        ca_files: List<AbsolutePath>,
    }
}

section! {
    /// The proxy for downloads, pulls and reports. Cluster addresses are exempt.
    Proxy {
        http: Option<WebUrl>,
        https: Option<WebUrl>,
        no_proxy: List<Word>,
    }
}

section! {
    Registry {
        /// Tried in order, before the registry itself.
        mirrors: List<WebUrl>,
        username: Option<String>,
        password: Option<Secret>,
        password_file: Option<AbsolutePath>,
        ca_file: Option<AbsolutePath>,
    }
}

section! {
    /// Installs k3s or RKE2 when the template lacks it.
    Install {
        /// A release such as v1.33.4+k3s1, or `server` for the server's.
        version: Option<ReleaseName>,
        /// A mirror of the releases, with files at URL/VERSION/NAME.
        url: Option<WebUrl>,
        /// The artifact's checksum. Default: the one that the release publishes.
        sha256: Option<Sha256>,
        /// Default: /usr/local/bin, or /opt/bin where that is read-only.
        bin_dir: Option<AbsolutePath>,
    }
}

section! {
    /// Shell commands to run during the join, each at least once.
    Hooks {
        prepare: List<Hook>,
        before_join: List<Hook>,
        after_ready: List<Hook>,
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a map such as {name: mount-data, run: /usr/local/bin/mount-data}")]
pub struct Hook {
    pub name: Option<String>,
    /// A command for /bin/sh -e.
    pub run: String,
    /// For each attempt. Default: 5m.
    pub timeout: Option<Span>,
    /// Default: 1.
    pub attempts: Option<Attempts>,
}

impl Settings {
    pub fn allows_repair(&self, code: Code) -> bool {
        self.repairs.get(&code).map_or(code.entry().repair == RepairPolicy::Default, |allowed| allowed.0)
    }

    pub fn registry(&self, wanted: &str) -> Option<&Registry> {
        self.registries.iter().find(|(name, _)| name.0 == wanted).map(|(_, registry)| registry)
    }

    /// The files that hold secrets.
    pub fn secret_files(&self) -> Vec<String> {
        let passwords = self.registries.values().map(|registry| &registry.password_file);
        let named = [&self.cluster.token_file, &self.node.password_secret_file, &self.control.token_file];
        let tokens = self.report.webhooks.iter().map(|webhook| &webhook.token_file);
        named.into_iter().chain(passwords).chain(tokens).flatten().map(|path| path.0.clone()).collect()
    }

    /// The settings in the configuration's own shape, with secrets masked and empty keys left out.
    pub fn shown(&self) -> Value {
        let mut tree = serde_json::to_value(self).unwrap_or_default();
        for pointer in ["/cluster/extra_config", "/node/kubelet"] {
            tree.pointer_mut(pointer).into_iter().for_each(|it| mask_by_name(it, ""));
        }
        tidy(&mut tree);
        tree
    }
}

impl Cluster {
    /// A bare host's port depends on the distribution, which may be known only from the machine.
    pub fn fill_in_port(&mut self, distribution: Option<Distribution>) {
        if let Some(server) = &mut self.server {
            server.port = server.port.or(distribution.map(Distribution::default_port));
        }
    }

    pub fn has_token(&self) -> bool {
        self.token.is_some()
            || self.token_file.is_some()
            || self.token_command.is_some()
            || self.from_control.0
    }
}

impl Proxy {
    pub fn is_set(&self) -> bool {
        self.http.is_some() || self.https.is_some()
    }
}

/// Keys that are passed on to other programs have no type to mark them as secret.
fn mask_by_name(node: &mut Value, key: &str) {
    match node {
        Value::String(_) | Value::Number(_) if is_secret_name(key) => *node = MASK.into(),
        Value::String(text) => *text = redact_settings(text),
        Value::Array(items) => items.iter_mut().for_each(|item| mask_by_name(item, key)),
        Value::Object(map) => map.iter_mut().for_each(|(key, value)| mask_by_name(value, key)),
        _ => {}
    }
}

fn tidy(node: &mut Value) {
    match node {
        Value::String(text) => *text = redact(text),
        Value::Array(items) => items.iter_mut().for_each(tidy),
        Value::Object(map) => map.retain(|_, value| {
            tidy(value);
            !(value.is_null() || *value == Value::Array(Vec::new()) || *value == Value::Object(Map::new()))
        }),
        _ => {}
    }
}
