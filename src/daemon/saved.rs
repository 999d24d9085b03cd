//! What the agent remembers over a reboot. Each fact is saved before the effect that needs it.

use std::collections::BTreeSet;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::bootstrap::identity::MachineIdentity;
use crate::cluster::PASSWORD_FILE;
use crate::config::Distribution;
use crate::faults::{Code, Fault};
use crate::host::{Files, HostError, PRIVATE, STATE_DIR};

pub const PATH: &str = "/var/lib/joinagent/state.json";
pub const FORMAT: u64 = 1;

#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Progress {
    #[default]
    NotStarted,
    /// The intent: whatever join files exist from here on are this machine's.
    Joining,
    Registered,
    /// The Node has been Ready.
    Ready,
    /// The last hook has run.
    Finished,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Saved {
    format: u64,
    pub machine: MachineIdentity,
    pub progress: Progress,
    pub distribution: Option<Distribution>,
    /// The name that the host carries.
    pub name: Option<String>,
    /// What the Node's name has after it.
    pub suffix: Option<String>,
    pub node_password: Option<String>,
    /// Digests of the hooks that have succeeded.
    pub hooks: BTreeSet<String>,
    /// The settings of the join, without the token.
    pub settings: Option<Value>,
    /// The node was joined by other means, and its host is not ours to rename.
    pub is_adopted: bool,
}

impl Saved {
    pub fn new(machine: MachineIdentity) -> Saved {
        Saved { format: FORMAT, machine, ..Saved::default() }
    }

    /// A node that was joined by other means.
    pub fn adopted(files: &Files, machine: MachineIdentity, distribution: Distribution, name: &str) -> Saved {
        Saved {
            name: Some(name.to_owned()),
            distribution: Some(distribution),
            node_password: files.peek(PASSWORD_FILE).filter(|_| distribution != Distribution::Kubeadm),
            progress: Progress::Finished,
            is_adopted: true,
            ..Saved::new(machine)
        }
    }

    pub fn load(files: &Files) -> Result<Option<Saved>, Fault> {
        read(files, PATH, "Restore it, or move it away; a node that has joined is then adopted")
    }

    /// `load`, without another machine's.
    pub fn load_own(files: &Files) -> Result<Option<Saved>, Fault> {
        Ok(Saved::load(files)?.filter(|saved| saved.machine.matches(&crate::platform::identity(files))))
    }

    /// What was saved on another machine, and came here with the disk.
    pub fn load_anothers(files: &Files) -> Result<Option<Saved>, Fault> {
        Ok(Saved::load(files)?.filter(|saved| !saved.machine.matches(&crate::platform::identity(files))))
    }

    pub fn identity_changed(&self, here: &MachineIdentity) -> Fault {
        let summary =
            format!("this disk joined as {} in another machine", self.node_name().unwrap_or_default());
        Fault::new(Code::IdentityChanged, summary)
            .evidence(format!("it was {}; this machine is {here}", self.machine))
    }

    pub fn store(&self, files: &Files) -> Result<(), HostError> {
        write(files, PATH, self)
    }

    pub fn has_joined(&self) -> bool {
        self.progress >= Progress::Registered
    }

    pub fn node_name(&self) -> Option<String> {
        let name = self.name.as_deref()?;
        Some(
            self.suffix.as_ref().map_or_else(
                || name.to_owned(),
                |suffix| crate::bootstrap::naming::with_suffix(name, suffix),
            ),
        )
    }
}

/// State that cannot be read never counts as absent: that could lead to a wrong repair.
pub fn read<T: DeserializeOwned>(files: &Files, path: &str, if_damaged: &str) -> Result<Option<T>, Fault> {
    let Some(bytes) = files.read_bytes(path)? else { return Ok(None) };
    let unusable =
        |why: &str| Fault::new(Code::StaleClusterState, format!("{path} {why}, so nothing is repaired"));
    let tree: Value = serde_json::from_slice(&bytes).unwrap_or_default();
    if let Some(newer) = tree["format"].as_u64().filter(|&format| format > FORMAT) {
        let fault = unusable(&format!("has format {newer}, from a newer joinagent"));
        return Err(fault.remedy("Install that version of joinagent again."));
    }
    let damaged = |_| {
        unusable("is damaged").remedy(format!("{if_damaged}")).command(format!("mv {path} {path}.damaged"))
    };
    serde_json::from_value(tree).map(Some).map_err(damaged)
}

