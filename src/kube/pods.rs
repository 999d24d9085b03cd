//! A node's pods, as a drain sees them.

use std::fmt;

use reqwest::Method;
use serde_json::{Value, json};

use super::{Client, KubeError};

pub struct Pod {
    namespace: String,
    name: String,
    pub is_terminating: bool,
    /// If not, nothing starts it again elsewhere.
    pub has_controller: bool,
}

impl fmt::Display for Pod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

impl Pod {
    /// `None` for one that a drain leaves: a static pod's mirror, a DaemonSet's, or one that has ended.
    fn to_drain(pod: &Value) -> Option<Pod> {
        let metadata = &pod["metadata"];
        let controller =
            metadata["ownerReferences"].as_array().into_iter().flatten().find(|it| it["controller"] == true);
        let is_terminating = metadata["deletionTimestamp"].is_string();
        let stays = metadata["annotations"]["kubernetes.io/config.mirror"].is_string()
            || controller.is_some_and(|it| it["kind"] == "DaemonSet")
            || (!is_terminating && matches!(pod["status"]["phase"].as_str(), Some("Succeeded" | "Failed")));
        let [namespace, name] =
            ["namespace", "name"].map(|key| metadata[key].as_str().unwrap_or_default().to_owned());
        (!stays).then_some(Pod { namespace, name, is_terminating, has_controller: controller.is_some() })
    }
}

impl Client {
    pub async fn pods_to_drain(&self, node: &str) -> Result<Vec<Pod>, KubeError> {
        let pods = self.list(&format!("/api/v1/pods?fieldSelector=spec.nodeName%3D{node}&")).await?;
        Ok(pods.iter().filter_map(Pod::to_drain).collect())
    }

    /// The server answers 429 while a disruption budget forbids it.
    pub async fn evict(&self, Pod { namespace, name, .. }: &Pod) -> Result<(), KubeError> {
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name, "namespace": namespace}});
        match self
            .send_json(
                Method::POST,
                &format!("/api/v1/namespaces/{namespace}/pods/{name}/eviction"),
                &eviction,
            )
            .await
        {
            Err(error) if error.status() == Some(404) => Ok(()),
            answer => answer.map(drop),
        }
    }
}
