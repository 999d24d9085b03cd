//! Clusters made by kubeadm.

mod discovery;
mod join_config;
mod kubelet;
mod lint;
mod member;
mod preflight;
mod serving_certificate;
#[cfg(test)]
mod tests;

use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use serde_json::{Value, json};

pub use discovery::split_token;
pub use kubelet::environment_files;

use super::{Distro, Features, Layout, ServerFacts};
use crate::changes::{Applier, Change, FileChange, Origin, Reader};
use crate::config::Settings;
use crate::config::lint::Lint;
use crate::facts::{Facts, connection_fault, credentials, from_lines, unit_trouble};
use crate::faults::{Code, Fault};
use crate::host::programs::Program;
use crate::host::systemd::{UNIT_TIMEOUT, Verb};
use crate::host::{FileView, Files, HostError, PRIVATE, PUBLIC};
use crate::lifecycle::Outcome;
use crate::lifecycle::naming::Holder;
use crate::state::{self, notes};

const KUBELET: &str = "kubelet.service";
const KUBECONFIG: &str = "/etc/kubernetes/kubelet.conf";
/// Holds the token.
const BOOTSTRAP_KUBECONFIG: &str = "/etc/kubernetes/bootstrap-kubelet.conf";
const CA: &str = "/etc/kubernetes/pki/ca.crt";
const KUBELET_CONFIG: &str = "/var/lib/kubelet/config.yaml";
const KUBELET_FLAGS: &str = "/var/lib/kubelet/kubeadm-flags.env";
const INSTANCE_CONFIG: &str = "/var/lib/kubelet/instance-config.yaml";
/// Holds the token, so it lives in memory.
const JOIN_CONFIG: &str = "/run/joinagent/kubeadm-join.json";
/// What the kubelet's flags are made from, kept so that a change of them is noticed.
const REGISTRATION: &str = "/var/lib/joinagent/node-registration.json";
const INTERRUPTED: &str = "/var/lib/joinagent/aside/interrupted-join";
/// Longer than any of kubeadm's own waits, which give a better message.
const JOIN_TIMEOUT: Duration = Duration::from_secs(15 * 60);
const REGISTRATION_TIMEOUT: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(500);

pub struct Kubeadm;

#[async_trait(?Send)]
impl Distro for Kubeadm {
    fn features(&self) -> Features {
        Features {
            kubelet: "kubelet",
            join_tool: Some("kubeadm"),
            config_dir: "/etc/kubernetes",
            embeds_runtime: false,
            embeds_pod_network: false,
            pod_network_grace: Duration::from_secs(120),
            prepares_kernel: false,
            picks_resolver: false,
            has_node_password: false,
            tls_name: None,
        }
    }

    fn layout(&self, _: &FileView, _: &Settings) -> Layout {
        let obstacles = [KUBECONFIG, BOOTSTRAP_KUBECONFIG, CA].map(str::to_owned);
        let others =
            [KUBELET_CONFIG, KUBELET_FLAGS, INSTANCE_CONFIG, "/var/lib/kubelet/pki"].map(str::to_owned);
        Layout {
            unit: KUBELET.to_owned(),
            kubeconfig: KUBECONFIG.to_owned(),
            join_files: obstacles.iter().cloned().chain(others).collect(),
            obstacles: obstacles.into(),
            node_files: Vec::new(),
            data_dir: "/var/lib/containerd".to_owned(),
            ports: vec![10248, 10250, 10256],
            logs: Vec::new(),
        }
    }

    fn own_settings(&self, files: &FileView) -> Value {
        let config = [KUBECONFIG, BOOTSTRAP_KUBECONFIG]
            .iter()
            .find_map(|path| crate::kube::Kubeconfig::parse(&files.peek(path)?).ok());
        json!({"cluster": {"server": config.map(|config| config.server)}})
    }

    fn agent_config(&self, _: &FileView, settings: &Settings) -> Result<Value, Fault> {
        Ok(Value::Object(settings.cluster.extra_config.clone()))
    }

