//! The `config` stage.

#[cfg(test)]
mod tests;

use std::time::Duration;

use super::agent::{Agent, Attempt};
use super::saved::{Progress, Saved};
use super::{socket, watchers};
use crate::bootstrap::Outcome;
use crate::cluster::{self, Job, Phase};
use crate::config::{self, ConfigError, Merged};
use crate::faults::{Code, Fault, Stage};
use crate::host::kernel;
use crate::platform;
use crate::platform::cloud_init::{self, Step};
use crate::platform::drive;
use crate::platform::gather::{self, Circumstances, Gathered};

/// Files arrive in pieces, and one after another. An error is held back until they have settled.
const SETTLING_TIME: Duration = Duration::from_millis(1200);
const CLOUD_INIT_PATIENCE: Duration = Duration::from_secs(60);
/// A device that keeps udev busy for longer is taken to be stuck, and no drive.
const DRIVE_PATIENCE: Duration = Duration::from_secs(30);

impl Agent {
    pub async fn configure(&mut self) -> Attempt {
        let files = &self.host.files.clone();
        if let Some(marker) = cluster::control_plane_marker(files) {
            return self.idle(format!(
                "this is a control-plane machine ({marker} exists), which joinagent never touches"
            ));
        }
        self.saved = Saved::load_own(files)?.unwrap_or_else(|| Saved::new(platform::identity(files)));
        let is_leaving = files.exists(socket::AGAIN);
        let is_joined = self.saved.has_joined() && !is_leaving;
        let gathered = self.gather(is_joined).await;
        let current = self.inbox.layers.merge(files);
        let source_warnings = self.judge_sources(gathered, is_joined, current.as_ref().ok())?;
        if let Ok(merged) = &current {
            watchers::watch_secret_files(files, &self.inbox, merged.settings.secret_files());
            self.last_good = Some(merged.clone());
        }
        self.cloud_init_was_over = !cloud_init::is_pending(&self.host, Step::Final).await;
        let (merged, distribution, mut warnings) =
            match (self.saved.settings.as_ref(), self.saved.distribution) {
                (Some(joined), Some(distribution)) if is_joined => {
                    let (merged, warnings) = self.settings_after_join(joined, current.err())?;
                    (merged, distribution, warnings)
                }
                _ => {
                    // They may be the reason why there is no configuration.
                    self.board.warn(Stage::Config, source_warnings.clone());
                    let merged = self.settings_before_join(current).await?;
                    let distribution = cluster::select(files, &merged.settings).map_err(Fault::from)?;
                    (merged, distribution, Vec::new())
                }
            };
        self.board.configure(&merged.settings, Some(distribution));
        warnings.extend(merged.settings.unsupported().map(|key| {
            Fault::new(Code::ConfigInvalid, format!("{key} has no effect in this version of joinagent"))
                .remedy("Remove the key, or upgrade joinagent.")
        }));
        warnings.extend(source_warnings);
        self.board.warn(Stage::Config, warnings);
        if merged.settings.wait_for_cloud_init.0 && !self.cloud_init_was_over && !self.saved.has_joined() {
            self.board.announce(Stage::Config, "waiting for cloud-init's packages and runcmd");
            return Err(Outcome::Pending);
        }

        let mut job = Job::new(&self.host, merged.settings, distribution);
        job.memory = self.memory.clone();
        job.phase = match self.saved.progress {
            Progress::NotStarted => Phase::Before,
            _ if is_leaving => Phase::Before,
            Progress::Joining => Phase::Joining,
            _ => Phase::Joined,
        };
        if self.saved.progress >= Progress::Ready && !is_leaving {
            self.board.was_ready();
        }
        (self.job, self.tree) = (Some(job), config::without_token(merged.tree));
        Ok(())
    }