pub fn write(files: &Files, path: &str, state: &impl Serialize) -> Result<(), HostError> {
    if !files.exists(STATE_DIR) {
        files.create_dir(STATE_DIR, 0o700)?;
    }
    files.write(path, serde_json::to_string_pretty(state).unwrap_or_default() + "\n", PRIVATE).map(drop)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::config::{Merged, overlay};
    use crate::host::fake::Scratch;

    /// Nodes keep this file over upgrades: add a fixture for a new format, and never edit one.
    const FORMAT_1: &str = include_str!("../../tests/fixtures/state-format-1.json");

    fn stored_settings() -> Value {
        serde_json::from_str::<Value>(FORMAT_1).unwrap()["settings"].take()
    }

    #[test]
    fn state_of_format_1_opens_whole() {
        let scratch = Scratch::new();
        scratch.write("/var/lib/joinagent/state.json", FORMAT_1);
        let macs = vec!["52:54:00:00:00:01".to_owned(), "52:54:00:00:00:02".to_owned()];
        let expected = Saved {
            format: 1,
            machine: MachineIdentity::new(Some("0a1b2c3d-1111-4222-8333-444455556666"), macs),
            progress: Progress::Finished,
            distribution: Some(Distribution::K3s),
            name: Some("worker-1".to_owned()),
            suffix: Some("0badcafe".to_owned()),
            node_password: Some("a-stored-node-password".to_owned()),
            hooks: ["66e94dab5b2cf409fff437899657f505fbcfed6c033d0258393eb1851f0bce8d".to_owned()].into(),
            settings: Some(stored_settings()),
            is_adopted: true,
        };
        let saved = Saved::load(&scratch.host.files).unwrap().unwrap();
        assert!(saved == expected, "{:#}", json!(saved));
        assert_eq!(saved.node_name().unwrap(), "worker-1-0badcafe");

        let names = json!(["not_started", "joining", "registered", "ready", "finished"]);
        assert_eq!(
            serde_json::from_value::<Vec<Progress>>(names).unwrap(),
            [
                Progress::NotStarted,
                Progress::Joining,
                Progress::Registered,
                Progress::Ready,
                Progress::Finished
            ]
        );
    }

    #[test]
    fn settings_of_format_1_keep_every_value() {
        let settings = Merged::from_tree(stored_settings()).unwrap().settings;
        let passwords = settings.registries.values().filter_map(|it| it.password.as_ref());
        assert_eq!(passwords.map(|it| it.expose()).collect::<Vec<_>>(), ["a-stored-registry-password"]);
        assert_eq!(settings.report.webhooks[0].url.expose(), "https://hooks.example.com/a-stored-hook");

        // Values are stored as they were typed. All but these also show that way.
        let mut expected = stored_settings();
        for (pointer, value) in [
            ("/cluster/server", json!("https://192.0.2.10:6443")),
            ("/control/allow_plain_http", json!(true)),
            ("/control/name_lookup", json!(true)),
            ("/hooks/after_ready/0/attempts", json!(3)),
            ("/hooks/before_join/0/attempts", json!(3)),
            ("/hooks/prepare/0/attempts", json!(3)),
            ("/registries/docker.io/password", json!("********")),
            ("/repairs/swap-enabled", json!(false)),
            ("/report/cluster_api", json!(true)),
            ("/report/console", json!(false)),
            ("/report/events", json!(false)),
            ("/report/webhooks/0/allow_plain_http", json!(true)),
            ("/report/webhooks/0/url", json!("********")),
            ("/wait_for_cloud_init", json!(true)),
        ] {
            *expected.pointer_mut(pointer).unwrap() = value;
        }
        // Keys that the file lacks are no difference.
        let mut whole = json!(settings);
        overlay(&mut whole, &expected);
        assert_eq!(json!(settings), whole);
    }
}
