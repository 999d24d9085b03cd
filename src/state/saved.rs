//! What the agent remembers over a reboot. Each fact is saved before the effect that needs it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::config::{self, Distribution, Merged};
use crate::distro::{self, PASSWORD_FILE};
use crate::faults::{Code, Fault, fault};
use crate::host::{FileView, Files, HostError};
use crate::lifecycle::identity::MachineIdentity;
use crate::lifecycle::node_metadata::NodeMetadata;
use crate::lifecycle::{Event, Lifecycle, Member, naming};

pub const PATH: &str = "/var/lib/joinagent/state.json";

/// The lifecycle as format 1 spells it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Progress {
    #[default]
    NotStarted,
    Joining,
    Registered,
    Ready,
    Finished,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Saved {
    pub machine: MachineIdentity,
    progress: Progress,
    pub distribution: Option<Distribution>,
    /// The name that the host carries.
    pub name: Option<String>,
    /// What the Node's name has after it.
    pub suffix: Option<String>,
    pub node_password: Option<String>,
    /// Digests of the hooks that have succeeded.
    pub hooks: BTreeSet<String>,
    /// The settings that the machine was last brought to, without token and registry passwords.
    pub settings: Option<Value>,
    is_adopted: bool,
    /// The labels and taints that the Node has been seen to take up, where they may differ from those of `settings`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub confirmed: Option<NodeMetadata>,
}

/// For an edit that no joined node can take up.
pub fn with_rejoin_remedy(fault: Fault) -> Fault {
    fault.remedy("Undo the edit. Or drain the node, and join anew").command("joinagent join --again")
}

impl Saved {
    pub fn new(machine: MachineIdentity) -> Saved {
        Saved { machine, ..Saved::default() }
    }

    /// A node that was joined by other means.
    pub fn adopted(
        files: &FileView,
        machine: MachineIdentity,
        distribution: Distribution,
        name: &str,
    ) -> Saved {
        let mut saved = Saved::new(machine);
        (saved.name, saved.distribution) = (Some(name.to_owned()), Some(distribution));
        saved.node_password =
            files.peek(PASSWORD_FILE).filter(|_| distro::of(distribution).features().has_node_password);
        saved.record(saved.lifecycle().on(Event::Adopted));
        saved
    }

    /// What outlasts a join that is given up: the server may still hold the password, and the Node keeps its labels.
    pub fn without_join(&self, files: &FileView, found_password: Option<String>) -> Saved {
        Saved {
            node_password: self.node_password.clone().or(found_password),
            confirmed: self.node_metadata(),
            ..Saved::new(crate::platform::identity(files))
        }
    }

    pub fn lifecycle(&self) -> Lifecycle {
        let is_finished = self.progress == Progress::Finished;
        match self.progress {
            Progress::NotStarted => Lifecycle::Unconfigured,
            Progress::Joining => Lifecycle::Joining { has_started: true },
            Progress::Registered => Lifecycle::Registered { is_edited: false },
            _ => Lifecycle::Member(Member { is_adopted: self.is_adopted, is_finished, ..Member::default() }),
        }
    }

    pub fn record(&mut self, lifecycle: Lifecycle) {
        self.is_adopted = lifecycle.is_adopted();
        self.progress = match lifecycle {
            Lifecycle::Joining { has_started: true } => Progress::Joining,
            Lifecycle::Registered { .. } => Progress::Registered,
            Lifecycle::Member(it) if it.is_finished => Progress::Finished,
            Lifecycle::Member(_) => Progress::Ready,
            _ => Progress::NotStarted,
        };
    }

    pub fn load(files: &FileView) -> Result<Option<Saved>, Fault> {
        super::read(files, PATH, "Restore it, or move it away; a node that has joined is then adopted")
    }

    /// `load`, without another machine's.
    pub fn load_own(files: &FileView) -> Result<Option<Saved>, Fault> {
        Ok(Saved::load(files)?.filter(|saved| saved.machine.matches(&crate::platform::identity(files))))
    }

    /// What was saved on another machine, and came here with the disk.
    pub fn load_anothers(files: &FileView) -> Result<Option<Saved>, Fault> {
        Ok(Saved::load(files)?.filter(|saved| !saved.machine.matches(&crate::platform::identity(files))))
    }

    pub fn identity_changed(&self, here: &MachineIdentity) -> Fault {
        let summary =
            format!("this disk joined as {} in another machine", self.node_name().unwrap_or_default());
        Fault::new(Code::IdentityChanged, summary)
            .evidence(format!("it was {}; this machine is {here}", self.machine))
    }

    pub fn store(&self, files: &Files) -> Result<(), HostError> {
        super::write(files, PATH, &super::text(self))
    }

    /// For a node that has registered: its settings, with the live ones of `current`, and warnings of the others.
    pub fn settings_in_force(
        &self,
        lifecycle: Lifecycle,
        current: Option<&Merged>,
    ) -> Result<Option<(Merged, Vec<Fault>)>, Fault> {
        let Some((joined, live)) = self.settings.as_ref().zip(lifecycle.live_settings()) else {
            return Ok(None);
        };
        let Some(current) = current else {
            return Ok(Some((Merged::from_tree(joined.clone())?, Vec::new())));
        };
        let (merged, pending) = config::in_force(joined, current, live)?;
        let changed = |keys: String| {
            fault!(Code::ConfigChanged, "edits to {keys} came after the join, and are not in force")
        };

        let applicable = (!pending.applicable.is_empty()).then(|| changed(pending.applicable.join(", ")));
        let applicable =
            applicable.map(|it| if lifecycle.is_adopted() { with_rejoin_remedy(it) } else { it });
        let fixed =
            (!pending.fixed.is_empty()).then(|| with_rejoin_remedy(changed(pending.fixed.join(", "))));
        Ok(Some((merged, applicable.into_iter().chain(fixed).collect())))
    }

    /// What the Node is known to have been given.
    pub fn node_metadata(&self) -> Option<NodeMetadata> {
        let of_settings =
            || Some(NodeMetadata::of(&Merged::from_tree(self.settings.clone()?).ok()?.settings));
        self.confirmed.clone().or_else(of_settings)
    }

    pub fn node_name(&self) -> Option<String> {
        let name = self.name.as_deref()?;
        Some(self.suffix.as_ref().map_or_else(|| name.to_owned(), |it| naming::with_suffix(name, it)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::Progress::*;
    use super::*;
    use crate::config::overlay;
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
            machine: MachineIdentity::new(Some("0a1b2c3d-1111-4222-8333-444455556666"), macs),
            progress: Progress::Finished,
            distribution: Some(Distribution::K3s),
            name: Some("worker-1".to_owned()),
            suffix: Some("0badcafe".to_owned()),
            node_password: Some("a-stored-node-password".to_owned()),
            hooks: ["66e94dab5b2cf409fff437899657f505fbcfed6c033d0258393eb1851f0bce8d".to_owned()].into(),
            settings: Some(stored_settings()),
            is_adopted: true,
            confirmed: None,
        };
        let saved = Saved::load(&scratch.host.files).unwrap().unwrap();
        assert!(saved == expected, "{:#}", json!(saved));
        assert_eq!(crate::state::text(&saved), FORMAT_1);
        assert_eq!(saved.node_name().unwrap(), "worker-1-0badcafe");

        let names = json!(["not_started", "joining", "registered", "ready", "finished"]);
        let states = [NotStarted, Joining, Registered, Ready, Finished];
        assert_eq!(serde_json::from_value::<Vec<Progress>>(names).unwrap(), states);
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
