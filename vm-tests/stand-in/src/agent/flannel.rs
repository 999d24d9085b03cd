//! A bridge in flannel's place, set up in upstream's order: the CNI file first, which makes the Node Ready.

use std::time::Duration;

use serde_json::json;

use super::handshake::Node;
use super::host::write;
use super::options::Options;
use super::{cluster, log};
use crate::Result;

pub fn prepare(options: &Options) -> Result<()> {
    let network = json!({"name": "cbr0", "cniVersion": "0.4.0", "plugins": [{
        "type": "bridge", "bridge": "cni0", "isGateway": true,
        "ipam": {"type": "host-local", "subnet": "10.42.0.0/24"},
    }]});
    write(options.agent_path("etc/cni/net.d/10-flannel.conflist"), network.to_string(), 0o644)
}

/// Says nothing for as long as the Node has no pod range.
pub async fn run(options: &Options, node: &Node) -> Result<()> {
    log::info(format!("Starting flannel with backend {}", node.cluster.flannel_backend));
    let client = cluster::client(options, node.cluster.local_api())?;
    let pod_range = async || {
        let found = client.get(&format!("/api/v1/nodes/{}", node.name)).await.ok()?.json().ok()?;
        found["spec"]["podCIDR"].as_str().map(str::to_owned)
    };
    let range = loop {
        match pod_range().await {
            Some(range) => break range,
            None => tokio::time::sleep(Duration::from_secs(1)).await,
        }
    };
    log::info(format!("Flannel found PodCIDR assigned for node {}", node.name));
    write("/run/flannel/subnet.env", format!("FLANNEL_NETWORK=10.42.0.0/16\nFLANNEL_SUBNET={range}\n"), 0o644)
}
