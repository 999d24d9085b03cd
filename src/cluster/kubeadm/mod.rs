//! Clusters made by kubeadm.

mod discovery;
mod join_config;
#[cfg(test)]
mod tests;

use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use serde_json::{Value, json};

pub use discovery::split_token;

use super::{Cluster, Job, Layout, Phase, ServerFacts, credentials, diagnose};
use crate::bootstrap::Outcome;
use crate::bootstrap::naming::Holder;
use crate::config::Settings;
use crate::faults::{Code, Fault};
use crate::host::programs::Program;
use crate::host::systemd::Verb;
use crate::host::{Files, HostError, PRIVATE, PUBLIC};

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
const INTERRUPTED: &str = "interrupted-join";
/// Longer than any of kubeadm's own waits, which give a better message.
const JOIN_LIMIT: Duration = Duration::from_secs(15 * 60);
const REGISTRATION_LIMIT: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(500);

pub struct Kubeadm;

#[async_trait(?Send)]
impl Cluster for Kubeadm {
    fn layout(&self, _: &Files, _: &Settings) -> Layout {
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
        }
    }

    fn own_settings(&self, files: &Files) -> Value {
        let config = [KUBECONFIG, BOOTSTRAP_KUBECONFIG]
            .iter()
            .find_map(|path| crate::kube::Kubeconfig::parse(&files.peek(path)?).ok());
        json!({"cluster": {"server": config.map(|config| config.server)}})
    }

    fn agent_config(&self, _: &Files, settings: &Settings) -> Result<Value, Fault> {
        Ok(Value::Object(settings.cluster.extra_config.clone()))
    }

    async fn kubelet_defaults(&self, job: &Job) -> Option<Value> {
        match job.phase {
            Phase::Joined => serde_yaml::from_str(&job.host.files.peek(KUBELET_CONFIG)?).ok(),
            Phase::Before | Phase::Joining => Some(job.server().await.ok()?.kubelet.clone()),
        }
    }

    async fn probe(&self, job: &Job) -> Result<ServerFacts, Fault> {
        discovery::probe(job).await
    }

    async fn install(&self, job: &Job) -> Result<(), Outcome> {
        if job.program("kubelet").is_none() || job.host.systemd.unit(KUBELET).await?.is_loaded {
            return Ok(());
        }
        Err(Fault::new(Code::BinaryMissing, "the kubelet has no systemd unit, or it is masked")
            .remedy(
                "Install the kubelet and kubeadm packages, which bring the unit and its drop-in. Check with",
            )
            .command("systemctl cat kubelet")
            .into())
    }

    async fn join(&self, job: &Job) -> Result<(), Outcome> {
        let (files, systemd) = (&job.host.files, &job.host.systemd);
        let config = join_config::document(job, &job.version_of("kubeadm").await?).await?;
        if let Some(own) = credentials::read(files, KUBECONFIG) {
            if own.name != job.node_name {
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
            if let Err((server, error)) = own.look(job).await
                && error.status() != Some(401)
                && !error.is_unknown_authority()
                && !matches!(error, crate::kube::KubeError::Malformed(_))
            {
                return Err(diagnose::connection_fault(job, &server, &error).await.retryable(true).into());
            }
        }
        // Until kubeadm has run, the kubelet restarts for want of its config. Stopped, it makes
        // every later crash a real one.
        systemd.complete(Verb::Stop, KUBELET, Duration::from_secs(100)).await?;
        systemd.ask(Verb::ResetFailed, KUBELET).await?;
        if credentials::is_registered(job).await {
            return Ok(systemd.ask(Verb::Start, KUBELET).await?);
        }
        if credentials::holder(job).await == (Holder::Ours { is_ready: true }) {
            (job.announce)(
                "waiting for this machine's old Node to stop being Ready, as kubeadm requires".to_owned(),
            );
            return Err(Outcome::Pending);
        }
        if job.phase == Phase::Joining {
            set_attempt_aside(job)?;
        }
        let patch = format!(
            "{}/{}",
            config["patches"]["directory"].as_str().unwrap_or_default(),
            join_config::PATCH_NAME
        );
        files.write(&patch, format!("{:#}\n", job.own_kubelet_config()), PUBLIC)?;
        files.write(JOIN_CONFIG, config.to_string(), PRIVATE)?;

        let started = SystemTime::now();
        let result = tokio::select! {
            result = run_kubeadm(job) => result,
            faults = kubelet_crash(job, started) => Err(Outcome::Aborted(faults)),
        };
        files.remove(JOIN_CONFIG)?;
        result
    }

    async fn complete(&self, job: &Job) -> Result<(), Fault> {
        let files = &job.host.files;
        // Before 1.34, kubeadm's last step notes the socket, which `kubeadm upgrade` needs.
        if let Some(credentials) =
            credentials::read(files, KUBECONFIG).filter(|_| !files.exists(INSTANCE_CONFIG))
        {
            let flags = files.peek(KUBELET_FLAGS).unwrap_or_default();
            if let Some(socket) =
                flags.split([' ', '"']).find_map(|flag| flag.strip_prefix("--container-runtime-endpoint="))
            {
                let client = credentials.sight(job).await?.client;
                let noted = client
                    .annotate_node(&job.node_name, "kubeadm.alpha.kubernetes.io/cri-socket", socket)
                    .await;
                noted.map_err(|error| {
                    Fault::new(Code::Unknown, "the Node cannot be annotated").evidence(error)
                })?;
            }
        }
        ["/etc/kubernetes", "/var/lib/kubelet"].iter().try_for_each(|dir| files.flush(dir))?;
        Ok(())
    }

    async fn settle_token(&self, job: &Job, _: bool) -> Result<(), Fault> {
        Ok([JOIN_CONFIG, BOOTSTRAP_KUBECONFIG].iter().try_for_each(|path| job.host.files.remove(path))?)
    }
}