    async fn kubelet_defaults(&self, facts: &Facts) -> Option<Value> {
        match facts.lifecycle.is_member() {
            true => serde_yaml::from_str(&facts.files.peek(KUBELET_CONFIG)?).ok(),
            false => facts.server().await.ok()?.kubelet.clone(),
        }
    }

    fn kubelet_drop_ins(&self, facts: &Facts) -> Value {
        kubelet::drop_ins(facts)
    }

    async fn probe(&self, facts: &Facts) -> Result<ServerFacts, Fault> {
        match credentials::own(facts) {
            Some(own) => discovery::probe_as_node(facts, own).await,
            None => discovery::probe(facts).await,
        }
    }

    fn spare_token_files(&self) -> &'static [&'static str] {
        &[JOIN_CONFIG, BOOTSTRAP_KUBECONFIG]
    }

    async fn config_files(&self, facts: &Facts) -> Result<Vec<FileChange>, Fault> {
        let config = join_config::document(facts, &facts.version_of("kubeadm").await?).await?;

        let patch = format!("{:#}\n", facts.own_kubelet_config());
        let files = [
            FileChange::new(join_config::patch_path(facts), patch, PUBLIC),
            FileChange::new(REGISTRATION, state::text(&config["nodeRegistration"]), PRIVATE),
        ];
        // A member's kubelet gets these through `kubelet_files`.
        let is_read = !facts.lifecycle.is_member();
        Ok(files
            .map(|file| if is_read { file.read_by(Reader::Unit(KUBELET.to_owned())) } else { file })
            .into())
    }

    async fn kubelet_files(&self, facts: &Facts) -> Result<(Vec<String>, Vec<FileChange>), Fault> {
        member::kubelet_files(facts).await
    }

    fn flag_files(&self, files: &FileView) -> Vec<String> {
        environment_files(files)
            .iter()
            .map(|(path, _)| *path)
            .chain([KUBELET_FLAGS])
            .map(str::to_owned)
            .collect()
    }

    fn lint(&self, settings: &Settings) -> Vec<Lint> {
        lint::lint(settings)
    }

    async fn install(&self, facts: &Facts, applier: &Applier) -> Result<(), Outcome> {
        if facts.program("kubelet").is_none() || facts.unit(KUBELET).await?.is_loaded {
            let condition = Vec::from_iter(kubelet::condition(&facts.files).map(Change::from));
            return Ok(applier.apply(&Origin::step("install", "install"), condition).await?);
        }
        Err(Fault::new(Code::BinaryMissing, "the kubelet has no systemd unit, or it is masked")
            .remedy(
                "Install the kubelet and kubeadm packages, which bring the unit and its drop-in. Check with",
            )
            .see("systemctl cat kubelet")
            .into())
    }

    async fn join(&self, facts: &Facts, applier: &Applier) -> Result<(), Outcome> {
        let (files, systemd) = (&facts.files, &applier.host.systemd);
        let mut config = join_config::document(facts, &facts.version_of("kubeadm").await?).await?;
        let discovery = json!({"discovery": {"bootstrapToken": {
            "apiServerEndpoint": facts.endpoint()?.authority(),
            "token": facts.token().await?.expose(),
            "caCertHashes": facts.settings.cluster.ca_hashes,
        }}});
        crate::config::overlay(&mut config, &discovery);
        if let Some(own) = credentials::read(files, KUBECONFIG) {
            if own.name != facts.node_name {
                let summary = format!("somebody has meanwhile joined this machine as {}", own.name);
                let fault =
                    Fault::new(Code::StaleClusterState, summary).remedy("To keep that node, have it adopted");
                let steps = [
                    "systemctl stop joinagent",
                    "rm /var/lib/joinagent/state.json",
                    "systemctl start joinagent",
                ];
                return Err(steps.into_iter().fold(fault, Fault::command).into());
            }
            // Credentials are not given up just because the server cannot be asked about them.
            if let Err((server, error)) = own.look(facts).await
                && error.status() != Some(401)
                && !error.is_unknown_authority()
                && !matches!(error, crate::kube::KubeError::Malformed(_))
            {
                return Err(connection_fault(facts, &server, &error).await.retryable(true).into());
            }
        }
        // Until kubeadm has run, the kubelet restarts for want of its config. Stopped, it makes
        // every later crash a real one.
        systemd.complete(Verb::Stop, KUBELET, UNIT_TIMEOUT).await?;
        systemd.ask(Verb::ResetFailed, KUBELET).await?;
        if credentials::is_registered(facts).await {
            return Ok(systemd.ask(Verb::Start, KUBELET).await?);
        }
        if credentials::holder(facts).await == (Holder::Ours { is_ready: true }) {
            (facts.announce)(
                "waiting for this machine's old Node to stop being Ready, as kubeadm requires".to_owned(),
            );
            return Err(Outcome::Pending);
        }
        if facts.lifecycle.has_started() {
            set_attempt_aside(facts, applier).await?;
            // One that systemd upholds has started again with those files.
            if kubelet::condition(files).is_some() {
                systemd.complete(Verb::Stop, KUBELET, UNIT_TIMEOUT).await?;
                systemd.ask(Verb::ResetFailed, KUBELET).await?;
            }
        }
        // A join that is cut short from here on may still register, and then with the files as they are now.
        applier.host.files.remove(&notes::restart(KUBELET))?;
        serving_certificate::provide(facts, applier).await?;
        let is_covered = preflight::is_covered(facts, &facts.version_of("kubeadm").await?).await;
        let command: &[&str] = if is_covered { &["join", "--skip-phases=preflight"] } else { &["join"] };
        let is_offline = is_covered && kubelet::can_be_started_directly(facts).await;
        let join = async {
            let start = async {
                if is_offline {
                    kubelet::start_after_kubeadm(facts, &**systemd).await?;
                }
                Ok(())
            };
            tokio::try_join!(run_kubeadm(facts, applier, command, &config, is_offline), start)?;
            await_registration(facts).await
        };
        let result = tokio::select! {
            result = join => result,
            faults = kubelet_crash(facts, applier, SystemTime::now()) => Err(Outcome::Aborted(faults)),
        };
        applier.host.files.remove(JOIN_CONFIG)?;
        result
    }

    /// The phase of a join that writes the kubelet's settings and starts it, with the kubelet's own credentials.
    async fn reconfigure(&self, facts: &Facts, applier: &Applier) -> Result<(), Outcome> {
        let _uninterrupted = applier.hold_off_interruptions();
        let mut config = join_config::document(facts, &facts.version_of("kubeadm").await?).await?;
        config["discovery"] = json!({"file": {"kubeConfigPath": KUBECONFIG}});
        let result = run_kubeadm(facts, applier, &["join", "phase", "kubelet-start"], &config, false).await;
        applier.remove(BOOTSTRAP_KUBECONFIG).await?;
        result?;
        Ok(applier.remove(&notes::restart(KUBELET)).await?)
    }

    async fn complete(&self, facts: &Facts, applier: &Applier) -> Result<(), Fault> {
        let files = &facts.files;
        // Before 1.34, kubeadm's last step notes the socket, which `kubeadm upgrade` needs.
        if let Some(credentials) =
            credentials::read(files, KUBECONFIG).filter(|_| !files.exists(INSTANCE_CONFIG))
        {
            let flags = files.peek(KUBELET_FLAGS).unwrap_or_default();
            if let Some(socket) =
                flags.split([' ', '"']).find_map(|flag| flag.strip_prefix("--container-runtime-endpoint="))
            {
                let client = credentials.look_or_fault(facts).await?.client;
                let noted = client
                    .annotate_node(&facts.node_name, "kubeadm.alpha.kubernetes.io/cri-socket", socket)
                    .await;
                noted.map_err(|error| {
                    Fault::new(Code::Unknown, "the Node cannot be annotated").evidence(error)
                })?;
            }
        }
        let flush = |files: &Files| {
            ["/etc/kubernetes", "/var/lib/kubelet"].iter().try_for_each(|dir| files.flush(dir))
        };
        Ok(applier.on_disk(flush).await.map(drop)?)
    }
}

