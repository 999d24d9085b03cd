//! k3s and RKE2, which share their agent.

mod agent_config;
mod complaints;
mod install;
mod kubelet_config;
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
use crate::config::lint::Lint;
use crate::config::{Distribution, Server, Settings};
use crate::facts::{Facts, credentials, unit_trouble};
use crate::faults::{Fault, Secret};
use crate::host::systemd::{UNIT_TIMEOUT, Verb};
use crate::host::{FileView, HostError, unit_files};
use crate::lifecycle::Outcome;
use crate::lifecycle::naming::Holder;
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

    /// k3s's installer names it `k3s-NAME.service` when it is given `INSTALL_K3S_NAME`.
    fn unit(self, files: &FileView) -> String {
        let (dir, usual) = ("/etc/systemd/system", format!("{}-agent.service", self.0));
        let runs_the_agent = |unit: &String| {
            let words = unit_files::words(files, unit, "ExecStart");
            words.first().is_some_and(|it| it.ends_with(&format!("/{}", self.0)))
                && words.iter().any(|it| it == "agent")
        };
        let is_enabled = |unit: &String| files.has_entry(&format!("{dir}/multi-user.target.wants/{unit}"));
        let names = files.list(dir).into_iter().filter_map(|path| Some(path.rsplit_once('/')?.1.to_owned()));
        let named =
            names.filter(|it| it.starts_with("k3s-") && it.ends_with(".service")).filter(runs_the_agent);
        named.max_by_key(|it| (is_enabled(it), *it == usual)).unwrap_or(usual)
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
            // RKE2's is an add-on with large images.
            pod_network_grace: Duration::from_secs(if self.0 == Distribution::K3s { 120 } else { 300 }),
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
        let balancer = config["lb-server-port"].to_string().trim_matches('"').parse().unwrap_or(6444u16);
        let mut ports = vec![balancer, 10010, 10248, 10250, 10256];
        let mut logs = vec![(format!("{agent}/containerd/containerd.log"), "containerd exited")];
        if self.0 == Distribution::Rke2 {
            ports.push(balancer.saturating_sub(1));
            logs.push((format!("{agent}/logs/kubelet.log"), "Kubelet exited"));
        }
        Layout {
            logs,
            unit: self.unit(files),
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

    /// k3s writes flannel's CNI file, which makes the Node Ready, before it runs flannel.
    fn has_started_pod_network(&self, facts: &Facts) -> Option<bool> {
        let (files, etc) = (&facts.files, format!("{}/agent/etc", facts.layout.data_dir));
        let is_in_use = files.exists(&format!("{etc}/cni/net.d/10-flannel.conflist"))
            && files.peek(&format!("{etc}/containerd/config.toml"))?.contains("agent/etc/cni/net.d");
        is_in_use.then(|| files.exists("/run/flannel/subnet.env"))
    }

    async fn probe(&self, facts: &Facts) -> Result<ServerFacts, Fault> {
        // The agent of a registered node goes on with the token that it has.
        let placed = facts.secret_in(&self.token_path(), crate::faults::Code::TokenMalformed);
        let token = match placed
            .ok()
            .filter(|_| facts.lifecycle.has_registered() && !facts.settings.cluster.has_token())
        {
            Some(placed) => Ok(placed),
            None => facts.token().await,
        };
        let may_be_dead = facts.lifecycle.is_member()
            || (facts.lifecycle.has_registered() && facts.settings.cluster.from_control.0);
        match async { probe::probe(facts, &token?).await }.await {
            Err(fault) if may_be_dead => match probe::probe_as_node(facts).await {
                Some(told) => Ok(ServerFacts { token_fault: Some(fault), ..told }),
                None => Err(fault),
            },
            result => result,
        }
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

    fn flag_files(&self, files: &FileView) -> Vec<String> {
        let dir = self.config_dir();
        [format!("{dir}/config.yaml")]
            .into_iter()
            .chain(files.list(&format!("{dir}/config.yaml.d")))
            .collect()
    }

    fn lint(&self, settings: &Settings) -> Vec<Lint> {
        let at = |cause: &str| Lint::refusal(&["cluster", "token"], cause).before_join();
        Vec::from_iter(settings.cluster.token.as_ref().and_then(|it| match token::Token::parse(it) {
            Err(fault) => Some(at(&fault.summary)),
            Ok(token) => token.ca_hash.is_none().then(|| {
                at("has no CA hash, so the server cannot be verified; the whole token starts with K10")
                    .refusing_if(false)
            }),
        }))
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
            systemd.complete(Verb::Stop, unit, UNIT_TIMEOUT).await?;
            remove_useless_credentials(facts, applier).await?;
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

/// The agent fetches missing ones anew. It does not flush them, so a power cut can leave them empty. And the server
/// refuses a kubelet's certificate that has no Node, after which some releases fail to fall back on the token.
async fn remove_useless_credentials(facts: &Facts, applier: &Applier) -> Result<(), HostError> {
    let is_orphaned =
        !credentials::obstacles(facts).is_empty() && credentials::holder(facts).await == Holder::Free;
    let is_useless = |path: &&String| {
        (is_orphaned && path.contains("/client-kubelet."))
            || facts.files.locate(path).symlink_metadata().is_ok_and(|it| it.len() == 0)
    };
    for path in facts.layout.join_files.iter().filter(is_useless) {
        applier.remove(path).await?;
    }
    Ok(())
}
