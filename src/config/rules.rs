//! What settings must satisfy as a whole, and what may change after the join.

use serde_json::Value;

use super::layers::TOKEN_SOURCES;
use super::{ConfigError, Distribution, Merged, Settings};
use crate::faults::RepairPolicy;

/// Keys whose edits apply to a joined node at once.
const LIVE_KEYS: [&str; 7] =
    ["report", "control", "repairs", "guard", "verify", "deadline", "wait_for_cloud_init"];
/// Stands for a password in the saved settings.
pub const NOT_SAVED: &str = "not-saved-by-joinagent";
/// What only a new join can change: who the node is, and where its pods live.
const FIXED: [&[&str]; 13] = [
    &["cluster", "server"],
    &["cluster", "distribution"],
    &["cluster", "extra_config", "container-runtime-endpoint"],
    &["cluster", "extra_config", "data-dir"],
    &["cluster", "extra_config", "docker"],
    &["cluster", "extra_config", "nodeRegistration", "criSocket"],
    &["cluster", "extra_config", "snapshotter"],
    &["cluster", "extra_config", "with-node-id"],
    &["node", "name"],
    &["node", "ip"],
    &["node", "cloud_provider"],
    &["node", "provider_id"],
    &["node", "kubelet", "cgroupDriver"],
];
const LOGIN_KEYS: [&str; 3] = ["username", "password", "password_file"];

/// The first key that contradicts another, and how.
pub(super) fn contradiction(settings: &Settings) -> Option<(Vec<String>, &'static str)> {
    let at = |path: &[&str], cause| Some((path.iter().map(ToString::to_string).collect(), cause));
    let Settings { cluster, node, install, .. } = settings;
    match cluster.distribution {
        Some(Distribution::Kubeadm) if install.version.is_some() => {
            return at(
                &["install", "version"],
                "only k3s and RKE2 can be installed; put kubeadm in the template",
            );
        }
        Some(Distribution::K3s | Distribution::Rke2) if !cluster.ca_hashes.is_empty() => {
            return at(
                &["cluster", "ca_hashes"],
                "is for kubeadm; a k3s or RKE2 token carries its own CA hash",
            );
        }
        _ => {}
    }
    if install.url.as_ref().is_some_and(|url| !url.is_https()) && install.sha256.is_none() {
        return at(
            &["install", "url"],
            "plain http needs install.sha256, or anyone on the path could swap the file",
        );
    }
    if cluster.from_control.0 {
        let cause = "cannot go with cluster.from_control, under which a Node has its VM's name";
        if cluster.extra_config.get("with-node-id").is_some_and(|it| it != false && it != "false") {
            return at(&["cluster", "extra_config", "with-node-id"], cause);
        }
        if node.on_name_conflict == super::OnNameConflict::Rename {
            return at(&["node", "on_name_conflict"], cause);
        }
        let url = settings.control.url.as_ref();
        if url.is_none() {
            return at(&["cluster", "from_control"], "needs control.url");
        }
        if url.is_some_and(|it| !it.is_https() && !super::is_loopback(it.expose())) {
            return at(
                &["control", "url"],
                "must begin with https:// for cluster.from_control, since the answer holds a token and settings",
            );
        }
    }
    if node.on_name_conflict == super::OnNameConflict::Release
        && !cluster.from_control.0
        && (settings.control.url.is_none() || settings.control.token_file.is_none())
    {
        return at(&["node", "on_name_conflict"], "`release` needs control.url and control.token_file");
    }
    if [true, false]
        .iter()
        .any(|&v4| node.ip.iter().filter(|choice| choice.0.addr().is_ipv4() == v4).count() > 1)
    {
        return at(&["node", "ip"], "takes at most one IPv4 and one IPv6 entry");
    }
    for (name, registry) in &settings.registries {
        if name.0 == "*" && registry.username.is_some() {
            return at(
                &["registries", "*"],
                "a login here would go to every registry that a pod names; put it under its own host",
            );
        }
        if registry.password.is_some() && registry.password_file.is_some() {
            return at(&["registries", &name.0], "give only one of password and password_file");
        }
        if registry.username.is_some() != (registry.password.is_some() || registry.password_file.is_some()) {
            return at(&["registries", &name.0], "a username and a password go together");
        }
    }
    super::reporting::contradiction(&settings.control, &settings.report)
        .and_then(|(path, cause)| at(&path, cause))
}

