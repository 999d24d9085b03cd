//! What `seal` leaves for the template's next boot and for its clones.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::units::Link;
use crate::bootstrap::identity::MachineIdentity;
use crate::config::Settings;
use crate::daemon::saved;
use crate::faults::{Code, Fault};
use crate::host::{Files, HostError};
use crate::platform;

/// Apart from the saved state, which each clone replaces with its own.
pub(super) const PATH: &str = "/var/lib/joinagent/seal.json";

#[derive(Serialize, Deserialize)]
pub struct Seal {
    format: u64,
    /// Unknown for an image that was sealed from outside.
    pub(super) template: Option<MachineIdentity>,
    /// The template's names, which no clone takes for its own.
    pub(super) names: BTreeSet<String>,
    /// By the program's fingerprint. They spare each clone the wait for two large programs to start.
    #[serde(default)]
    pub versions: BTreeMap<String, String>,
    /// This and the rest is what `--undo` puts back.
    pub(super) disabled: Vec<Link>,
    pub(super) machine_id: Option<String>,
    pub(super) agent_was_running: bool,
}

impl Seal {
    pub(super) fn new() -> Seal {
        Seal {
            format: saved::FORMAT,
            template: None,
            names: BTreeSet::new(),
            versions: BTreeMap::new(),
            disabled: Vec::new(),
            machine_id: None,
            agent_was_running: false,
        }
    }

    pub fn load(files: &Files) -> Result<Option<Seal>, Fault> {
        saved::read(files, PATH, "Restore it, or move it away, and seal the template again")
    }

    pub(super) fn store(&self, files: &Files) -> Result<(), HostError> {
        saved::write(files, PATH, self)
    }

    /// Whether this is the very machine that was sealed.
    pub fn is_template(&self, files: &Files) -> bool {
        self.template.as_ref().is_some_and(|template| template.matches(&platform::identity(files)))
    }

    pub fn refuse_names(&self, settings: &mut Settings) {
        settings.node.refuse_names.0.extend(self.names.iter().cloned());
    }

    pub fn booted_again() -> Fault {
        Fault::new(
            Code::TemplateUnsealed,
            "the template has been booted since it was sealed, and needs sealing again",
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::fake::Scratch;

    #[test]
    fn a_seal_of_format_1_opens_whole() {
        let scratch = Scratch::new();
        scratch
            .write("/var/lib/joinagent/seal.json", include_str!("../../tests/fixtures/seal-format-1.json"));
        let Seal { format, template, names, versions, disabled, machine_id, agent_was_running } =
            Seal::load(&scratch.host.files).unwrap().unwrap();
        let macs = vec!["52:54:00:00:00:01".to_owned(), "52:54:00:00:00:02".to_owned()];
        assert_eq!(template, Some(MachineIdentity::new(Some("0a1b2c3d-1111-4222-8333-444455556666"), macs)));
        assert_eq!(Vec::from_iter(names), ["golden", "golden.lan"]);
        assert_eq!(versions["/usr/bin/kubelet 59195684 1765000000.000000000"], "1.34.3");
        assert!(disabled == [Link::new("multi-user.target", "k3s-agent.service")]);
        assert_eq!(machine_id.unwrap(), "5f0c1d2e3a4b4c5d8e6f708192a3b4c5");
        assert_eq!((format, agent_was_running), (1, true));
    }
}
