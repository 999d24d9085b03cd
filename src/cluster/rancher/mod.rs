//! k3s and RKE2, which share their agent.

mod agent_config;
mod complaints;
mod install;
mod probe;
#[cfg(test)]
mod tests;
pub(crate) mod token;

use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use serde_json::{Value, json};

pub use agent_config::read_yaml;

use super::{Cluster, Job, Layout, ServerFacts, credentials, diagnose};
use crate::bootstrap::Outcome;
use crate::config::{Distribution, Settings};
use crate::faults::{Code, Fault};
use crate::host::systemd::Verb;
use crate::host::{Files, HostError, PRIVATE};

pub const PASSWORD_DIR: &str = "/etc/rancher/node";
pub const PASSWORD_FILE: &str = "/etc/rancher/node/password";
/// The agent reaches the server through a local proxy, so this is the name that it verifies.
pub(super) const TLS_NAME: &str = "127.0.0.1";
/// Covers the pause since the last attempt.
const LOOK_BACK: Duration = Duration::from_secs(3);

#[derive(Clone, Copy)]
pub struct Rancher(pub Distribution);

impl Rancher {
    fn config_dir(self) -> String {
        format!("/etc/rancher/{}", self.0)
    }

    /// It stays after the join: without its token file the agent does not start.
    fn token_file(self) -> String {
        format!("{}/joinagent-token", self.config_dir())
    }
}

#[async_trait(?Send)]
impl Cluster for Rancher {
    fn layout(&self, files: &Files, settings: &Settings) -> Layout {
        let config = self.agent_config(files, settings).unwrap_or_default();
        let data_dir =
            config["data-dir"].as_str().map_or_else(|| format!("/var/lib/rancher/{}", self.0), str::to_owned);
        let agent = format!("{data_dir}/agent");
        let is_credential =
            |path: &String| [".crt", ".key", ".kubeconfig"].iter().any(|ending| path.ends_with(ending));
        let balancers = files
            .list(&format!("{agent}/etc"))
            .into_iter()
            .filter(|path| path.ends_with("load-balancer.json"));
        let mut ports = vec![6444, 10010, 10248, 10250, 10256];
        ports.extend((self.0 == Distribution::Rke2).then_some(6443));
        Layout {
            unit: format!("{}-agent.service", self.0),
            kubeconfig: format!("{agent}/kubelet.kubeconfig"),
            join_files: files.list(&agent).into_iter().filter(is_credential).chain(balancers).collect(),
            obstacles: vec![format!("{agent}/client-kubelet.crt")],
            node_files: vec![
                self.token_file(),
                format!("{}/{}", self.config_dir(), agent_config::DROP_IN),
                format!("{agent}/node-password.txt"),
            ],
            data_dir,
            ports,
        }
    }

    fn own_settings(&self, files: &Files) -> Value {
        agent_config::as_settings(*self, files)
    }

    fn agent_config(&self, files: &Files, settings: &Settings) -> Result<Value, Fault> {
        agent_config::effective(*self, files, Some(&settings.cluster.extra_config))
    }

    async fn kubelet_defaults(&self, job: &Job) -> Option<Value> {
        let is_hardened = job.agent_switch("protect-kernel-defaults")
            || job.agent_setting("profile").as_str().is_some_and(|it| it.starts_with("cis"));
        Some(
            json!({"failSwapOn": false, "protectKernelDefaults": is_hardened, "resolvConf": job.agent_setting("resolv-conf")}),
        )
    }

    async fn probe(&self, job: &Job) -> Result<ServerFacts, Fault> {
        probe::probe(job, &job.token().await?).await
    }

    async fn install(&self, job: &Job) -> Result<(), Outcome> {
        install::install(job).await
    }

    async fn join(&self, job: &Job) -> Result<(), Outcome> {
        let (files, systemd, unit) = (&job.host.files, &job.host.systemd, &job.layout.unit);
        self.place_token(job).await?;
        agent_config::write(*self, job).await?;
        let mut since = SystemTime::now() - LOOK_BACK;
        if files.exists(&Job::restart_note(unit)) || systemd.unit(unit).await?.is_stopped() {
            // Stopped first, so that the old process's complaints are not taken for the new one's.
            systemd.complete(Verb::Stop, unit, Duration::from_secs(100)).await?;
            remove_empty_credentials(job)?;
            since = SystemTime::now();
            systemd.ask(Verb::Start, unit).await?;
            files.remove(&Job::restart_note(unit))?;
        }
        (job.announce)(format!("waiting for {unit} to register the node"));
        let registered = async {
            while !credentials::is_registered(job).await {
                if systemd.unit(unit).await.is_ok_and(|unit| unit.has_crashed()) {
                    return Err(Outcome::Failed(
                        diagnose::unit_trouble(job, unit, since - complaints::LISTENING_PERIOD).await,
                    ));
                }
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
            Ok(())
        };
        tokio::select! {
            result = registered => result,
            outcome = complaints::listen(job, since) => Err(outcome?),
        }
    }

    async fn complete(&self, job: &Job) -> Result<(), Fault> {
        Ok(job.host.files.flush(&job.layout.data_dir)?)
    }

    async fn settle_token(&self, job: &Job, was_edited: bool) -> Result<(), Fault> {
        if was_edited && job.settings.cluster.has_token() && job.host.files.exists(&self.token_file()) {
            let token = job.token().await?;
            // The agent would not start again with a token that its server refuses.
            probe::probe(job, &token)
                .await
                .map_err(|fault| fault.evidence("the token of the join stays in use"))?;
            job.host.files.write(&self.token_file(), token.expose(), PRIVATE)?;
        }
        Ok(())
    }
}

impl Rancher {
    /// A token command may print a new token each time, which is no reason to restart the agent.
    async fn place_token(self, job: &Job) -> Result<(), Fault> {
        let (token, path) = (job.token().await?, self.token_file());
        if job.settings.cluster.token_command.is_some()
            && let Ok(placed) = job.secret_in(&path, Code::TokenMalformed)
            && (placed == token || probe::probe(job, &placed).await.is_ok())
        {
            return Ok(());
        }
        Ok(job.write_for(&job.layout.unit, &path, token.expose(), PRIVATE)?)
    }
}

/// The agent does not flush its keys and certificates, so a power cut can leave them empty. It fetches missing ones anew.
fn remove_empty_credentials(job: &Job) -> Result<(), HostError> {
    let files = &job.host.files;
    let is_empty = |path: &&String| files.locate(path).symlink_metadata().is_ok_and(|it| it.len() == 0);
    job.layout.join_files.iter().filter(is_empty).try_for_each(|path| files.remove(path))
}
