//! Nodes and pods, as the API server shows them.

use serde_json::{Value, json};

use super::Cluster;
use crate::{Result, wait};

/// Preloaded in the template.
pub const BUSYBOX_IMAGE: &str = "localhost/busybox:lab";

#[derive(Debug)]
pub struct Node(pub Value);

impl Node {
    pub fn is_ready(&self) -> bool {
        self.condition("Ready") == Some("True")
    }

    /// The status of a condition.
    pub fn condition(&self, kind: &str) -> Option<&str> {
        self.0["status"]["conditions"].as_array()?.iter().find(|it| it["type"] == kind)?["status"].as_str()
    }

    pub fn is_cordoned(&self) -> bool {
        self.0["spec"]["unschedulable"] == true
    }
}

impl Cluster {
    pub fn node(&self, name: &str) -> Result<Node> {
        Ok(Node(serde_json::from_str(&self.kubectl(&["get", "node", name, "-o", "json"])?)?))
    }

    pub fn node_names(&self) -> Result<Vec<String>> {
        let names = self.kubectl(&["get", "nodes", "-o", "jsonpath={.items[*].metadata.name}"])?;
        Ok(names.split_whitespace().map(str::to_owned).collect())
    }

    pub fn wait_for_ready_node(&self, name: &str) -> Result<Node> {
        wait::until(&format!("the Node {name} to be Ready"), || self.node(name), Node::is_ready)
    }

    pub fn delete_node(&self, name: &str) -> Result {
        self.kubectl(&["delete", "node", name, "--wait=false"]).map(drop)
    }

    /// What the Events with this reason say.
    pub fn event_messages(&self, reason: &str) -> Result<Vec<String>> {
        let selector = format!("--field-selector=reason={reason}");
        let format = r#"jsonpath={range .items[*]}{.message}{"\n"}{end}"#;
        let messages = self.kubectl(&["get", "events", "--all-namespaces", &selector, "-o", format])?;
        Ok(messages.lines().map(str::to_owned).collect())
    }

    /// Runs a shell script in a busybox pod on that node, and gives what it printed.
    pub fn run_pod(&self, node: &str, script: &str) -> Result<String> {
        self.run_pod_from(BUSYBOX_IMAGE, node, script)
    }

    pub fn run_pod_from(&self, image: &str, node: &str, script: &str) -> Result<String> {
        self.complete_pod(pod(image, node, script))?;
        let output = self.kubectl(&["logs", "probe"])?;
        self.kubectl(&["delete", "pod", "probe"])?;
        Ok(output)
    }

    /// Sees a [`pod`] succeed. It needs no way to the kubelet's port, which a firewall may have closed.
    pub fn succeed(&self, pod: Value) -> Result {
        self.complete_pod(pod)?;
        self.kubectl(&["delete", "pod", "probe"]).map(drop)
    }

    fn complete_pod(&self, spec: Value) -> Result {
        self.create(
            &json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "probe"}, "spec": spec}),
        )?;
        let observe = || -> Result<Value> {
            let pod = self.kubectl(&["get", "--raw", "/api/v1/namespaces/default/pods/probe"])?;
            Ok(serde_json::from_str::<Value>(&pod)?["status"].take())
        };
        let ended = |status: &Value| status["phase"] == "Succeeded" || status["phase"] == "Failed";
        let status = wait::until("the pod to end", observe, ended)?;
        crate::ensure!(status["phase"] == "Succeeded", "the pod failed: {status:#}");
        Ok(())
    }
}

/// The spec of a pod that runs a shell script once. It names its node, and so needs no scheduler.
pub fn pod(image: &str, node: &str, script: &str) -> Value {
    let container = json!({
        "name": "probe", "image": image, "command": ["sh", "-ec", script],
        "terminationMessagePolicy": "FallbackToLogsOnError",
    });
    json!({
        "nodeName": node,
        "restartPolicy": "Never",
        // As CoreDNS has it: the pod gets the kubelet's resolver file.
        "dnsPolicy": "Default",
        "tolerations": [{"operator": "Exists"}],
        "containers": [container],
    })
}
