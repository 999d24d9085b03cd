//! `joinagent apply`: the pass of a member that may take up its edited settings, and goes back if they break it.

use std::time::Duration;

use super::context::Context;
use super::doctor::LOCK_TIMEOUT;
use super::dry_run::Plan;
use super::pass::Pass;
use crate::changes::{Applier, Change};
use crate::facts::health::{self, Health};
use crate::faults::{Code, Fault, Stage, fault};
use crate::host::systemd::Verb;
use crate::host::{HostError, kernel};
use crate::lifecycle::{Caller, Event, Outcome};
use crate::platform::config_files::Layers;
use crate::state::{self, notes};
use crate::{config, distro, runtime};

const POLL: Duration = Duration::from_millis(500);
const STAGES: [Stage; 3] = [Stage::Host, Stage::Runtime, Stage::Join];

pub struct Applied {
    /// What was changed, or in a dry run would be.
    pub plan: Plan,
    /// Edits that are still not in force.
    pub warnings: Vec<Fault>,
    pub failure: Option<Failure>,
}

pub struct Failure {
    pub faults: Vec<Fault>,
    pub is_taken_back: bool,
    /// What is still wrong after that.
    pub remaining: Vec<Fault>,
}

/// Why nothing was tried.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("this node has never been Ready; until then, the daemon takes up edits by itself")]
    NotAMember,
    #[error(
        "this node was joined by other means, so its files are not joinagent's; `joinagent join --again` makes them so"
    )]
    Adopted,
    #[error("the daemon is changing the machine right now; see: joinagent status")]
    Busy,
    #[error("{0}")]
    Invalid(#[from] config::ConfigError),
    #[error("{}", .0.summary)]
    Unreadable(Box<Fault>),
    #[error(transparent)]
    Host(#[from] HostError),
}

impl From<Fault> for Refusal {
    fn from(fault: Fault) -> Refusal {
        Refusal::Unreadable(fault.into())
    }
}

fn faults_of(outcome: Outcome) -> Vec<Fault> {
    match outcome {
        Outcome::Failed(faults) | Outcome::Aborted(faults) => faults,
        _ => vec![Fault::new(Code::Unknown, "the settings cannot be read yet")],
    }
}

/// `timeout` is for the node to be healthy again. If `interrupted` ends before that, the changes are taken back.
pub async fn run(
    applier: Applier,
    timeout: Duration,
    interrupted: impl Future<Output = ()>,
) -> Result<Applied, Refusal> {
    let context = Context::for_command(applier, Layers::All, Caller::Daemon);
    let (applier, files) = (&context.applier, &context.host().files);
    let _lock = tokio::time::timeout(LOCK_TIMEOUT, context.lock()).await.map_err(|_| Refusal::Busy)??;
    let lifecycle = match state::lifecycle(files)? {
        it if it.is_adopted() => return Err(Refusal::Adopted),
        it if it.is_member() => it.on(Event::Applied),
        _ => return Err(Refusal::NotAMember),
    };
    // The daemon would go on with the last good settings, and that is not what was asked for.
    let layers = Layers::All.read(files)?;
    config::merge(&layers)?;
    let mut pass = context.begin_pass(lifecycle).await.map_err(|it| faults_of(it).swap_remove(0))?;
    let lints = distro::lint(&pass.facts.settings, Some(pass.facts.distribution));
    if let Some(lint) = lints.iter().find(|it| it.is_refusal && !it.is_about_the_join) {
        return Err(lint.located(&layers).into());
    }
    pass.name_facts();
    // These settings are live in any case, so they are not taken back.
    pass.findings(Stage::Network).await;
    applier.set_checkpoint()?;
    let result = tokio::select! {
        biased;
        () = interrupted => Err(vec![Fault::new(Code::Unknown, "apply was interrupted by a signal")]),
        result = pass.converge(timeout) => result,
    };
    let (result, is_taken_back) = match result {
        Ok(()) => (pass.commit().await.map_err(|it| vec![it]), false),
        failure => (failure, !applier.is_dry()),
    };
    let plan = Plan { changes: applier.made_since_checkpoint(), ..context.plan() };
    let remaining =
        if is_taken_back { pass.roll_back(timeout).await.err().unwrap_or_default() } else { Vec::new() };
    let failure = result.err().map(|faults| Failure { faults, is_taken_back, remaining });
    // The labels that a dry run would set are not among those that would remain.
    let remains = |it: &Fault| it.code == Code::ConfigChanged && it.commands != ["joinagent apply"];
    Ok(Applied { plan, warnings: context.status.warnings().into_iter().filter(remains).collect(), failure })
}

impl Pass<'_> {
    async fn converge(&self, timeout: Duration) -> Result<(), Vec<Fault>> {
        let (facts, applier) = (&self.facts, &self.context.applier);
        for stage in STAGES {
            let report = self.findings(stage).await;
            let undecided = report.undecided.iter().filter(|(check, _)| *check != "node metadata");
            let undecided = undecided.map(|(check, why)| fault!(Code::Unknown, "{check}: {why}"));
            let faults = Vec::from_iter(report.faults.into_iter().chain(undecided));
            if !faults.is_empty() {
                return Err(faults);
            }
        }
        let unit = &facts.layout.unit;
        if notes::awaits_restart(&facts.files, unit) {
            self.restart(unit).await.map_err(|it| vec![it])?;
        }
        if applier.is_dry() || applier.made_since_checkpoint().is_empty() {
            Ok(())
        } else {
            self.await_health(timeout).await
        }
    }

    /// Not waited for: k3s counts as started only once its Node is up.
    async fn restart(&self, unit: &str) -> Result<(), Fault> {
        let (applier, target, summary) = (&self.context.applier, unit.to_owned(), format!("restart {unit}"));
        self.apply("reconfigure", "node", vec![Change::Delegated { target, summary }]).await?;
        if !applier.is_dry() {
            for verb in [Verb::ResetFailed, Verb::Restart] {
                applier.host.systemd.ask(verb, unit).await?;
            }
        }
        Ok(applier.remove(&notes::restart(unit)).await?)
    }

    async fn await_health(&self, timeout: Duration) -> Result<(), Vec<Fault>> {
        let (facts, until) = (&self.facts, kernel::uptime() + timeout);
        loop {
            // Until the restart's job has run, the old process would answer for the new one.
            let has_job =
                facts.unit(&facts.layout.unit).await.is_ok_and(|it| it.has_job && !it.has_crashed());
            let faults = match health::of(facts).await.0 {
                Health::Ready if has_job => {
                    vec![fault!(Code::KubeletDown, "{} does not finish restarting", facts.layout.unit)]
                }
                Health::Ready if runtime::answers(&facts.files, &runtime::socket(facts)).await => {
                    return Ok(());
                }
                Health::Ready => {
                    vec![fault!(Code::RuntimeDown, "nothing answers on {}", runtime::socket(facts))]
                }
                Health::Broken(faults) if !has_job && faults.iter().any(|it| !it.retryable) => {
                    return Err(faults);
                }
                Health::Broken(faults) => faults,
                Health::NotYet { fault, .. } => vec![fault],
            };
            if kernel::uptime() >= until {
                return Err(faults);
            }
            tokio::time::sleep(POLL).await;
        }
    }

    async fn commit(&mut self) -> Result<(), Fault> {
        let relabelled = self.relabel().await;
        let settings = Some(self.tree.clone());
        self.save(|saved| saved.settings = settings).await?;
        relabelled
    }

    async fn roll_back(&self, timeout: Duration) -> Result<(), Vec<Fault>> {
        let (applier, node_unit) = (&self.context.applier, &self.facts.layout.unit);
        let restarted = Vec::from_iter(applier.made_since_checkpoint().into_iter().map(|it| it.target));
        let restore = async {
            let mut units = applier.roll_back().await?;
            // The runtime comes before the kubelet.
            units.sort_by_key(|it| (it == node_unit, it.clone()));
            units.dedup();
            for unit in &units {
                match restarted.contains(unit) {
                    true if unit == node_unit => self.restart(unit).await?,
                    true => self.apply("reconfigure", "node", vec![Change::Restart(unit.clone())]).await?,
                    false => applier.remove(&notes::restart(unit)).await?,
                }
            }
            Ok(units.iter().any(|it| restarted.contains(it)))
        };
        match restore.await {
            Ok(true) => self.await_health(timeout).await,
            result => result.map(drop).map_err(|it: Fault| vec![it]),
        }
    }
}