/// kubeadm refuses to run over an earlier attempt's files. Only the latest attempt's are kept.
fn set_attempt_aside(job: &Job) -> Result<(), HostError> {
    let files = &job.host.files;
    files.remove(BOOTSTRAP_KUBECONFIG)?;
    if job.layout.join_files.iter().any(|path| files.exists(path)) {
        files.remove(&Files::aside(INTERRUPTED))?;
        files.move_aside(&job.layout.join_files, INTERRUPTED)?;
    }
    Ok(())
}

async fn run_kubeadm(job: &Job) -> Result<(), Outcome> {
    (job.announce)("running kubeadm join".to_owned());
    let kubeadm = job.program("kubeadm").unwrap_or_else(|| "kubeadm".to_owned());
    let program = Program::new(&job.host.files, &kubeadm, &["join", "--config", JOIN_CONFIG])?;
    // The probe reached the server directly, so a proxy in the service's environment has no part.
    let output = program.env("NO_PROXY", "*").env("no_proxy", "*").limit(JOIN_LIMIT).run().await?;
    if !output.succeeded() {
        return Err(Outcome::Aborted(diagnose::from_lines(
            &output.last_lines,
            format!("kubeadm join {}", output.ending),
        )));
    }
    let started = SystemTime::now();
    let registration = async {
        while !credentials::is_registered(job).await {
            tokio::time::sleep(POLL).await;
        }
    };
    if tokio::time::timeout(REGISTRATION_LIMIT, registration).await.is_ok() {
        return Ok(());
    }
    let lines = crate::host::journal::recent(&job.host.files, KUBELET, started).await?;
    Err(Outcome::Aborted(diagnose::from_lines(
        &lines,
        "kubeadm has ended, but the kubelet has not registered".to_owned(),
    )))
}

/// Ends only when the kubelet has died of a known cause, or has died twice.
async fn kubelet_crash(job: &Job, since: SystemTime) -> Vec<Fault> {
    let mut changes = job.host.systemd.watch(KUBELET).await;
    loop {
        changes.next().await;
        let Ok(unit) = job.host.systemd.unit(KUBELET).await else { continue };
        if !unit.has_crashed() && unit.restarts == 0 {
            continue;
        }
        let faults = diagnose::unit_trouble(job, KUBELET, since).await;
        let is_final = unit.active == "failed" || unit.restarts > u32::from(!unit.has_crashed());
        if is_final || (unit.has_crashed() && faults.iter().any(|fault| fault.code != Code::Unknown)) {
            return faults;
        }
        if let Some(last_error) =
            faults.first().and_then(|fault| fault.evidence.last()).filter(|_| unit.has_crashed())
        {
            (job.announce)(format!("the kubelet exited and will be restarted: {last_error}"));
        }
    }
}
