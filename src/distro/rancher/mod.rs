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

use super::{Distro, Features, Layout, ServerFacts};
use crate::changes::{Applier, FileChange};
use crate::config::{Distribution, Server, Settings};
use crate::facts::{Facts, credentials, unit_trouble};
use crate::faults::{Fault, Secret};
use crate::host::systemd::Verb;
use crate::host::{FileView, HostError};
use crate::lifecycle::Outcome;
use crate::state::notes;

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
    fn token_path(self) -> String {
        format!("{}/joinagent-token", self.config_dir())
    }
}

#[async_trait(?Send)]
impl Distro for Rancher {
    fn features(&self) -> Features {
        Features {
            kubelet: if self.0 == Distribution::K3s { "k3s" } else { "rke2" },
            join_tool: None,
            config_dir: "/etc/rancher",
            embeds_runtime: true,
            embeds_pod_network: true,
            prepares_kernel: true,
            picks_resolver: true,
            has_node_password: true,
            tls_name: Some(TLS_NAME),
        }
    }

    fn layout(&self, files: &FileView, settings: &Settings) -> Layout {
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
                self.token_path(),
                format!("{}/{}", self.config_dir(), agent_config::DROP_IN),
                format!("{agent}/node-password.txt"),
            ],
            data_dir,
            ports,
        }
    }

    fn own_settings(&self, files: &FileView) -> Value {
        agent_config::as_settings(*self, files)
    }

    fn agent_config(&self, files: &FileView, settings: &Settings) -> Result<Value, Fault> {
        agent_config::effective(*self, files, Some(&settings.cluster.extra_config))
    }

    async fn kubelet_defaults(&self, facts: &Facts) -> Option<Value> {
        let is_hardened = facts.agent_switch("protect-kernel-defaults")
            || facts.agent_setting("profile").as_str().is_some_and(|it| it.starts_with("cis"));
        Some(
            json!({"failSwapOn": false, "protectKernelDefaults": is_hardened, "resolvConf": facts.agent_setting("resolv-conf")}),
        )
    }

    async fn probe(&self, facts: &Facts) -> Result<ServerFacts, Fault> {
        // The agent of a registered node goes on with the token that it has.
        let placed = facts.secret_in(&self.token_path(), crate::faults::Code::TokenMalformed);
        let token = match placed
            .ok()
            .filter(|_| facts.lifecycle.has_registered() && !facts.settings.cluster.has_token())
        {
            Some(placed) => placed,
            None => facts.token().await?,
        };
        probe::probe(facts, &token).await
    }

    fn api_behind_proxy(&self, endpoint: &Server) -> Option<Server> {
        Some(if self.0 == Distribution::Rke2 { endpoint.with_port(6443) } else { endpoint.clone() })
    }

    fn token_file(&self) -> Option<String> {
        Some(self.token_path())
    }

    async fn try_token(&self, facts: &Facts, token: &Secret) -> Result<(), Fault> {
        probe::probe(facts, token).await.map(drop)
    }

    async fn config_files(&self, facts: &Facts) -> Result<Vec<FileChange>, Fault> {
        agent_config::files(*self, facts).await
    }

    async fn install(&self, facts: &Facts, applier: &Applier) -> Result<(), Outcome> {
        install::install(facts, applier).await
    }

    async fn join(&self, facts: &Facts, applier: &Applier) -> Result<(), Outcome> {
        let (files, systemd, unit) = (&applier.host.files, &applier.host.systemd, &facts.layout.unit);
        agent_config::refuse_overrides(*self, facts)?;
        let mut since = SystemTime::now() - LOOK_BACK;
        if notes::awaits_restart(files, unit) || systemd.unit(unit).await?.is_stopped() {
            // Stopped first, so that the old process's complaints are not taken for the new one's.
            systemd.complete(Verb::Stop, unit, Duration::from_secs(100)).await?;
            remove_empty_credentials(facts, applier).await?;
            since = SystemTime::now();
            systemd.ask(Verb::Start, unit).await?;
            files.remove(&notes::restart(unit))?;
        }
        (facts.announce)(format!("waiting for {unit} to register the node"));
        let registered = async {
            while !credentials::is_registered(facts).await {
                if systemd.unit(unit).await.is_ok_and(|unit| unit.has_crashed()) {
                    return Err(Outcome::Failed(
                        unit_trouble(facts, unit, since - complaints::LISTENING_PERIOD).await,
                    ));
                }
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
            Ok(())
        };
        tokio::select! {
            result = registered => result,
            outcome = complaints::listen(facts, since) => Err(outcome?),
        }
    }

    async fn complete(&self, facts: &Facts, applier: &Applier) -> Result<(), Fault> {
        let dir = facts.layout.data_dir.clone();
        Ok(applier.on_disk(move |files| files.flush(&dir)).await.map(drop)?)
    }

    async fn reconfigure(&self, facts: &Facts, applier: &Applier) -> Result<(), Outcome> {
        agent_config::refuse_overrides(*self, facts)?;
        // Not waited for: the agent counts as started only once its Node is up.
        applier.host.systemd.ask(Verb::Restart, &facts.layout.unit).await?;
        Ok(applier.remove(&notes::restart(&facts.layout.unit)).await?)
    }
}

/// The agent does not flush its keys and certificates, so a power cut can leave them empty. It fetches missing ones anew.
async fn remove_empty_credentials(facts: &Facts, applier: &Applier) -> Result<(), HostError> {
    let is_empty = |path: &&String| facts.files.locate(path).symlink_metadata().is_ok_and(|it| it.len() == 0);
    for path in facts.layout.join_files.iter().filter(is_empty) {
        applier.remove(path).await?;
    }
    Ok(())
}
