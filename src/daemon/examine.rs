//! One look at everything, for `doctor`: the daemon's checks, without the daemon.

use std::time::Duration;

use futures_util::future::join_all;
use serde_json::json;

use super::saved::{Progress, Saved};
use crate::bootstrap::naming;
use crate::checks::{self, Mode, Report};
use crate::cluster::{self, Job, Phase, credentials};
use crate::config::{self, ConfigError, Distribution, Layer, Settings};
use crate::faults::{Code, Fault, Secret, Stage};
use crate::host::{Files, Host, HostError, kernel, lock};
use crate::platform;
use crate::template::Seal;

const LOCK_PATIENCE: Duration = Duration::from_secs(60);

pub struct Examination {
    /// What the machine was taken to be.
    pub subject: String,
    pub report: Report,
}

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("this is a control-plane machine ({0} exists), which joinagent never changes")]
    ControlPlane(String),
    #[error("the daemon is changing the machine right now; see: joinagent status")]
    Busy,
    #[error("this is the sealed template; to change it, first run: joinagent seal --undo")]
    Template,
    #[error("repairs need root; try sudo")]
    NotRoot,
    #[error(transparent)]
    Host(#[from] HostError),
}

pub async fn examine(
    host: &Host,
    settings: Result<Settings, ConfigError>,
    repair: bool,
) -> Result<Examination, Refusal> {
    let files = &host.files;
    let control_plane = cluster::control_plane_marker(files);
    let _lock = match (repair, &control_plane) {
        (false, _) => None,
        (true, _) if !files.is_ours() => return Err(Refusal::NotRoot),
        (true, Some(marker)) => return Err(Refusal::ControlPlane(marker.clone())),
        (true, None) => Some(
            tokio::time::timeout(LOCK_PATIENCE, lock::for_changes(files))
                .await
                .map_err(|_| Refusal::Busy)??,
        ),
    };
    let mut report = Report::default();
    let mut settings = settings.map_err(|error| report.faults.push(error.into())).unwrap_or_default();
    let seal = if files.is_ours() { Seal::load(files) } else { Ok(None) };
    match seal {
        Ok(Some(seal)) if seal.is_template(files) && repair => return Err(Refusal::Template),
        Ok(seal) => seal.into_iter().for_each(|seal| seal.refuse_names(&mut settings)),
        Err(fault) => report.faults.push(fault),
    }
    let saved = if files.is_ours() { Saved::load_own(files) } else { Ok(None) };
    let saved = saved.map_err(|fault| report.faults.push(fault)).unwrap_or_default();
    if let Some(anothers) = Saved::load_anothers(files).ok().flatten().filter(Saved::has_joined) {
        report.faults.push(anothers.identity_changed(&platform::identity(files)));
    }
    // Unreadable settings may have turned a repair off, and another machine's name is not to be set.
    let mode = Mode::Doctor { repair: repair && report.faults.is_empty() };

    let job = job_for(host, settings, saved, &mut report).await;
    let mut entries = Vec::new();
    for entry in checks::ALL {
        match entry.stage {
            Stage::Network => entries.push(entry),
            Stage::Server if job.settings.cluster.token.is_some() && control_plane.is_none() => {
                entries.push(entry)
            }
            // A denied read would pass for a fault.
            _ if !files.is_ours() => report.skipped.push((entry.name, "it needs root")),
            stage if stage != Stage::Runtime && control_plane.is_some() => {
                report.skipped.push((entry.name, "this is a control-plane machine"))
            }
            _ => entries.push(entry),
        }
    }
    if repair {
        for entry in entries {
            report.extend(checks::run(entry, &job, mode).await);
        }
    } else {
        join_all(entries.iter().map(|entry| checks::run(entry, &job, mode)))
            .await
            .into_iter()
            .for_each(|one| report.extend(one));
    }
    for list in [&mut report.faults, &mut report.warnings] {
        list.sort_by_key(|fault| fault.stage);
        let mut seen = Vec::new();
        list.retain(|fault| {
            !seen.contains(&(fault.code, fault.summary.clone())) && {
                seen.push((fault.code, fault.summary.clone()));
                true
            }
        });
    }
    let standing = match job.phase {
        _ if !files.is_ours() => "seen without root",
        Phase::Joined => "joined",
        Phase::Before | Phase::Joining => "not joined",
    };
    let name = if job.node_name.is_empty() { "this machine" } else { &job.node_name };
    Ok(Examination { subject: format!("{name} ({}, {standing})", job.distribution), report })
}

