//! What `seal` leaves for the template's next boot and for its clones.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::config::Settings;
use crate::lifecycle::identity::MachineIdentity;

use crate::faults::{Code, Fault};
use crate::host::{FileView, Files, HostError};
use crate::platform;

/// Apart from the saved state, which each clone replaces with its own.
pub const PATH: &str = "/var/lib/joinagent/seal.json";

/// One of the links that enable a unit.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Link {
    pub path: String,
    pub target: String,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Seal {
    /// Unknown for an image that was sealed from outside.
    pub template: Option<MachineIdentity>,
    /// The template's names, which no clone takes for its own.
    pub names: BTreeSet<String>,
    /// By the program's fingerprint. They spare each clone the wait for two large programs to start.
    #[serde(default)]
    pub versions: BTreeMap<String, String>,
    /// This and the rest is what `--undo` puts back.
    pub disabled: Vec<Link>,
    pub machine_id: Option<String>,
    pub agent_was_running: bool,
}

impl Seal {
    pub fn load(files: &FileView) -> Result<Option<Seal>, Fault> {
        super::read(files, PATH, "Restore it, or move it away, and seal the template again")
    }

    pub fn store(&self, files: &Files) -> Result<(), HostError> {
        super::write(files, PATH, &super::text(self))
    }

    /// Whether this is the very machine that was sealed. A restored copy may keep the UUID, but gets NICs of its own.
    pub fn is_template(&self, files: &FileView) -> bool {
        let here = platform::identity(files);
        self.template
            .as_ref()
            .is_some_and(|template| template.matches(&here) && template.may_share_a_nic(&here))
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
        let Seal { template, names, versions, disabled, machine_id, agent_was_running } =
            Seal::load(&scratch.host.files).unwrap().unwrap();
        let macs = vec!["52:54:00:00:00:01".to_owned(), "52:54:00:00:00:02".to_owned()];
        assert_eq!(template, Some(MachineIdentity::new(Some("0a1b2c3d-1111-4222-8333-444455556666"), macs)));
        assert_eq!(Vec::from_iter(names), ["golden", "golden.lan"]);
        assert_eq!(versions["/usr/bin/kubelet 59195684 1765000000.000000000"], "1.34.3");
        assert!(disabled == [Link::new("multi-user.target", "k3s-agent.service")]);
        assert_eq!(machine_id.unwrap(), "5f0c1d2e3a4b4c5d8e6f708192a3b4c5");
        assert!(agent_was_running);
    }
}
