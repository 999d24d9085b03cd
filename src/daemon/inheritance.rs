//! Files of an earlier join: whose they are, and whether they are kept, moved aside or reported.

use std::time::Duration;

use super::agent::{Agent, Attempt, BOOT_IS_OVER};
use super::saved::{Progress, Saved};
use super::socket;
use crate::bootstrap::identity::{self, Decision, Found, Owner};
use crate::cluster::{self, Job, PASSWORD_FILE, Phase, credentials};
use crate::faults::{Code, Fault};
use crate::host::HostError;
use crate::host::systemd::Verb;
use crate::platform;
use crate::template::hold;

const STOP_LIMIT: Duration = Duration::from_secs(100);

impl Agent {
    /// For `join --again`. The node password stays, since the server may still hold it.
    pub async fn leave(&mut self, job: &Job) -> Attempt {
        let files = &self.host.files.clone();
        if !credentials::obstacles(job).is_empty() {
            let kept = format!(
                "the node is left as it is until the new join can work; to call that off: rm {}",
                socket::AGAIN
            );
            job.server().await.map_err(|fault| fault.evidence(kept))?;
        }
        let anothers = Saved::load_anothers(files)?;
        if let Some(parents_job) = job_of_other_distribution(job, anothers.as_ref()) {
            self.clear(&parents_job).await?;
        }
        self.disable_node_unit(job).await?;
        self.move_join_aside(job, "before-join-again").await?;
        let is_anothers = anothers.is_some();
        let node_password =
            self.saved.node_password.clone().or_else(|| files.peek(PASSWORD_FILE).filter(|_| !is_anothers));
        self.saved = Saved::new(platform::identity(files));
        self.save(|saved| saved.node_password = node_password)?;
        self.inbox.watched_node.send_replace(None);
        self.unready_since = None;
        Ok([BOOT_IS_OVER, socket::AGAIN].iter().try_for_each(|path| files.remove(path))?)
    }

    pub async fn move_join_aside(&self, job: &Job, label: &str) -> Result<String, HostError> {
        let _uninterrupted = job.memory.hold_off_interruptions();
        let earlier = self.saved.distribution.filter(|it| *it != job.distribution);
        let earlier = earlier.map(|it| cluster::of(it).layout(&job.host.files, &job.settings));
        let mut paths = Vec::new();
        for layout in earlier.iter().chain([&job.layout]) {
            stop(job, &layout.unit).await?;
            paths.extend(layout.join_files.iter().cloned());
        }
        let dir = job.host.files.move_aside(&paths, label)?;
        hold::release(&job.host.files).map(|()| dir)
    }

