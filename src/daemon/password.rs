//! The node password of k3s and RKE2: which one a join uses, and what follows when the server rejects it.

use ring::hmac;

use super::endpoint::Release;
use super::pass::{Attempt, Pass};
use crate::changes::{Change, FileChange, Reader};
use crate::config::OnNameConflict;
use crate::distro::{PASSWORD_DIR, PASSWORD_FILE};
use crate::facts::{Facts, credentials, parse_version};
use crate::faults::{Code, Fault, Secret, fault};
use crate::host::{PRIVATE, kernel};
use crate::lifecycle::naming::Holder;
use crate::state::notes;

impl Pass<'_> {
    /// A password from before the agent had one is the template's, unless this machine's Node shows otherwise.
    pub async fn settle_found_password(&mut self, holder: &Holder) -> Attempt {
        let files = &self.facts.files.clone();
        let found = [
            PASSWORD_FILE.to_owned(),
            format!("{PASSWORD_DIR}/id"),
            format!("{}/agent/node-password.txt", self.facts.layout.data_dir),
        ];
        if self.saved.node_password.is_some() || !found.iter().any(|path| files.exists(path)) {
            return Ok(());
        }
        if matches!(holder, Holder::Ours { .. })
            || !self.facts.settings.allows_repair(Code::NodePasswordRejected)
        {
            return Ok(self.save(|saved| saved.node_password = files.peek(PASSWORD_FILE)).await?);
        }
        // Clones that shared a password and a name would silently share a Node.
        let (dir, changes) = Change::set_aside(files, &found, "baked-password");
        self.apply("node password", Code::NodePasswordRejected.name(), changes).await?;
        self.context
            .status
            .repaired(Code::NodePasswordRejected, format!("moved the template's node password to {dir}"));
        Ok(())
    }

    /// Saved before the agent can send it: the server keeps the first that it sees.
    pub async fn place_password(&mut self, holder: &Holder) -> Attempt {
        let was_accepted = !credentials::obstacles(&self.facts).is_empty();
        let password = match (&self.facts.settings.node.password_secret_file, &self.saved.node_password) {
            (Some(_), _)
                if matches!(holder, Holder::Unknown | Holder::Held { is_live: true, .. })
                    && !was_accepted =>
            {
                let summary = format!(
                    "`{}` may have a live holder, whom a derived password would displace",
                    self.facts.node_name
                );
                return Err(Fault::new(Code::NodeNameTaken, summary)
                    .remedy("Wait: a machine that is gone shows as such within a minute. Or give this one another name.")
                    .into());
            }
            (Some(path), _) if !was_accepted => {
                derived(&fleet_secret(&self.facts, &path.0)?, &self.facts.node_name)
            }
            (_, Some(saved)) => saved.clone(),
            (_, None) => kernel::random_hex::<16>()?,
        };
        let content = format!("{}\n", Secret::new(&password).expose());
        self.save(|saved| saved.node_password = Some(password)).await?;
        let file = FileChange::new(PASSWORD_FILE, content, PRIVATE)
            .secret()
            .read_by(Reader::Unit(self.facts.layout.unit.clone()));
        Ok(self.apply("node password", "node.name", vec![file.into()]).await?)
    }

    pub async fn password_rejected(&mut self, holder: &Holder, faults: Vec<Fault>) -> Attempt {
        let (name, program) = (&self.facts.node_name.clone(), self.facts.distribution);
        let policy = self.facts.settings.node.on_name_conflict;
        // A fresh suffix that is rejected too points at another cause.
        if policy == OnNameConflict::Rename && self.saved.suffix.is_none() {
            return self.rename().await;
        }
        let version = self.facts.known_server().and_then(|told| parse_version(told.version.as_deref()?));
        let will_be_swept =
            *holder == Holder::Free && version.is_some_and(|it| sweeps_orphans(it.minor, it.patch));
        let complaint =
            faults.into_iter().filter(|it| it.code == Code::NodePasswordRejected).flat_map(|it| it.evidence);
        let held = if let Holder::Held { description, .. } = holder { Some(description) } else { None };
        let outlook = "no Node has that name, so the server drops the password by itself within 11 minutes";
        let mut fault = fault!(
            Code::NodePasswordRejected,
            "the server holds another machine's password for the name `{name}`"
        )
        .evidence_lines(complaint.take(1))
        .evidence_lines(held.map(|description| format!("its holder is not Ready: {description}")))
        .evidence_lines(will_be_swept.then_some(outlook))
        .remedy("If the earlier machine is gone, run this on a server; the join then goes on by itself")
        .command(format!("kubectl delete node {name} --ignore-not-found"))
        .command(format!(
            "kubectl -n kube-system delete secret {name}.node-password.{program} --ignore-not-found"
        ))
        .retryable(will_be_swept);
        if policy == OnNameConflict::Release {
            let (context, machine) = (self.context, self.saved.machine.to_string());
            match context.events.endpoint.release(context.host(), &self.facts, &machine).await {
                Release::Granted => {
                    let summary =
                        format!("the control endpoint released the name {name} from its earlier holder");
                    self.context.status.repaired(Code::NodePasswordRejected, summary);
                    // A restart spares the distribution's own back-off, and leaves its old complaints behind.
                    self.context.applier.note(&notes::restart(&self.facts.layout.unit))?;
                    return self.try_again_at_once();
                }
                Release::Withheld(reason) => fault = fault.evidence(reason).retryable(true),
            }
        }
        Err(fault.into())
    }
}

/// A placeholder would make every node's password guessable. A real secret may have such marks within it.
fn fleet_secret(facts: &Facts, path: &str) -> Result<Secret, Fault> {
    let secret = facts.secret_in(path, Code::ConfigInvalid)?;
    let text = secret.expose();
    if crate::config::is_placeholder(text)
        && text.starts_with(['<', '$', '{'])
        && text.ends_with(['>', '}', ')'])
    {
        return Err(fault!(Code::ConfigInvalid, "{path} holds a placeholder that was never filled in"));
    }
    Ok(secret)
}

fn derived(secret: &Secret, name: &str) -> String {
    let key = hmac::Key::new(hmac::HMAC_SHA256, secret.expose().as_bytes());
    hex::encode(&hmac::sign(&key, format!("joinagent node password\0{name}").as_bytes()).as_ref()[..16])
}

/// From these releases on, a server removes passwords that have no Node.
fn sweeps_orphans(minor: u64, patch: u64) -> bool {
    minor >= 35
        || [(31, 14), (32, 10), (33, 6), (34, 2)].iter().any(|&(line, first)| minor == line && patch >= first)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unfilled_fleet_secret_is_refused() {
        let scratch = crate::host::fake::Scratch::new();
        let facts = scratch.facts(crate::config::Distribution::K3s, "");
        for (text, is_taken) in [("<fleet-secret>", false), ("${secret}", false), ("x9<Lq>7-random", true)] {
            scratch.write("/secret", text);
            assert_eq!(fleet_secret(&facts, "/secret").is_ok(), is_taken, "{text}");
        }
    }

    #[test]
    fn the_derived_password_never_changes_between_releases() {
        assert_eq!(derived(&Secret::new("a-fleet-secret"), "worker-1"), "7dd563edc83f686620659b87f27fe62a");
        assert_ne!(derived(&Secret::new("a-fleet-secret"), "worker-2"), "7dd563edc83f686620659b87f27fe62a");
    }
}
