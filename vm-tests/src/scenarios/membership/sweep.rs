//! The sweep against the real API server, with the manifests' rights. No VM is booted.

use serde_json::json;

use super::made_up::{GROUPS, guest, node};
use super::wait_until_deleted;
use crate::deployed::Deployed;
use crate::proxmox::Proxmox;
use crate::{Lab, Result, ensure, ensure_eq};

const SPARED: [&str; 4] = ["karpenter", "server", "stopped", "unseen"];

pub fn run(lab: &Lab) -> Result {
    let proxmox = Proxmox::start(lab)?;
    let (karpenter, server) =
        (json!({"karpenter.sh/nodepool": "a"}), json!({"node-role.kubernetes.io/etcd": ""}));
    let workers = (100..106).map(|id| (id, format!("w{id}"), json!({})));
    for (id, name, labels) in workers.chain([
        (110, "karpenter".into(), karpenter),
        (111, "server".into(), server),
        (112, "stopped".into(), json!({})),
    ]) {
        proxmox.put(id, guest(id, &name));
        node(lab, &name, id, false, labels)?;
    }
    node(lab, "unseen", 120, false, json!({}))?;
    lab.cluster.kubectl(&["create", "-n", "kube-system", "secret", "generic", "w100.node-password.k3s"])?;
    let mut deployed = Deployed::prepare(lab, &proxmox, "join")?;
    deployed.write_groups(GROUPS)?;
    ["--sweep-after=3s", "--sweep-dry-run"].iter().for_each(|it| deployed.set_option(it));
    deployed.resume()?;
    crate::wait::until(
        "the first reading",
        || deployed.endpoint.log(),
        |it| it.contains("inventory: 10 VMs"),
    )?;
    let is_there = |name: &str| Ok::<_, crate::Error>(lab.cluster.node_names()?.iter().any(|it| it == name));

    [100, 110, 111].into_iter().for_each(|id| proxmox.destroy(id));
    proxmox.change(112, |it| it.started = None);
    deployed.endpoint.wait_until_shown("/", "would delete the Node w100")?;
    ensure!(is_there("w100")?, "the dry run has deleted it");

    proxmox.api.datacenter().is_down = true;
    deployed.drop_option("--sweep-dry-run");
    deployed.resume()?;
    deployed.endpoint.wait_until_shown("/", "the sweep has stopped: Proxmox answered 595")?;
    ensure!(is_there("w100")?, "it was deleted with no inventory");
    proxmox.api.datacenter().is_down = false;
    wait_until_deleted(lab, "w100")?;
    deployed.endpoint.wait_until_shown("/", "deleted the Node w100: its VM is gone")?;
    deployed.endpoint.wait_until_shown("/metrics", "joinagent_node_deletions_total{reason=\"sweep\"} 1")?;
    ensure!(deployed.endpoint.log()?.contains("deleted the Node w100"), "the deletion is not logged");
    ensure!(
        !lab.cluster.kubectl(&["get", "-n", "kube-system", "secrets"])?.contains("node-password"),
        "the password is left"
    );
    lab.note("one Node and its password are swept, after a dry run and an outage");

    proxmox.change(101, |it| it.is_hidden = true);
    deployed.endpoint.wait_until_shown("/", "exists and is hidden")?;
    proxmox.change(101, |it| it.is_hidden = false);
    crate::wait::until(
        "the sweep to go on",
        || deployed.endpoint.get("/"),
        |it| !it.contains("has stopped"),
    )?;
    (101..106).for_each(|id| proxmox.destroy(id));
    deployed.endpoint.wait_until_shown("/", "the VMs of 5 Nodes have vanished")?;
    deployed.endpoint.wait_until_shown("/metrics", "joinagent_endpoint_trouble{part=\"sweep\"} 1")?;
    ensure_eq!(lab.cluster.node_names()?.len(), SPARED.len() + 5);
    deployed.set_option("--sweep-limit=5");
    deployed.resume()?;
    (101..106).try_for_each(|id| wait_until_deleted(lab, &format!("w{id}")))?;
    ensure_eq!(lab.cluster.node_names()?, SPARED);
    Ok(())
}
