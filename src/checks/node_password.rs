//! The node password of k3s and RKE2 is the one that the agent saved.
//!
//! The server remembers the first password that it saw for a name, so a new one cures nothing.

use crate::checks::prelude::*;
use crate::distro::PASSWORD_FILE;
use crate::lifecycle::Lifecycle;

/// The agent copies this file of old releases over the password at each start.
fn legacy_file(facts: &Facts) -> String {
    format!("{}/agent/node-password.txt", facts.layout.data_dir)
}

pub async fn observe(facts: &Facts) -> Observation {
    let files = &facts.files;
    let fault = |summary: String| {
        Fault::new(Code::NodePasswordRejected, summary)
            .remedy("Restore it from joinagent's copy")
            .command("joinagent doctor --repair")
    };
    let Some(saved) = facts.password.as_ref().filter(|_| facts.features.has_node_password) else {
        // A join replaces it.
        if !matches!(facts.lifecycle, Lifecycle::Joining { .. })
            && facts.features.has_node_password
            && files.read(PASSWORD_FILE)?.is_some_and(|text| text.trim().is_empty())
        {
            let summary = format!("{PASSWORD_FILE} is empty, which the server refuses");
            let remedy =
                "Restore it from a backup. Without one, remove the file, and delete the Node on a server.";
            return Finding::fault(Fault::new(Code::NodePasswordRejected, summary).remedy(remedy)).into();
        }
        return Err(Trouble::Skipped("joinagent has saved no node password"));
    };
    let summary = match (files.peek(PASSWORD_FILE), files.peek(&legacy_file(facts))) {
        (_, Some(legacy)) if legacy != saved.expose() => {
            format!("{} would overwrite the node password", legacy_file(facts))
        }
        (Some(current), _) if current == saved.expose() => return Ok(Vec::new()),
        (Some(_), _) => format!("{PASSWORD_FILE} was overwritten"),
        (None, _) => format!("{PASSWORD_FILE} was lost"),
    };
    let (_, mut changes) = Change::set_aside(files, &[legacy_file(facts)], "node-password");
    changes.push(FileChange::new(PASSWORD_FILE, format!("{}\n", saved.expose()), PRIVATE).secret().into());
    Finding::fault(fault(summary))
        .repaired_by(format!("restored {PASSWORD_FILE} from joinagent's copy"), changes)
        .into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::testing::*;
    use crate::faults::Secret;

    #[tokio::test]
    async fn a_lost_or_overwritten_password_is_restored() {
        for other_file in ["/unrelated", PASSWORD_FILE, "/var/lib/rancher/k3s/agent/node-password.txt"] {
            let scratch = Scratch::new();
            scratch.write(other_file, "another-password\n");
            let mut facts = scratch.facts(K3s, "");
            facts.password = Some(Secret::new("the-saved-password"));
            assert_repairs("node password", Code::NodePasswordRejected, &scratch, &mut facts).await;
            assert_eq!(
                (scratch.read(PASSWORD_FILE).as_str(), scratch.mode(PASSWORD_FILE)),
                ("the-saved-password\n", PRIVATE)
            );
        }
    }
}
