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
    if node.on_name_conflict == super::OnNameConflict::Release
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

    /// Keys that are set and valid, but that nothing acts on.
    pub fn unsupported(&self) -> impl Iterator<Item = String> {
        let repairs =
            self.repairs.iter().filter(|(code, on)| on.0 && code.entry().repair == RepairPolicy::None);
        repairs.map(|(code, _)| format!("repairs.{code}"))
    }

    /// Checks that everything a join needs is there.
    pub fn require_cluster(&self) -> Result<(), ConfigError> {
        let missing = if self.cluster.server.is_none() {
            "no cluster is configured: set cluster.server and cluster.token, or cluster.join_command"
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
    /// Hooks stay editable until the last has run, so that a failing one can be corrected.
    AfterReady {
        with_hooks: bool,
    },
}

/// The settings in force on a node that joined with `joined`, and the sections whose edits are not.
pub fn in_force(
    joined: &Value,
    current: &Merged,
    live: LiveSettings,
) -> Result<(Merged, Vec<String>), ConfigError> {
    let (mut tree, edited) = (joined.clone(), &current.tree);
    let network = ["gateway", "fallback_dns"];
    if !current.settings.names_a_cluster() {
        // Removing the files once they have served is no edit, and must not turn a repair back on.
        let given = |keys: &[&'static str], of: &Value| {
            Vec::from_iter(keys.iter().copied().filter(|key| of.get(key).is_some()))
        };
        copy_keys(&mut tree, edited, &given(&LIVE_KEYS, edited));
        copy_keys_of("network", &mut tree, edited, &given(&network, &edited["network"]));
        return Ok((Merged::from_tree(tree)?, Vec::new()));
    }
    match live {
        LiveSettings::AllButIdentity => {
            tree = edited.clone();
            copy_keys_of("cluster", &mut tree, joined, &["server", "distribution"]);
            copy_keys_of("node", &mut tree, joined, &["name", "taints"]);
        }
        LiveSettings::AfterReady { with_hooks } => {
            copy_keys(&mut tree, edited, &LIVE_KEYS);
            copy_keys(&mut tree, edited, with_hooks.then_some("hooks").as_slice());
            copy_keys_of("cluster", &mut tree, edited, &TOKEN_SOURCES);
            copy_keys_of("network", &mut tree, edited, &network);
            for (name, registry) in
                tree.get_mut("registries").and_then(Value::as_object_mut).into_iter().flatten()
            {
                edited["registries"].get(name).inspect(|edited| copy_keys(registry, edited, &LOGIN_KEYS));
            }
        }
    }
    let in_force = Merged::from_tree(tree)?;
    let (kept, edited) = (in_force.settings.shown(), current.settings.shown());
    let sections = ["cluster", "node", "network", "registries", "install", "hooks"];
    let changed = sections.into_iter().filter(|key| kept[key] != edited[key]).map(str::to_owned).collect();
    Ok((in_force, changed))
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
