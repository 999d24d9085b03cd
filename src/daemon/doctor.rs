//! `doctor`: the daemon's pass without its steps, on any machine, and going on past each fault.

use std::time::Duration;

use futures_util::future::join_all;
use serde_json::json;

use super::context::Context;
use super::dry_run::Plan;
use super::pass::Pass;
use crate::changes::Applier;
use crate::checks::{Entry, Report, pod_traffic};
use crate::config::{self, ConfigError, Distribution, Layer, Settings};
use crate::facts::{Facts, credentials};
use crate::faults::{Code, Fault, Secret, Stage};
use crate::host::{FileView, HostError};
use crate::lifecycle::{Caller, Event, Lifecycle, Rule, Scope};
use crate::platform::config_files::Layers;
use crate::state::{self, saved::Saved, seal::Seal};
use crate::status::PodNetwork;
use crate::{distro, platform};

pub(super) const LOCK_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Examination {
    /// What the machine was taken to be.
    pub subject: String,
    pub report: Report,
    pub plan: Plan,
    /// `None` if it was not tested.
    pub pod_network: Option<PodNetwork>,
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

pub async fn examine(applier: Applier, layers: Layers, repair: bool) -> Result<Examination, Refusal> {
    let files = &applier.host.files.clone();
    let mut context = Context::for_command(applier, layers, Caller::Doctor { repair });
    let _lock = match state::lifecycle(files) {
        _ if !repair => None,
        _ if !files.is_ours() => return Err(Refusal::NotRoot),
        Ok(Lifecycle::ControlPlane) => {
            return Err(Refusal::ControlPlane(distro::control_plane_marker(files).unwrap_or_default()));
        }
        Ok(Lifecycle::Template) => return Err(Refusal::Template),
        Ok(Lifecycle::Leaving) => return Err(Refusal::Busy),
        _ => tokio::time::timeout(LOCK_TIMEOUT, context.lock()).await.map_err(|_| Refusal::Busy)??,
    };
    let mut report = Report::default();
    let (facts, saved) = context.observe(&mut report);
    // Unreadable settings may have turned a repair off, and another machine's name is not to be set.
    context.caller = Caller::Doctor { repair: repair && report.faults.is_empty() };
    context.undecided.get_mut().extend(report.faults.iter().map(|it| ("config", it.summary.clone())));
    let mut pass = Pass {
        context: &context,
        facts,
        saved,
        saved_at: None,
        tree: json!({}),
        cloud_init_was_over: true,
        lock: None,
    };
    pass.name_for_doctor(&mut report);
    if repair {
        for stage in Stage::ALL {
            report.extend([pass.findings(stage).await]);
        }
    } else {
        report.extend(join_all(Stage::ALL.map(|stage| pass.findings(stage))).await);
    }
    for list in [&mut report.faults, &mut report.warnings] {
        list.sort_by_key(|fault| fault.stage);
        let mut seen = std::collections::BTreeSet::new();
        list.retain(|fault| seen.insert((fault.code, fault.summary.clone())));
    }
    let is_tested = pass.facts.lifecycle.has_registered()
        && report.skipped.iter().all(|(name, _)| *name != "pod traffic");
    let pod_network = if is_tested { Some(pod_traffic::verdict(&pass.facts).await.status) } else { None };
    let Facts { lifecycle, node_name, distribution, .. } = &pass.facts;
    let standing = match lifecycle.has_registered() {
        _ if !files.is_ours() => "seen without root",
        true => "joined",
        false => "not joined",
    };
    let name = if node_name.is_empty() { "this machine" } else { node_name };
    Ok(Examination {
        subject: format!("{name} ({distribution}, {standing})"),
        report,
        plan: context.plan(),
        pod_network,
    })
}

/// With no word from the configuration: the distribution that is in use, else any that is there.
fn guess_distribution(files: &FileView) -> Option<Distribution> {
    let has_joined = |it: &Distribution| {
        distro::of(*it).layout(files, &Settings::default()).obstacles.iter().any(|path| files.exists(path))
    };
    let has_config = |it: &Distribution| !distro::of(*it).own_settings(files)["cluster"]["server"].is_null();
    let all = || Distribution::ALL.into_iter();
    all()
        .find(has_joined)
        .or_else(|| all().find(has_config))
        .or_else(|| distro::installed(files).first().copied())
}

impl Context {
    /// The config stage, for a machine that may be misconfigured, or built by hand.
    pub(super) fn observe(&self, report: &mut Report) -> (Facts, Saved) {
        let files = &self.host().files;
        let current = self.events.layers.merge(files).map_err(|error| report.faults.push(error.into())).ok();
        let read = || Ok((state::lifecycle(files)?, Saved::load_own(files)?, Seal::load(files)?));
        let state =
            files.is_ours().then(read).and_then(|it| it.map_err(|fault| report.faults.push(fault)).ok());
        let (mut lifecycle, saved, seal) = state.unwrap_or((Lifecycle::Unconfigured, None, None));
        // It is a node until the last step.
        if lifecycle == Lifecycle::Leaving {
            lifecycle = saved.as_ref().map_or(Lifecycle::Unconfigured, Saved::lifecycle);
        }
        let anothers =
            Saved::load_anothers(files).ok().flatten().filter(|it| it.lifecycle().has_registered());
        report.faults.extend(anothers.map(|it| it.identity_changed(&platform::identity(files))));
        // A file that was named is there to be tried.
        let installed = saved.as_ref().filter(|_| matches!(self.events.layers, Layers::All));
        let (in_force, changed) =
            installed.and_then(|it| it.settings_in_force(lifecycle, current.as_ref()).ok()?).unzip();
        report.warnings.extend(changed.into_iter().flatten());
        let mut settings = in_force.or(current.clone()).map(|it| it.settings).unwrap_or_default();
        seal.inspect(|seal| seal.refuse_names(&mut settings));

        let is_named = settings.names_a_cluster() || settings.cluster.distribution.is_some();
        let selected = distro::select(files, &settings).ok().filter(|_| is_named);
        let known =
            saved.as_ref().and_then(|it| it.distribution).filter(|_| lifecycle.has_started()).or(selected);
        let distribution = known.or_else(|| guess_distribution(files)).unwrap_or(Distribution::Kubeadm);
        if settings.names_a_cluster() {
            lifecycle = lifecycle.on(Event::Configured);
        } else {
            let text = distro::of(distribution).own_settings(files).to_string();
            match config::merge(&[Layer { name: format!("the configuration of {distribution}"), text }]) {
                Ok(own) => {
                    (settings.cluster, settings.node.ip) = (own.settings.cluster, own.settings.node.ip);
                    settings.node.name = settings.node.name.or(own.settings.node.name);
                }
                Err(error) => report.faults.push(Fault::new(
                    Code::AgentConfigInvalid,
                    ConfigError { line: None, ..error }.to_string(),
                )),
            }
        }
        let mut facts = Facts::new(self.host(), settings, distribution);
        let has_joined_by_hand =
            saved.is_none() && credentials::read(files, &facts.layout.kubeconfig).is_some();
        facts.lifecycle =
            if has_joined_by_hand { Lifecycle::Unconfigured.on(Event::Adopted) } else { lifecycle };
        installed.inspect(|saved| facts.compare_with(saved, current.as_ref()));
        (facts, saved.unwrap_or_default())
    }
}

impl Pass<'_> {
    fn name_for_doctor(&mut self, report: &mut Report) {
        let (chosen, saved) = (self.choose_name(None), &self.saved);
        let current = self.context.events.layers.merge(&self.facts.files);
        let is_hand_built = !current.is_ok_and(|it| it.settings.names_a_cluster());
        let facts = &mut self.facts;
        facts.password = saved.node_password.as_deref().map(Secret::new);
        if let Some(names) =
            saved.name.clone().zip(saved.node_name()).filter(|_| facts.lifecycle.has_started())
        {
            (facts.host_name, facts.node_name) = names;
            return;
        }
        let own = credentials::own(facts);
        facts.node_name = match (own, chosen) {
            (Some(own), _) => own.name,
            // The control endpoint will tell the daemon; the platform's name is not the node's.
            _ if facts.settings.control.name_lookup.0 && facts.settings.node.name.is_none() => return,
            (None, Ok(chosen)) => chosen.name,
            (None, Err(fault)) if is_hand_built && fault.code == Code::HostnameDrift => {
                return report.warnings.push(fault);
            }
            (None, Err(fault)) => return report.faults.push(fault),
        };
        // A name given to the distribution is meant to differ from the host's.
        if !is_hand_built || (facts.settings.node.name.is_none() && !facts.agent_switch("with-node-id")) {
            facts.host_name.clone_from(&facts.node_name);
        }
    }

    pub fn reason_to_skip(&self, entry: &Entry, rule: Rule) -> Option<&'static str> {
        let (files, is_doctor) = (&self.facts.files, self.context.caller != Caller::Daemon);
        let is_control_plane = is_doctor && distro::control_plane_marker(files).is_some();
        match entry.stage {
            _ if !rule.runs && entry.scope == Scope::Settings => Some("its files are as they were written"),
            _ if !rule.runs => Some("only the daemon does this"),
            Stage::Network => None,
            Stage::Server if self.facts.settings.cluster.token.is_some() && !is_control_plane => None,
            // A denied read would pass for a fault.
            _ if !files.is_ours() => Some("it needs root"),
            stage if stage != Stage::Runtime && is_control_plane => Some("this is a control-plane machine"),
            _ => None,
        }
    }
}