impl Settings {
    /// Whether anyone has begun to say which cluster to join.
    pub fn names_a_cluster(&self) -> bool {
        self.cluster.server.is_some()
    }

    /// Whether the control endpoint has yet to say which.
    pub fn awaits_grant(&self) -> bool {
        self.cluster.from_control.0 && !self.names_a_cluster()
    }

    /// Keys that are set and valid, but that nothing acts on.
    pub fn unsupported(&self) -> impl Iterator<Item = String> {
        let repairs =
            self.repairs.iter().filter(|(code, on)| on.0 && code.entry().repair == RepairPolicy::None);
        repairs.map(|(code, _)| format!("repairs.{code}"))
    }

    /// Checks that everything a join needs is there.
    pub fn require_cluster(&self) -> Result<(), ConfigError> {
        let missing = if self.cluster.server.is_none() && !self.cluster.from_control.0 {
            "no cluster is configured: set cluster.server and cluster.token, or cluster.join_command, or cluster.from_control"
        } else if !self.cluster.has_token() {
            "no token is configured: set cluster.token, cluster.token_file or cluster.token_command"
        } else {
            return Ok(());
        };
        Err(ConfigError::new(None, None, missing))
    }
}

pub fn without_token(mut tree: Value) -> Value {
    tree.get_mut("cluster").and_then(Value::as_object_mut).map(|cluster| cluster.remove("token"));
    tree
}

/// The tree as it is saved. A registry's password stays a key, so that the login is not taken for removed.
pub fn without_secrets(tree: &Value) -> Value {
    let mut tree = without_token(tree.clone());
    let registries = tree.get_mut("registries").and_then(Value::as_object_mut).into_iter().flatten();
    registries.filter_map(|(_, it)| it.get_mut("password")).for_each(|it| *it = NOT_SAVED.into());
    tree
}

/// Which edits apply to a node that has registered.
#[derive(Clone, Copy)]
pub enum LiveSettings {
    AllButIdentity,
    /// All that can change under running pods.
    Applicable,
    /// Hooks stay editable until the last has run, so that a failing one can be corrected.
    AfterReady {
        with_hooks: bool,
    },
}

/// Edits that are not in force.
#[derive(Debug, Default, PartialEq)]
pub struct Pending {
    /// Sections that `apply` would change. Labels and taints are judged by the Node instead.
    pub applicable: Vec<&'static str>,
    /// Keys that take a new join.
    pub fixed: Vec<String>,
}

