//! What the control endpoint has given a machine with `cluster.from_control`.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::config::Layer;
use crate::faults::Fault;
use crate::host::FileView;
use crate::lifecycle::identity::MachineIdentity;
use crate::platform;

pub const PATH: &str = "/var/lib/joinagent/grant.json";
pub const MACHINE_TOKEN: &str = "/var/lib/joinagent/machine-token";
/// It lasts minutes, so it stays in memory.
pub const BOOTSTRAP_TOKEN: &str = "/run/joinagent/bootstrap-token.json";
/// The digest of the secret in a request that is under way. The endpoint reads it through the guest agent.
pub const PROOF: &str = "/run/joinagent/join-proof";
pub const FILES: [&str; 3] = [PATH, MACHINE_TOKEN, BOOTSTRAP_TOKEN];

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Grant {
    pub machine: MachineIdentity,
    pub name: String,
    /// The group's settings, with the distribution and the CA pin.
    pub config: Value,
}

/// Its times are since this boot.
#[derive(Serialize, Deserialize)]
pub struct BootstrapToken {
    pub token: String,
    pub granted: Duration,
    pub lifetime: Duration,
}

impl Grant {
    /// One that came with a cloned disk does not count.
    pub fn load(files: &FileView) -> Result<Option<Grant>, Fault> {
        // Other users cannot see into its directory, and check what they can see.
        if !files.exists(PATH) {
            return Ok(None);
        }
        let grant: Option<Grant> =
            super::read(files, PATH, "Move it away; a node that has joined keeps its settings")?;
        Ok(grant.filter(|it| it.machine.matches(&platform::identity(files))))
    }

    /// The machine's own layers win over the group's, but not over its name and token.
    pub fn around(&self, own: Vec<Layer>) -> Vec<Layer> {
        let identity = json!({"node": {"name": self.name}, "control": {"token_file": MACHINE_TOKEN}});
        let [group, identity] =
            [&self.config, &identity].map(|it| Layer { name: PATH.to_owned(), text: it.to_string() });
        [vec![group], own, vec![identity]].concat()
    }
}

impl BootstrapToken {
    pub fn load(files: &FileView) -> Option<BootstrapToken> {
        serde_json::from_str(&files.peek(BOOTSTRAP_TOKEN)?).ok()
    }

    /// From 0 when it is new, to 1 when it expires.
    pub fn share_used(&self, now: Duration) -> f32 {
        now.saturating_sub(self.granted).div_duration_f32(self.lifetime)
    }
}
