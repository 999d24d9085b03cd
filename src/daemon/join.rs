//! The `join` stage: hooks, the name, the node password, and the distribution's own join.

use ring::hmac;

use super::agent::{Agent, Attempt};
use super::endpoint::Release;
use super::hooks::Moment;
use super::saved::Progress;
use crate::bootstrap::Outcome;
use crate::bootstrap::naming::{self, Claim, Holder};
use crate::checks::{self, Mode, Scope};
use crate::cluster::{Job, PASSWORD_DIR, PASSWORD_FILE, Phase, credentials, parse_version};
use crate::config::OnNameConflict;
use crate::faults::{Code, Fault, Secret, Stage};
use crate::host::systemd::Verb;
use crate::host::{HostError, PRIVATE, kernel};

impl Agent {
    pub async fn join(&mut self, job: &mut Job) -> Attempt {
        let prepared = self.prepare_to_join(job).await;
        // A join that is held up shows the slow warnings too, since they may be its cause.
        if matches!(prepared, Err(Outcome::Failed(_))) {
            self.check_beside_join(job).await;
        }
        let holder = prepared?;
        self.save(|saved| saved.progress = Progress::Joining)?;
        match tokio::join!(biased; job.cluster.join(job), self.check_beside_join(job)).0 {
            Ok(()) => self.registered(job).await,
            Err(Outcome::Failed(faults))
                if faults.iter().any(|fault| fault.code == Code::NodePasswordRejected) =>
            {
                self.password_rejected(job, &holder, faults).await
            }
            Err(outcome) => Err(outcome),
        }
    }

    async fn prepare_to_join(&mut self, job: &mut Job) -> Result<Holder, Outcome> {
        self.run_hooks(Moment::BeforeJoin, job).await?;
        let holder = credentials::holder(job).await;
        let now = kernel::uptime();
        let is_contested = matches!(holder, Holder::Held { is_ready: true, .. });
        self.name_contested_since = is_contested.then(|| self.name_contested_since.unwrap_or(now));
        let contested_for = now.saturating_sub(self.name_contested_since.unwrap_or(now));
        let warnings = match naming::claim(
            &job.node_name,
            &holder,
            job.distribution,
            job.settings.node.on_name_conflict,
            contested_for,
        ) {
            Claim::Go => Vec::new(),
            Claim::GoWithWarning(warning) => vec![warning],
            Claim::Rename => return self.rename(job).await,
            Claim::Refuse(fault) => return Err(fault.into()),
        };
        self.check(Stage::Join, job, warnings).await?;
        if !job.is_kubeadm() {
            self.settle_found_password(job, &holder)?;
            self.place_password(job, &holder)?;
        }
        Ok(holder)
    }

    async fn check_beside_join(&self, job: &Job) {
        let mut warnings = Vec::new();
        for entry in checks::ALL.iter().filter(|entry| entry.scope == Scope::BesideJoin) {
            let found = checks::run(entry, job, Mode::Guard { repair: false }).await.warnings;
            warnings.extend(found.into_iter().map(|warning| Fault { stage: entry.stage, ..warning }));
        }
        self.board.warn_beside_join(warnings);
    }

    /// Enabled only now, so that a template or a failed clone never starts it by itself.
    pub async fn registered(&mut self, job: &mut Job) -> Attempt {
        let _uninterrupted = job.memory.hold_off_interruptions();
        job.cluster.complete(job).await?;
        let (systemd, unit) = (&job.host.systemd, &job.layout.unit);
        let state = systemd.unit(unit).await?;
        if state.is_switchable() {
            systemd.ask(Verb::Enable, unit).await?;
        }
        if state.is_stopped() {
            systemd.ask(Verb::Start, unit).await?;
        }
        let settings = self.tree.clone();
        self.save(|saved| (saved.progress, saved.settings) = (Progress::Registered, Some(settings)))?;
        job.phase = Phase::Joined;
        Ok(())
    }

    async fn rename<T>(&mut self, job: &Job) -> Result<T, Outcome> {
        self.add_suffix()?;
        (job.announce)(format!("the name {} is taken; trying another", job.node_name));
        self.try_again_at_once()
    }

    fn try_again_at_once<T>(&self) -> Result<T, Outcome> {
        self.inbox.post(|mail| mail.node = true);
        Err(Outcome::Pending)
    }

    /// A password from before the agent had one is the template's, unless this machine's Node shows otherwise.
    pub fn settle_found_password(&mut self, job: &Job, holder: &Holder) -> Result<(), HostError> {
        let files = &job.host.files;
        let found = [
            PASSWORD_FILE.to_owned(),
            format!("{PASSWORD_DIR}/id"),
            format!("{}/agent/node-password.txt", job.layout.data_dir),
        ];
        if self.saved.node_password.is_some() || !found.iter().any(|path| files.exists(path)) {
            return Ok(());
        }
        if matches!(holder, Holder::Ours { .. }) || !job.settings.allows_repair(Code::NodePasswordRejected) {
            return self.save(|saved| saved.node_password = files.peek(PASSWORD_FILE));
        }
        // Clones that shared a password and a name would silently share a Node.
        let dir = files.move_aside(&found, "baked-password")?;
        self.board
            .repaired(Code::NodePasswordRejected, format!("moved the template's node password to {dir}"));
        Ok(())
    }