/// kubeadm refuses to run over an earlier attempt's files. Only the latest attempt's are kept.
async fn set_attempt_aside(facts: &Facts, applier: &Applier) -> Result<(), HostError> {
    applier.remove(BOOTSTRAP_KUBECONFIG).await?;
    let left =
        Vec::from_iter(facts.layout.join_files.iter().filter(|path| facts.files.has_entry(path)).cloned());
    if !left.is_empty() {
        applier.remove(INTERRUPTED).await?;
        let set_aside = move |files: &Files| {
            left.iter().try_for_each(|path| files.rename(path, &format!("{INTERRUPTED}{path}")))
        };
        applier.on_disk(set_aside).await?;
    }
    Ok(())
}

/// With `is_offline`, kubeadm's calls of `systemctl` do nothing.
async fn run_kubeadm(
    facts: &Facts,
    applier: &Applier,
    command: &[&str],
    config: &Value,
    is_offline: bool,
) -> Result<(), Outcome> {
    let (files, name) = (&applier.host.files, format!("kubeadm {}", command.join(" ")));
    (facts.announce)(format!("running {name}"));
    let kubeadm = facts.program("kubeadm").unwrap_or_else(|| "kubeadm".to_owned());
    let program = Program::new(files, &kubeadm, &[command, &["--config", JOIN_CONFIG]].concat())?;
    let program = if is_offline { program.env("SYSTEMD_OFFLINE", "1") } else { program };
    files.write(JOIN_CONFIG, config.to_string(), PRIVATE)?;

    // The probe reached the server directly, so a proxy in the service's environment has no part.
    let output = program.env("NO_PROXY", "*").env("no_proxy", "*").limit(JOIN_TIMEOUT).run().await?;
    files.remove(JOIN_CONFIG)?;
    if !output.succeeded() {
        return Err(Outcome::Aborted(from_lines(&output.last_lines, format!("{name} {}", output.ending))));
    }
    Ok(())
}

