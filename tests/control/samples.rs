//! Made-up reports in the shape that agents send.

use serde_json::{Value, json};

const STAGES: [(&str, f64); 10] = [
    ("config", 0.1),
    ("network", 1.8),
    ("identity", 0.2),
    ("host", 0.9),
    ("server", 0.4),
    ("install", 6.5),
    ("runtime", 2.1),
    ("join", 5.2),
    ("ready", 11.0),
    ("finish", 0.1),
];

pub fn machine(number: usize) -> String {
    format!("{:08x}-5b1e-4c7a-9d30-{number:012x}", (number as u32).wrapping_mul(0x9e37_79b1))
}

/// The machine `worker-NUMBER` in a stage, with a fault of that stage if the state calls for one.
pub fn report(number: usize, sequence: usize, state: &str, stage: &str) -> Value {
    let current = STAGES.iter().position(|(name, _)| *name == stage).unwrap();
    let faults = if matches!(state, "failed" | "waiting" | "degraded") { vec![fault(stage)] } else { vec![] };
    let stages = STAGES.iter().enumerate().map(|(index, (name, usual))| {
        let seconds = usual * (1.0 + ((number * 7 + index * 3) % 5) as f64 / 4.0);
        let (outcome, attempts, seconds) = match index {
            _ if index < current || state == "ready" => ("done", 1, seconds),
            _ if index > current => ("pending", 0, 0.0),
            _ if faults.is_empty() => ("running", 1, seconds / 2.0),
            _ => ("failed", 4, seconds + 14.0),
        };
        json!({"name": name, "outcome": outcome, "attempts": attempts, "seconds": seconds})
    });
    let repair = json!({"code": "swap-enabled", "summary": "turned off /swap.img, and disarmed it in /etc/fstab", "times": 1});
    json!({
        "schema": 1, "agent_version": "0.1.0", "machine": machine(number), "boot": machine(number + 1_000_000),
        "run": "5f0c9a7e21d4b386", "sequence": sequence, "updated": "2026-01-01T12:00:00Z",
        "node": format!("worker-{number}"), "distribution": "k3s", "state": state, "stage": stage,
        "detail": null, "deadline_seconds": 600, "stages": stages.collect::<Vec<_>>(),
        "faults": faults, "warnings": [], "repairs": if current > 3 { vec![repair] } else { vec![] },
    })
}

fn fault(stage: &str) -> Value {
    let (code, summary, evidence, prose, command) = match stage {
        "server" => (
            "token-rejected",
            "192.0.2.10:6443 does not accept the token",
            ["GET /v1-k3s/config answered 401 Unauthorized", "the server's CA matches the token's hash"],
            "Make a new token on a server, and put it in cluster.token",
            "k3s token create",
        ),
        "join" => (
            "node-password-rejected",
            "the server holds another password for this name",
            ["GET /v1-k3s/serving-kubelet.crt answered 403 Forbidden", "no Node of this name is Ready"],
            "If the name's earlier holder is gone",
            "kubectl -n kube-system delete secret NAME.node-password.k3s",
        ),
        _ => (
            "cni-not-ready",
            "the pod network has not started on this node",
            ["Ready=False: cni plugin not initialized", "/etc/cni/net.d is empty"],
            "Check that the CNI's pod runs here",
            "kubectl get pods -A -o wide",
        ),
    };
    json!({"code": code, "stage": stage, "retryable": stage == "ready", "since": "2026-01-01T12:00:00Z",
        "summary": summary, "evidence": evidence, "remedy": format!("{prose}: {command}"), "commands": [command]})
}