    /// Saved before the agent can send it: the server keeps the first that it sees.
    fn place_password(&mut self, job: &Job, holder: &Holder) -> Attempt {
        let was_accepted = !credentials::obstacles(job).is_empty();
        let password = match (&job.settings.node.password_secret_file, &self.saved.node_password) {
            (Some(_), _)
                if matches!(holder, Holder::Unknown | Holder::Held { is_live: true, .. })
                    && !was_accepted =>
            {
                let summary = format!(
                    "`{}` may have a live holder, whom a derived password would displace",
                    job.node_name
                );
                return Err(Fault::new(Code::NodeNameTaken, summary)
                    .remedy("Wait: a machine that is gone shows as such within a minute. Or give this one another name.")
                    .into());
            }
            (Some(path), _) if !was_accepted => derived(&fleet_secret(job, &path.0)?, &job.node_name),
            (_, Some(saved)) => saved.clone(),
            (_, None) => kernel::random_hex::<16>()?,
        };
        let content = format!("{}\n", Secret::new(&password).expose());
        self.save(|saved| saved.node_password = Some(password))?;
        Ok(job.write_for(&job.layout.unit, PASSWORD_FILE, &content, PRIVATE)?)
    }

    async fn password_rejected(&mut self, job: &Job, holder: &Holder, faults: Vec<Fault>) -> Attempt {
        let (name, program, policy) = (&job.node_name, job.distribution, job.settings.node.on_name_conflict);
        // A fresh suffix that is rejected too points at another cause.
        if policy == OnNameConflict::Rename && self.saved.suffix.is_none() {
            return self.rename(job).await;
        }
        let version = job.known_server().and_then(|facts| parse_version(facts.version.as_deref()?));
        let will_be_swept =
            *holder == Holder::Free && version.is_some_and(|it| sweeps_orphans(it.minor, it.patch));
        let mut fault =
            Fault::new(
                Code::NodePasswordRejected,
                format!("the server holds another machine's password for the name `{name}`"),
            )
            .evidence_lines(
                faults
                    .into_iter()
                    .filter(|it| it.code == Code::NodePasswordRejected)
                    .flat_map(|it| it.evidence)
                    .take(1),
            )
            .evidence_lines(if let Holder::Held { description, .. } = holder {
                Some(format!("its holder is not Ready: {description}"))
            } else {
                None
            })
            .evidence_lines(will_be_swept.then_some(
                "no Node has that name, so the server drops the password by itself within 11 minutes",
            ))
            .remedy("If the earlier machine is gone, run this on a server; the join then goes on by itself")
            .command(format!("kubectl delete node {name} --ignore-not-found"))
            .command(format!(
                "kubectl -n kube-system delete secret {name}.node-password.{program} --ignore-not-found"
            ))
            .retryable(will_be_swept);
        if policy == OnNameConflict::Release {
            match self.inbox.endpoint.release(job, &self.saved.machine.to_string()).await {
                Release::Granted => {
                    let summary =
                        format!("the control endpoint released the name {name} from its earlier holder");
                    self.board.repaired(Code::NodePasswordRejected, summary);
                    // A restart spares the distribution's own back-off, and leaves its old complaints behind.
                    job.note_restart(&job.layout.unit)?;
                    return self.try_again_at_once();
                }
                Release::Withheld(reason) => fault = fault.evidence(reason).retryable(true),
            }
        }
        Err(fault.into())
    }
}

/// A placeholder would make every node's password guessable. A real secret may have such marks within it.
fn fleet_secret(job: &Job, path: &str) -> Result<Secret, Fault> {
    let secret = job.secret_in(path, Code::ConfigInvalid)?;
    let text = secret.expose();
    if crate::config::is_placeholder(text)
        && text.starts_with(['<', '$', '{'])
        && text.ends_with(['>', '}', ')'])
    {
        return Err(Fault::new(
            Code::ConfigInvalid,
            format!("{path} holds a placeholder that was never filled in"),
        ));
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
        let job = Job::sample(&scratch, crate::config::Distribution::K3s, "");
        for (text, is_taken) in [("<fleet-secret>", false), ("${secret}", false), ("x9<Lq>7-random", true)] {
            scratch.write("/secret", text);
            assert_eq!(fleet_secret(&job, "/secret").is_ok(), is_taken, "{text}");
        }
    }

    #[test]
    fn the_derived_password_never_changes_between_releases() {
        assert_eq!(derived(&Secret::new("a-fleet-secret"), "worker-1"), "7dd563edc83f686620659b87f27fe62a");
        assert_ne!(derived(&Secret::new("a-fleet-secret"), "worker-2"), "7dd563edc83f686620659b87f27fe62a");
    }
}