/// With no word from the configuration: the distribution that is in use, else any that is there.
fn guess_distribution(files: &Files) -> Option<Distribution> {
    let has_joined = |it: &Distribution| {
        cluster::of(*it).layout(files, &Settings::default()).obstacles.iter().any(|path| files.exists(path))
    };
    let has_config = |it: &Distribution| !cluster::of(*it).own_settings(files)["cluster"]["server"].is_null();
    let all = || Distribution::ALL.into_iter();
    all()
        .find(has_joined)
        .or_else(|| all().find(has_config))
        .or_else(|| cluster::installed(files).first().copied())
}

async fn job_for(host: &Host, mut settings: Settings, saved: Option<Saved>, report: &mut Report) -> Job {
    let files = &host.files;
    let selected = cluster::select(files, &settings)
        .ok()
        .filter(|_| settings.names_a_cluster() || settings.cluster.distribution.is_some());
    let distribution = saved
        .as_ref()
        .and_then(|it| it.distribution)
        .or(selected)
        .or_else(|| guess_distribution(files))
        .unwrap_or(Distribution::Kubeadm);
    let is_hand_built = !settings.names_a_cluster();
    if is_hand_built {
        let mut tree = json!({});
        config::overlay(&mut tree, &cluster::of(distribution).own_settings(files));
        match config::merge(&[Layer {
            name: format!("the configuration of {distribution}"),
            text: tree.to_string(),
        }]) {
            Ok(own) => {
                (settings.cluster, settings.node.ip) = (own.settings.cluster, own.settings.node.ip);
                settings.node.name = settings.node.name.or(own.settings.node.name);
            }
            Err(error) => report
                .faults
                .push(Fault::new(Code::AgentConfigInvalid, ConfigError { line: None, ..error }.to_string())),
        }
    }
    let mut job = Job::new(host, settings, distribution);
    let own = credentials::read(files, &job.layout.kubeconfig);
    let has_begun = saved.as_ref().is_some_and(|it| it.progress >= Progress::Joining);
    let is_running =
        host.systemd.unit(&job.layout.unit).await.is_ok_and(|unit| !unit.is_stopped() && !unit.has_crashed());
    job.phase = match (&own, saved.as_ref().map(Saved::has_joined)) {
        (Some(_), None | Some(true)) => Phase::Joined,
        _ if has_begun || (!job.is_kubeadm() && is_running) => Phase::Joining,
        _ => Phase::Before,
    };
    job.password = saved.as_ref().and_then(|it| it.node_password.as_deref()).map(Secret::new);
    let settled = saved.as_ref().filter(|_| has_begun).and_then(|it| it.name.clone().zip(it.node_name()));
    match (settled, own.filter(|_| job.phase == Phase::Joined)) {
        (Some(names), _) => (job.host_name, job.node_name) = names,
        // A name given to the distribution is meant to differ from the host's.
        (None, Some(own))
            if is_hand_built && (job.settings.node.name.is_some() || job.agent_switch("with-node-id")) =>
        {
            job.node_name = own.name
        }
        (None, Some(own)) => (job.host_name, job.node_name) = (own.name.clone(), own.name),
        // The control endpoint will tell the daemon; the platform's name is not the node's.
        (None, None) if job.settings.control.name_lookup.0 && job.settings.node.name.is_none() => {}
        (None, None) => {
            match naming::choose(&job.settings, &platform::names(files), &kernel::host_name(files)) {
                Ok(chosen) if is_hand_built && job.settings.node.name.is_some() => {
                    job.node_name = chosen.name
                }
                Ok(chosen) => (job.host_name, job.node_name) = (chosen.name.clone(), chosen.name),
                Err(fault) if is_hand_built && fault.code == Code::HostnameDrift => {
                    report.warnings.push(fault)
                }
                Err(fault) => report.faults.push(fault),
            }
        }
    }
    job
}