async fn await_registration(facts: &Facts) -> Result<(), Outcome> {
    let started = SystemTime::now();
    let registration = async {
        while !credentials::is_registered(facts).await {
            tokio::time::sleep(POLL).await;
        }
    };
    if tokio::time::timeout(REGISTRATION_TIMEOUT, registration).await.is_ok() {
        return Ok(());
    }
    let lines = crate::host::journal::recent(&facts.files, KUBELET, started).await?;
    Err(Outcome::Aborted(from_lines(
        &lines,
        "kubeadm has ended, but the kubelet has not registered".to_owned(),
    )))
}

/// Ends only when the kubelet has died of a known cause, or has died twice.
async fn kubelet_crash(facts: &Facts, applier: &Applier, since: SystemTime) -> Vec<Fault> {
    let mut changes = applier.host.systemd.watch(KUBELET).await;
    loop {
        changes.next().await;
        let Ok(unit) = facts.unit(KUBELET).await else { continue };
        if !unit.has_crashed() && unit.restarts == 0 {
            continue;
        }
        let faults = unit_trouble(facts, KUBELET, since).await;
        let is_final = unit.active == "failed" || unit.restarts > u32::from(!unit.has_crashed());
        if is_final || (unit.has_crashed() && faults.iter().any(|fault| fault.code != Code::Unknown)) {
            return faults;
        }
        if let Some(last_error) =
            faults.first().and_then(|fault| fault.evidence.last()).filter(|_| unit.has_crashed())
        {
            (facts.announce)(format!("the kubelet exited and will be restarted: {last_error}"));
        }
    }
}
