//! Events on a Node.

use reqwest::Method;
use serde_json::json;

use super::{Client, KubeError};

#[derive(Clone, Debug, PartialEq)]
pub struct NodeEvent {
    /// Tells it from the Node's other Events, so that sending it twice makes one.
    pub id: String,
    pub is_warning: bool,
    /// One word in UpperCamelCase.
    pub reason: String,
    pub message: String,
    /// In RFC 3339.
    pub time: String,
}

impl Client {
    pub async fn record_event(&self, node: &str, event: &NodeEvent) -> Result<(), KubeError> {
        let body = json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": format!("{node}.{}", event.id)},
            // The name in place of the UID is the kubelet's way, which `kubectl describe node` selects by.
            "involvedObject": {"apiVersion": "v1", "kind": "Node", "name": node, "uid": node},
            "type": if event.is_warning { "Warning" } else { "Normal" },
            "reason": event.reason,
            "message": event.message,
            "source": {"component": "joinagent", "host": node},
            "firstTimestamp": event.time,
            "lastTimestamp": event.time,
            "count": 1,
        });
        match self.send_json(Method::POST, "/api/v1/namespaces/default/events", &body).await {
            Err(error) if error.status() != Some(409) => Err(error),
            _ => Ok(()),
        }
    }
}