    /// Applies the identity table to a machine that has not begun to join.
    pub async fn clear_the_way(&mut self, job: &mut Job, wanted: Option<&str>) -> Attempt {
        let files = &self.host.files.clone();
        let anothers = Saved::load_anothers(files)?;
        let parent = anothers.as_ref().filter(|it| it.progress >= Progress::Joining);
        if let Some(parents_job) = job_of_other_distribution(job, parent) {
            if !may_clear_anothers(job) {
                let summary = format!("the disk holds another machine's {} node", parents_job.distribution);
                let fault = Fault::new(Code::StaleClusterState, summary);
                return Err(fault.evidence_lines(credentials::obstacles(&parents_job)).into());
            }
            self.clear(&parents_job).await?;
        }
        let parents_name = parent.and_then(Saved::node_name);
        // The parent's Node may have had a suffix after the very name that is wanted here.
        let wanted = if parent.is_some_and(|it| it.name.as_deref() == wanted) {
            parents_name.as_deref()
        } else {
            wanted
        };
        let saved = match anothers {
            Some(_) => identity::Saved::Anothers { joined_as: parents_name.as_deref() },
            None => identity::Saved::Nothing,
        };
        let (own, obstacles) =
            (credentials::read(files, &job.layout.kubeconfig), credentials::obstacles(job));
        let is_allowed = |code| job.settings.allows_repair(code);
        // Credentials that are known to be another machine's are not used, not even to ask about them.
        let may_ask = |name: &str| {
            parents_name.as_deref() != Some(name)
                || (is_allowed(Code::IdentityChanged) && wanted.is_none_or(|wanted| wanted == name))
        };
        let found = match &own {
            Some(own) if !may_ask(&own.name) => Found::Credentials { name: &own.name, owner: Owner::Unknown },
            Some(own) => Found::Credentials { name: &own.name, owner: own.owner(job).await },
            None if obstacles.is_empty() => Found::Nothing,
            None => Found::Leftovers,
        };
        let mut decision = identity::decide(saved, found, wanted);
        let mut summary = "the machine holds files from a join that is not known to be its own";
        if let (Decision::Adopt, Some(own)) = (decision, &own)
            && own.is_for_another_cluster(job).await
        {
            decision = Decision::Stale { may_clear: false };
            summary = "the machine is a node of another cluster than the configured one";
        }
        let name = own.as_ref().map_or("", |own| &own.name);
        match decision {
            // Its credentials are gone, but its unit may still be set up to join as the parent.
            Decision::Join if parent.is_some() => {
                Ok(self.disable_node_unit(job).await.and_then(|()| hold::release(files))?)
            }
            Decision::Join => Ok(()),
            Decision::Adopt => self.keep_node(job, name, None),
            Decision::IdentityChanged { is_safe_to_keep: true } if is_allowed(Code::IdentityChanged) => {
                hold::release(files)?;
                job.host.systemd.ask(Verb::Start, &job.layout.unit).await?;
                self.keep_node(job, name, anothers)?;
                self.board.repaired(
                    Code::IdentityChanged,
                    format!("kept the credentials of {name} for this machine"),
                );
                Ok(())
            }
            Decision::IdentityChanged { is_safe_to_keep } => {
                // Two kubelets must not share a Node. With this one silent, a live Node is the other's.
                stop(job, &job.layout.unit).await?;
                let fault = anothers.unwrap_or_default().identity_changed(&self.saved.machine);
                let outlook = "its Node still shows signs of life, or the cluster cannot be asked; a silent one takes a minute to show";
                let fault = fault.evidence(format!("{} is stopped meanwhile", job.layout.unit));
                Err(fault
                    .evidence_lines(
                        (!is_safe_to_keep && is_allowed(Code::IdentityChanged)).then_some(outlook),
                    )
                    .retryable(is_allowed(Code::IdentityChanged))
                    .into())
            }
            Decision::MoveAsideAndJoin if may_clear_anothers(job) => self.clear(job).await,
            Decision::Stale { may_clear: false } if is_allowed(Code::StaleClusterState) => {
                self.clear(job).await
            }
            decision => {
                let is_unknown = decision == Decision::Stale { may_clear: true };
                let unknown = "that cluster does not say whose they are; `joinagent join --again` moves them aside regardless";
                Err(Fault::new(Code::StaleClusterState, summary)
                    .evidence_lines(own.as_ref().map(|own| {
                        format!("the kubelet's certificate is for {}, at {}", own.name, own.server)
                    }))
                    .evidence_lines(is_unknown.then_some(unknown))
                    .evidence_lines(obstacles)
                    .retryable(is_unknown)
                    .into())
            }
        }
    }

    /// After a reboot in mid-join, k3s would get new credentials with the other machine's name and password.
    async fn disable_node_unit(&self, job: &Job) -> Result<(), HostError> {
        if job.host.systemd.unit(&job.layout.unit).await?.is_switchable() {
            job.host.systemd.ask(Verb::Disable, &job.layout.unit).await?;
        }
        Ok(())
    }

    async fn clear(&self, job: &Job) -> Attempt {
        self.disable_node_unit(job).await?;
        let dir = self.move_join_aside(job, "stale").await?;
        self.board.repaired(Code::StaleClusterState, format!("moved another join's files to {dir}"));
        Ok(())
    }

    /// Takes the node on this disk as this machine's, changing nothing but the saved state.
    fn keep_node(&mut self, job: &mut Job, name: &str, earlier: Option<Saved>) -> Attempt {
        let machine = self.saved.machine.clone();
        let adopted = || Saved::adopted(&job.host.files, machine.clone(), job.distribution, name);
        self.saved = earlier.unwrap_or_else(adopted);
        let settings = self.tree.clone();
        self.save(|saved| {
            saved.machine = machine;
            saved.settings.get_or_insert(settings);
            saved.progress = if saved.has_joined() { saved.progress } else { Progress::Registered };
        })?;
        job.phase = Phase::Joined;
        Ok(())
    }
}

/// The parent's node, if it is of another distribution and there is something left of it.
fn job_of_other_distribution(job: &Job, parent: Option<&Saved>) -> Option<Job> {
    let other = parent?.distribution.filter(|it| *it != job.distribution)?;
    Some(Job::new(&job.host, job.settings.clone(), other)).filter(|it| !credentials::obstacles(it).is_empty())
}

/// With proof of another machine, only an explicit `false` stops the repair.
fn may_clear_anothers(job: &Job) -> bool {
    job.settings.repairs.get(&Code::StaleClusterState).is_none_or(|on| on.0)
}

async fn stop(job: &Job, unit: &str) -> Result<(), HostError> {
    if !job.host.systemd.unit(unit).await?.is_stopped() {
        job.host.systemd.complete(Verb::Stop, unit, STOP_LIMIT).await?;
    }
    Ok(())
}
