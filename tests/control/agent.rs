//! The real agent, on a scratch root, reporting to an endpoint.

use std::process::{Child, Command, Stdio};

use crate::harness::{Endpoint, Site};

pub struct Agent {
    root: Site,
    process: Child,
}

impl Agent {
    pub fn start(endpoint: &Endpoint, uuid: &str, config: &str) -> Agent {
        let root = Site::new();
        root.write("sys/class/dmi/id/product_uuid", uuid);
        // A scratch root has no network, so the agent would never come to the stage in which it picks its name.
        let state = serde_json::json!({"machine": {"uuid": uuid, "macs": []}, "progress": "not_started", "name": "worker-1", "hooks": [], "is_adopted": false});
        root.write("var/lib/joinagent/state.json", state.to_string());
        root.write("etc/joinagent/token", &endpoint.node);
        root.write(
            "etc/joinagent/config.d/control.yaml",
            format!("control: {{url: '{}', token_file: /etc/joinagent/token}}", endpoint.url),
        );
        root.write("etc/joinagent/config.yaml", config);
        let mut command = Command::new(env!("CARGO_BIN_EXE_joinagent"));
        command
            .arg("run")
            .env_clear()
            .env("JOINAGENT_ROOT", root.path(""))
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        Agent { process: command.spawn().unwrap(), root }
    }

    pub fn configure(&self, config: &str) {
        self.root.write("etc/joinagent/config.yaml", config);
    }
}

/// As a VM that is destroyed, it says no last word.
impl Drop for Agent {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
