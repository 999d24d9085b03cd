//! Machines and Nodes that are only entries, for scenarios that boot no VM.

use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::{Value, json};

use crate::control::{Endpoint, answer_to};
use crate::proxmox::{Guest, Proxmox};
use crate::setup::cache::sha256;
use crate::{Lab, Result, ensure};

pub const POOL: &str = "workers";
pub const GROUPS: &str =
    "- match: {pool: workers}\n  roles: [worker]\n  config: {cluster: {server: '192.0.2.1:6443'}}\n";
const PROOF: &str = "/run/joinagent/join-proof";

pub fn uuid(id: u32) -> String {
    format!("{id:08x}-1111-4222-8333-444455556666")
}

/// It runs, and is in the pool.
pub fn guest(id: u32, name: &str) -> Guest {
    Guest { pool: Some(POOL), files: Some([].into()), ..Guest::running(name, &uuid(id)) }
}

pub fn new_secret() -> String {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    format!("{:064}", COUNT.fetch_add(1, Ordering::Relaxed))
}

/// Puts a new secret's digest in the VM's file, as its agent would.
pub fn place_proof(proxmox: &Proxmox, id: u32) -> String {
    let secret = new_secret();
    proxmox.change(id, |it| it.files = Some([(PROOF.to_owned(), sha256(secret.as_bytes()))].into()));
    secret
}

/// `query` is empty, or starts with `?`.
pub fn join_request(endpoint: &Endpoint<'_>, id: u32, query: &str, secret: &str) -> Command {
    let mut curl = endpoint.curl("", &format!("/v1/machines/{}/join{query}", uuid(id)));
    curl.args(["--json", &json!({"secret": secret}).to_string()]);
    curl
}

/// Checks the status and a text of the answer, and returns its body.
pub fn expect(request: &mut Command, status: u16, text: &str) -> Result<Value> {
    let (code, body) = answer_to(request)?;
    ensure!(
        code == status && body.to_string().contains(text),
        "expected {status} with `{text}`, and got {code}: {body}"
    );
    Ok(body)
}

/// The Node of the machine `id`. The controller manager would take most of a minute to change its condition.
pub fn node(lab: &Lab, name: &str, id: u32, is_ready: bool, labels: Value) -> Result {
    let ready = json!({"type": "Ready", "status": if is_ready { "True" } else { "Unknown" }});
    let status = json!({"conditions": [ready], "nodeInfo": {"systemUUID": uuid(id)}});
    lab.cluster.create(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}, "status": status}))
}

pub fn set_ready(lab: &Lab, name: &str, is_ready: bool) -> Result {
    let patch = json!({"status": {"conditions": [{"type": "Ready", "status": if is_ready { "True" } else { "False" }}]}});
    lab.cluster
        .kubectl(&["patch", "node", name, "--subresource=status", "--patch", &patch.to_string()])
        .map(drop)
}
