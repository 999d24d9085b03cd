//! The three objects that can hold a name: a Node, and the node passwords of k3s and RKE2.

use std::time::{Duration, SystemTime};

use reqwest::Method;
use serde_json::{Value, json};

use super::NodeName;
use crate::config::ROLE_PREFIX;
use crate::control::Refusal;
use crate::kube::{Client, KubeError};
use crate::lifecycle::identity::SystemUuid;

pub const SERVER_ROLES: [&str; 3] = ["control-plane", "master", "etcd"];

/// What holds a name in the cluster.
#[derive(Clone, Debug, Default)]
pub struct Holding {
    pub node: Option<Holder>,
    /// The age of each node password's Secret.
    pub secrets: Vec<Duration>,
}

#[derive(Clone, Debug)]
pub struct Holder {
    pub is_worker: bool,
    /// `None` while it is Ready.
    pub not_ready_for: Option<Duration>,
    pub uuid: Option<SystemUuid>,
    /// Karpenter and Cluster API delete their own Nodes.
    pub has_other_owner: bool,
}

/// An object as it was when it was judged.
pub struct Seen {
    path: String,
    preconditions: Value,
}

pub(super) fn if_present(answer: Result<Value, KubeError>) -> Result<Option<Value>, KubeError> {
    match answer {
        Err(error) if error.status() == Some(404) => Ok(None),
        answer => answer.map(Some),
    }
}

fn node_path(name: &NodeName) -> String {
    format!("/api/v1/nodes/{name}")
}

/// For a caller that does not care for how long it has been down.
pub async fn node(client: &Client, name: &NodeName) -> Result<Option<Holder>, Refusal> {
    Ok(if_present(client.json(&node_path(name)).await)?.map(|it| holder(&it, SystemTime::now())))
}

pub async fn all_nodes(client: &Client) -> Result<Vec<(NodeName, Holder)>, Refusal> {
    let named = |node: &Value| {
        Some((NodeName::new(node["metadata"]["name"].as_str()?).ok()?, holder(node, SystemTime::now())))
    };
    Ok(client.list("/api/v1/nodes?").await?.iter().filter_map(named).collect())
}

pub async fn add_roles(client: &Client, name: &NodeName, roles: &[String]) -> Result<(), Refusal> {
    let labels = Value::from_iter(roles.iter().map(|role| (format!("{ROLE_PREFIX}{role}"), "")));
    Ok(client
        .send_json(Method::PATCH, &node_path(name), &json!({"metadata": {"labels": labels}}))
        .await
        .map(drop)?)
}

/// Also gives the objects in the order in which to delete them: with the Secret gone first, the new machine
/// could take over the Node that is about to go.
pub async fn observe(client: &Client, name: &NodeName) -> Result<(Holding, Vec<Seen>), Refusal> {
    // The server's own clock, since it wrote the times that are compared with it.
    let now = client.date().await;
    let path = node_path(name);
    let node = if_present(client.json(&path).await)?;
    let now = now.ok_or_else(|| Refusal::unavailable("the Kubernetes API does not tell its time"))?;
    let (mut holding, mut seen) = (Holding::default(), Vec::new());
    if let Some(node) = node {
        holding.node = Some(holder(&node, now));
        // The version too: a Node that turns Ready meanwhile keeps its UID.
        let preconditions =
            json!({"uid": uid(&node)?, "resourceVersion": node["metadata"]["resourceVersion"]});
        seen.push(Seen { path, preconditions });
    }
    for program in ["k3s", "rke2"] {
        let path =
            format!("/api/v1/namespaces/kube-system/secrets/{}.node-password.{program}", name.as_str());
        // The dry run of a delete that has to wait for a finalizer answers with the object. Unlike a read,
        // it passes through admission, where a policy can confine it to node passwords.
        let trial = json!({"dryRun": ["All"], "propagationPolicy": "Orphan"});
        // Also in the URL, which counts if a proxy drops the body of a DELETE.
        let url = format!("{path}?dryRun=All&propagationPolicy=Orphan");
        if let Some(secret) = if_present(client.send_json(Method::DELETE, &url, &trial).await)? {
            holding.secrets.push(age(&secret["metadata"]["creationTimestamp"], now));
            seen.push(Seen { path, preconditions: json!({"uid": uid(&secret)?}) });
        }
    }
    Ok((holding, seen))
}

pub async fn delete(client: &Client, objects: &[Seen]) -> Result<(), Refusal> {
    for Seen { path, preconditions } in objects {
        tracing::info!("deleting {path}, on the conditions {preconditions}");
        match if_present(
            client.send_json(Method::DELETE, path, &json!({"preconditions": preconditions})).await,
        ) {
            Err(error) if error.status() == Some(409) => {
                return Err(Refusal::unavailable(format!("{path} changed while it was being judged")));
            }
            answer => answer?,
        };
    }
    Ok(())
}

fn uid(object: &Value) -> Result<&str, Refusal> {
    object["metadata"]["uid"].as_str().ok_or_else(|| Refusal::unavailable("the Kubernetes API gave no UID"))
}

/// A time that is absent, or ahead, counts as just now.
fn age(time: &Value, now: SystemTime) -> Duration {
    let time = time.as_str().and_then(|text| humantime::parse_rfc3339(text).ok());
    time.and_then(|time| now.duration_since(time).ok()).unwrap_or_default()
}

pub fn holder(node: &Value, now: SystemTime) -> Holder {
    let (metadata, status) = (&node["metadata"], &node["status"]);
    let has_role = |role: &&str| metadata["labels"].get(format!("{ROLE_PREFIX}{role}")).is_some();
    let ready = status["conditions"].as_array().into_iter().flatten().find(|it| it["type"] == "Ready");
    let since = ready.map_or(&metadata["creationTimestamp"], |ready| &ready["lastTransitionTime"]);
    Holder {
        is_worker: !SERVER_ROLES.iter().any(has_role),
        not_ready_for: ready.is_none_or(|ready| ready["status"] != "True").then(|| age(since, now)),
        uuid: status["nodeInfo"]["systemUUID"].as_str().and_then(SystemUuid::parse),
        has_other_owner: ["karpenter.sh/nodepool", "karpenter.sh/provisioner-name"]
            .iter()
            .any(|it| metadata["labels"].get(it).is_some())
            || metadata["ownerReferences"]
                .as_array()
                .into_iter()
                .flatten()
                .any(|it| it["kind"] == "NodeClaim")
            || metadata["annotations"].get("cluster.x-k8s.io/machine").is_some(),
    }
}
