//! A node's whole life: a token from the control endpoint, leaving, and the sweep.

mod crowd;
mod leave;
mod made_up;
mod on_libvirt;
mod refusals;
mod rights;
mod sweep;
mod whole_life;

use super::Scenario;
use crate::{Lab, Result, wait};

pub const ALL: &[Scenario] = &[
    Scenario::new("join-refusals", refusals::run).in_ci(),
    Scenario::new("join-rights", rights::run).in_ci(),
    Scenario::new("join-crowd", crowd::on_proxmox),
    Scenario::new("join-hetzner", crowd::on_hetzner),
    Scenario::new("join-libvirt", on_libvirt::run),
    Scenario::new("sweep", sweep::run),
    Scenario::new("leave", leave::run),
    Scenario::new("whole-life", whole_life::under_kubeadm),
    Scenario::new("k3s-whole-life", whole_life::under_k3s),
];

const TOKENS: [&str; 4] =
    ["-n", "kube-system", "secrets", "--field-selector=type=bootstrap.kubernetes.io/token"];

/// The id of each.
fn bootstrap_tokens(lab: &Lab) -> Result<Vec<String>> {
    let names = lab.cluster.kubectl(&[&["get", "-o", "name"], &TOKENS[..]].concat())?;
    Ok(names.lines().filter_map(|it| Some(it.rsplit_once('-')?.1.to_owned())).collect())
}

/// kubeadm has made one.
fn delete_bootstrap_tokens(lab: &Lab) -> Result {
    lab.cluster.kubectl(&[&["delete"], &TOKENS[..]].concat()).map(drop)
}

fn wait_until_no_token_is_left(lab: &Lab) -> Result {
    wait::until("every bootstrap token to go", || bootstrap_tokens(lab), Vec::is_empty).map(drop)
}

fn wait_for_role(lab: &Lab, node: &str, role: &str) -> Result {
    let label = || {
        Ok(lab.cluster.node(node)?.0["metadata"]["labels"][format!("node-role.kubernetes.io/{role}")].take())
    };
    wait::until(&format!("{node} to have the role {role}"), label, |it| it == "").map(drop)
}

fn wait_until_deleted(lab: &Lab, node: &str) -> Result {
    wait::until(
        &format!("the Node {node} to go"),
        || lab.cluster.node_names(),
        |all| all.iter().all(|it| it != node),
    )
    .map(drop)
}
