//! The `ready` and `finish` stages, which the guard goes on running.

use std::time::{Duration, SystemTime};

use super::agent::{Agent, Attempt, BOOT_IS_OVER};
use super::hooks::Moment;
use super::saved::Progress;
use crate::bootstrap::Outcome;
use crate::bootstrap::readiness::{PATIENCE, Readiness};
use crate::cluster::{Job, credentials, unit_trouble};
use crate::faults::{Code, Fault, Stage};
use crate::host::{PRIVATE, PUBLIC, kernel};
use crate::platform::config_files::JOIN_LAYER;
use crate::{checks, config};

impl Agent {
    pub async fn await_ready(&mut self, job: &Job) -> Attempt {
        let (activity, fault) = match self.look_at_node(job).await {
            Ok(Readiness::Ready) => {
                self.unready_since = None;
                self.board.warn(Stage::Ready, Vec::new());
                if self.saved.progress < Progress::Ready {
                    self.save(|saved| saved.progress = Progress::Ready)?;
                }
                return Ok(());
            }
            Ok(Readiness::NotYet { activity, fault }) => (activity, fault),
            Err(fault) if fault.retryable => ("waiting for the API server", fault),
            Err(fault) => return Err(fault.into()),
        };
        let now = kernel::uptime();
        let is_early = now < *self.unready_since.get_or_insert(now) + PATIENCE;
        let name = &job.layout.unit;
        let unit = job.host.systemd.unit(name).await?;
        if unit.has_crashed() {
            let causes = unit_trouble(job, name, SystemTime::now() - Duration::from_secs(60)).await;
            // It is restarted, and may have met a passing fault of the boot.
            return Err(Outcome::Failed(causes.into_iter().map(|it| it.retryable(true)).collect()));
        }
        if is_early {
            (job.announce)(activity.to_owned());
            return Err(Outcome::Pending);
        }
        if unit.is_stopped() {
            let stopped = Fault::new(Code::Unknown, format!("{name} is stopped")).evidence(fault.summary);
            return Err(stopped
                .remedy("joinagent does not start it on a joined node")
                .command(format!("systemctl start {name}"))
                .into());
        }
        if fault.code == Code::CniNotReady && self.saved.progress == Progress::Registered {
            self.check(Stage::Ready, job, Vec::new()).await?;
        }
        Err(self.with_deeper_cause(job, fault).await)
    }

    /// A Node's condition says that something is wrong, and the journal often says what.
    async fn with_deeper_cause(&self, job: &Job, fault: Fault) -> Outcome {
        let mut faults = unit_trouble(job, &job.layout.unit, SystemTime::now() - PATIENCE).await;
        let is_about_the_node = fault.code.entry().stage >= Stage::Join;
        faults.retain(|cause| {
            is_about_the_node
                && cause.code != fault.code
                && !matches!(cause.code, Code::Unknown | Code::CniNotReady)
        });
        faults.push(fault);
        // Reading the journal is too costly for every other second.
        Outcome::Aborted(faults.into_iter().map(|it| it.retryable(true)).collect())
    }

    async fn look_at_node(&self, job: &Job) -> Result<Readiness, Fault> {
        let (readiness, client) = credentials::readiness(job).await?;
        // The watch keeps its connection, and takes the newest certificate when it reconnects.
        self.inbox.watched_node.send_if_modified(|watched| {
            let is_same = watched
                .as_ref()
                .is_some_and(|(old, name)| old.base() == client.base() && *name == job.node_name);
            *watched = Some((client, job.node_name.clone()));
            !is_same
        });
        Ok(readiness)
    }

    pub async fn finish(&mut self, job: &Job) -> Attempt {
        let files = &self.host.files.clone();
        if self.cloud_init_was_over {
            files.write(BOOT_IS_OVER, "", PUBLIC)?;
        }
        let was_edited =
            std::mem::take(&mut self.has_unapplied_edit) && self.saved.progress == Progress::Finished;
        if !self.saved.is_adopted && (was_edited || self.saved.progress < Progress::Finished) {
            let logins = if was_edited { checks::renew_logins(job).await } else { Ok(()) };
            let token = job.cluster.settle_token(job, was_edited).await;
            self.board.warn(Stage::Finish, logins.err().into_iter().chain(token.err()).collect());
        }
        if let Some(arguments) = files.peek(JOIN_LAYER).and_then(|text| serde_json::from_str(&text).ok())
            && files.write(JOIN_LAYER, config::without_token(arguments).to_string(), PRIVATE)?
        {
            super::watchers::refresh_fingerprint(files, &self.inbox);
        }
        if self.saved.progress < Progress::Finished {
            self.run_hooks(Moment::AfterReady, job).await?;
        }
        let settings = self.tree.clone();
        Ok(self.save(|saved| (saved.progress, saved.settings) = (Progress::Finished, Some(settings)))?)
    }
}
