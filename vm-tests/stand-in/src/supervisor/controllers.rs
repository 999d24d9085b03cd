//! What a server does to the cluster unasked: RBAC, initialising Nodes and giving them pod ranges, and removing node passwords.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::passwords::{self, SECRETS};
use super::{SecretRemoval, State};
use crate::Result;
use crate::server::lock;

/// The controller certificate may get a Node, and neither list nor delete them.
pub async fn grant_controller_role(state: &State) -> Result<()> {
    const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";
    let name = format!("system:{}-controller", state.release.program);
    let role = json!({
        "metadata": {"name": name},
        "rules": [{"apiGroups": [""], "resources": ["nodes"], "verbs": ["get"]}],
    });
    let binding = json!({
        "metadata": {"name": name},
        "roleRef": {"kind": "ClusterRole", "name": name},
        "subjects": [{"kind": "User", "name": name}],
    });
    state.admin.call("PUT", &format!("{RBAC}/clusterroles/{name}"), &role).await?.json()?;
    state.admin.call("PUT", &format!("{RBAC}/clusterrolebindings/{name}"), &binding).await?.json()?;
    Ok(())
}

pub async fn run(state: Arc<State>) {
    let mut known_nodes = BTreeSet::new();
    loop {
        if let Err(error) = reconcile(&state, &mut known_nodes).await {
            eprintln!("supervisor: {error}");
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

async fn reconcile(state: &State, known_nodes: &mut BTreeSet<String>) -> Result<()> {
    let nodes = list(state, "/api/v1/nodes").await?;
    for node in &nodes {
        initialise(state, node).await?;
        allocate_pod_range(state, node).await?;
    }
    let removal = lock(&state.switches).secret_removal;
    for secret in list(state, SECRETS).await? {
        let Some(owner) = name(&secret).strip_suffix(&passwords::suffix(state)) else { continue };
        let path = format!("{SECRETS}/{}", name(&secret));
        let is_stale = match (removal, nodes.iter().find(|node| name(node) == owner)) {
            (SecretRemoval::Controller, node) => node.is_none() && known_nodes.contains(owner),
            (SecretRemoval::OwnerReference { orphan_age }, None) => age(&secret) > orphan_age,
            (SecretRemoval::OwnerReference { .. }, Some(node)) => {
                let uid = &node["metadata"]["uid"];
                let owners = json!([{"apiVersion": "v1", "kind": "Node", "name": owner, "uid": uid}]);
                if secret["metadata"]["ownerReferences"] != owners {
                    state
                        .admin
                        .call("PATCH", &path, &json!({"metadata": {"ownerReferences": owners}}))
                        .await?;
                }
                false
            }
        };
        if is_stale {
            let options = json!({"preconditions": {"uid": secret["metadata"]["uid"]}});
            state.admin.call("DELETE", &path, &options).await?;
        }
    }
    *known_nodes = nodes.iter().map(|node| name(node).to_owned()).collect();
    Ok(())
}

/// The built-in cloud controller. A conflict is left for the next round.
async fn initialise(state: &State, node: &Value) -> Result<()> {
    let taints = node["spec"]["taints"].as_array().map_or(&[][..], Vec::as_slice);
    let kept: Vec<_> = taints
        .iter()
        .filter(|taint| taint["key"] != "node.cloudprovider.kubernetes.io/uninitialized")
        .collect();
    if kept.len() == taints.len() {
        return Ok(());
    }
    let own_id = format!("{}://{}", state.release.program, name(node));
    let patch = json!({
        "metadata": {"resourceVersion": node["metadata"]["resourceVersion"]},
        "spec": {"taints": kept, "providerID": node["spec"]["providerID"].as_str().unwrap_or(&own_id)},
    });
    state.admin.call("PATCH", &format!("/api/v1/nodes/{}", name(node)), &patch).await?;
    Ok(())
}

/// The controller manager's part. No pod here talks to another node's, so all get the same range.
async fn allocate_pod_range(state: &State, node: &Value) -> Result<()> {
    if node["spec"]["podCIDR"].is_null() && !lock(&state.switches).withholds_pod_ranges {
        let patch = json!({"spec": {"podCIDR": "10.42.0.0/24"}});
        state.admin.call("PATCH", &format!("/api/v1/nodes/{}", name(node)), &patch).await?;
    }
    Ok(())
}

async fn list(state: &State, path: &str) -> Result<Vec<Value>> {
    Ok(serde_json::from_value(state.admin.get(path).await?.json()?["items"].take())?)
}

fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

fn age(object: &Value) -> Duration {
    let created = object["metadata"]["creationTimestamp"].as_str().unwrap_or_default();
    humantime::parse_rfc3339(created).ok().and_then(|created| created.elapsed().ok()).unwrap_or_default()
}