    async fn gather(&self, is_joined: bool) -> Gathered {
        let (files, has_cloud_init) = (&self.host.files, cloud_init::is_in_use(&self.host).await);
        let until = self.started + DRIVE_PATIENCE;
        // A joined node has its name, and a later pass finds the drive.
        if !has_cloud_init && !is_joined && kernel::uptime() < until && drive::may_be_coming(files) {
            self.board
                .announce(Stage::Config, "waiting for the disks, one of which may hold the configuration");
            drive::wait(files, until).await;
        }
        let gathered = gather::gather(files, Circumstances { has_cloud_init, is_joined }).await;
        // What has just arrived is no edit that should restart this pass.
        if gathered.is_new && gathered.failure.is_none() && !is_joined {
            watchers::refresh_fingerprint(files, &self.inbox);
        }
        gathered
    }

    /// A source that has not answered holds up the join, unless name and cluster are known without it.
    fn judge_sources(
        &self,
        gathered: Gathered,
        is_joined: bool,
        known: Option<&Merged>,
    ) -> Attempt<Vec<Fault>> {
        let is_complete =
            known.is_some_and(|it| it.settings.node.name.is_some() && it.settings.require_cluster().is_ok());
        match gathered.failure {
            Some(fault) if !is_joined && !is_complete => {
                self.report_as_configured(known);
                Err(fault.into())
            }
            failure => Ok(gathered.warnings.into_iter().chain(failure).collect()),
        }
    }

    /// A wait or a fault has to reach the sinks that are known so far.
    fn report_as_configured(&self, known: Option<&Merged>) {
        if let Some(Merged { settings, .. }) = known {
            let distribution = cluster::select(&self.host.files, settings).ok();
            self.board.configure(settings, distribution.filter(|_| settings.names_a_cluster()));
        }
    }

    fn idle<T>(&self, why: String) -> Attempt<T> {
        self.board.announce(Stage::Config, why);
        Err(Outcome::Idle)
    }

    async fn settings_before_join(&self, current: Result<Merged, ConfigError>) -> Attempt<Merged> {
        self.report_as_configured(current.as_ref().ok());
        if cloud_init::is_pending(&self.host, Step::WriteFiles).await {
            if kernel::uptime() > self.started + CLOUD_INIT_PATIENCE {
                let fault = Fault::new(
                    Code::FirstBootIncomplete,
                    "cloud-init has not reached write_files, which may bring the configuration",
                );
                return Err(fault
                    .evidence("it waits for the network and for its data source")
                    .evidence_lines(cloud_init::errors(&self.host.files))
                    .into());
            }
            self.board.announce(Stage::Config, "waiting for cloud-init to write its files");
            return Err(Outcome::Pending);
        }
        let complete = current.and_then(|merged| match &merged.settings.cluster {
            cluster if cluster.server.is_none() && !cluster.has_token() => Ok(None),
            _ => merged.settings.require_cluster().map(|()| Some(merged)),
        });
        match complete {
            Ok(Some(merged)) => Ok(merged),
            Ok(None) => self.idle(
                "no cluster is configured yet: write /etc/joinagent/config.yaml, or run `joinagent join`"
                    .to_owned(),
            ),
            Err(_) if self.inbox.was_edited_within(SETTLING_TIME) => Err(Outcome::Pending),
            Err(error) => Err(Fault::from(error).into()),
        }
    }

    fn settings_after_join(
        &self,
        joined: &serde_json::Value,
        error: Option<ConfigError>,
    ) -> Result<(Merged, Vec<Fault>), Fault> {
        let (merged, changed) = match &self.last_good {
            Some(current) => config::after_join(joined, current, self.saved.progress == Progress::Finished)?,
            None => (Merged::from_tree(joined.clone())?, Vec::new()),
        };
        let invalid = error.map(|error| Fault::from(error).evidence("the last good settings stay in force"));
        let summary = format!("edits to {} came after the join, and are not in force", changed.join(", "));
        Ok((
            merged,
            invalid
                .into_iter()
                .chain((!changed.is_empty()).then(|| Fault::new(Code::ConfigChanged, summary)))
                .collect(),
        ))
    }
}