/// The settings in force on a node that joined with `joined`.
pub fn in_force(
    joined: &Value,
    current: &Merged,
    live: LiveSettings,
) -> Result<(Merged, Pending), ConfigError> {
    let (mut tree, edited) = (joined.clone(), &current.tree);
    let network = ["gateway", "fallback_dns"];
    if !current.settings.names_a_cluster() {
        // Removing the files once they have served is no edit, and must not turn a repair back on.
        let given = |keys: &[&'static str], of: &Value| {
            Vec::from_iter(keys.iter().copied().filter(|key| of.get(key).is_some()))
        };
        copy_keys(&mut tree, edited, &given(&LIVE_KEYS, edited));
        copy_keys_of("network", &mut tree, edited, &given(&network, &edited["network"]));
        return Ok((Merged::from_tree(tree)?, Pending::default()));
    }
    match live {
        LiveSettings::AllButIdentity => {
            tree = edited.clone();
            copy_keys_of("cluster", &mut tree, joined, &["server", "distribution"]);
            copy_keys_of("node", &mut tree, joined, &["name", "taints"]);
        }
        LiveSettings::Applicable => tree = applicable(joined, edited),
        LiveSettings::AfterReady { with_hooks } => {
            copy_keys(&mut tree, edited, &LIVE_KEYS);
            copy_keys(&mut tree, edited, with_hooks.then_some("hooks").as_slice());
            copy_keys_of("cluster", &mut tree, edited, &TOKEN_SOURCES);
            copy_keys_of("cluster", &mut tree, edited, &["ignored"]);
            copy_keys_of("network", &mut tree, edited, &network);
            for (name, registry) in
                tree.get_mut("registries").and_then(Value::as_object_mut).into_iter().flatten()
            {
                edited["registries"].get(name).inspect(|edited| copy_keys(registry, edited, &LOGIN_KEYS));
            }
        }
    }
    let in_force = Merged::from_tree(tree)?;
    let pending = if in_force.tree == *edited { Pending::default() } else { pending(&in_force, current)? };
    Ok((in_force, pending))
}

fn applicable(joined: &Value, edited: &Value) -> Value {
    let mut tree = edited.clone();
    FIXED.iter().for_each(|path| copy_path(&mut tree, joined, path));
    tree
}

fn pending(in_force: &Merged, current: &Merged) -> Result<Pending, ConfigError> {
    let applied = Merged::from_tree(applicable(&in_force.tree, &current.tree))?;
    // Typed, so that another spelling is no edit. Masks would hide a proxy's new password.
    let [kept, applied, edited] = [in_force, &applied, current].map(|it| {
        let mut settings = it.settings.clone();
        settings
            .cluster
            .fill_in_port(in_force.settings.cluster.distribution.or(current.settings.cluster.distribution));
        (settings.node.labels, settings.node.taints) = Default::default();
        settings
    });
    let sections = [
        ("cluster", kept.cluster != applied.cluster),
        ("node", kept.node != applied.node),
        ("network", kept.network != applied.network),
        ("registries", kept.registries != applied.registries),
        ("install", kept.install != applied.install),
        ("hooks", kept.hooks != applied.hooks),
    ];
    let [kept, edited] = [kept, edited].map(|it| it.shown());
    let differs = |path: &&&[&str]| {
        let pointer = format!("/{}", path.join("/"));
        kept.pointer(&pointer) != edited.pointer(&pointer)
    };
    let fixed = FIXED.iter().filter(differs).map(|path| path.join(".")).collect();
    Ok(Pending {
        applicable: sections.into_iter().filter_map(|(name, differs)| differs.then_some(name)).collect(),
        fixed,
    })
}

fn copy_path(into: &mut Value, from: &Value, path: &[&str]) {
    let is_given = from.pointer(&format!("/{}", path.join("/"))).is_some();
    match (path, into) {
        ([key], into) => copy_keys(into, from, &[key]),
        ([key, rest @ ..], Value::Object(into)) if is_given || into.contains_key(*key) => {
            copy_path(into.entry(*key).or_insert_with(|| serde_json::json!({})), &from[key], rest);
        }
        _ => {}
    }
}

fn copy_keys_of(section: &str, into: &mut Value, from: &Value, keys: &[&str]) {
    if let Value::Object(into) = into
        && (into.contains_key(section) || keys.iter().any(|key| from[section].get(key).is_some()))
    {
        copy_keys(into.entry(section).or_insert_with(|| serde_json::json!({})), &from[section], keys);
    }
}

fn copy_keys(into: &mut Value, from: &Value, keys: &[&str]) {
    let Value::Object(into) = into else { return };
    for &key in keys {
        match from.get(key) {
            Some(value) => into.insert(key.to_owned(), value.clone()),
            None => into.remove(key),
        };
    }
}
