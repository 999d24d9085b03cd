//! Settings with which kubeadm cannot join, or that it would pass over.

use serde_json::{Value, json};

use super::split_token;
use crate::config::Settings;
use crate::config::lint::{Lint, unknown_key};

/// The keys of a JoinConfiguration in v1beta3 and v1beta4, by the key above them.
const KEYS: [(&str, &str); 9] = [
    (
        "extra_config",
        "apiVersion kind caCertPath controlPlane discovery dryRun nodeRegistration patches skipPhases timeouts",
    ),
    (
        "nodeRegistration",
        "name criSocket taints kubeletExtraArgs ignorePreflightErrors imagePullPolicy imagePullSerial",
    ),
    ("taints", "key value effect timeAdded"),
    ("discovery", "bootstrapToken file tlsBootstrapToken timeout"),
    ("bootstrapToken", "token apiServerEndpoint caCertHashes unsafeSkipCAVerification"),
    ("file", "kubeConfigPath"),
    ("patches", "directory"),
    ("controlPlane", "localAPIEndpoint certificateKey"),
    (
        "timeouts",
        "controlPlaneComponentHealthCheck kubeletHealthCheck kubernetesAPICall etcdAPICall tlsBootstrap discovery upgradeManifests",
    ),
];

fn unknown_keys(node: &Value, path: &[&str]) -> Vec<Lint> {
    let Some((_, known)) = KEYS.iter().find(|(name, _)| path.last() == Some(name)) else { return Vec::new() };
    let maps =
        node.as_array().map_or(std::slice::from_ref(node), Vec::as_slice).iter().filter_map(Value::as_object);
    let judge = |(key, value): (&String, &Value)| match unknown_key(path, key, known.split(' '), "kubeadm") {
        Some((lint, distance)) => vec![lint.refusing_if(distance <= 2)],
        None => unknown_keys(value, &[path, &[key]].concat()),
    };
    maps.flatten().flat_map(judge).collect()
}

pub fn lint(Settings { cluster, .. }: &Settings) -> Vec<Lint> {
    let extra = json!(cluster.extra_config);
    let mut lints = unknown_keys(&extra, &["cluster", "extra_config"]);
    if cluster.token.as_ref().is_some_and(|it| split_token(it.expose()).is_none()) {
        lints.push(
            Lint::refusal(
                &["cluster", "token"],
                "is not of kubeadm's form: 6 letters or digits, a dot, and 16 more",
            )
            .before_join(),
        );
    }
    if cluster.ca_hashes.is_empty()
        && !cluster.from_control.0
        && extra["discovery"]["bootstrapToken"]["unsafeSkipCAVerification"] != true
    {
        let cause = "kubeadm needs it; `kubeadm token create --print-join-command` prints it";
        lints.push(Lint::refusal(&["cluster", "ca_hashes"], cause).before_join().missing());
    }
    lints
}
