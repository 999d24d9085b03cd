//! `joinagent leave`. Each step is recorded before it begins and can be repeated, so the daemon finishes a leave that was cut short.

mod drain;
mod teardown;

use std::rc::Rc;

use super::context::Context;
use super::doctor::LOCK_TIMEOUT;
use super::dry_run::Plan;
use super::pass::Attempt;
use super::socket::{self, Request};
use crate::changes::{Applier, Change};
use crate::checks::Report;
use crate::config::Distribution;
use crate::distro;
use crate::facts::{Facts, credentials};
use crate::faults::{Fault, Stage};
use crate::host::{HostError, lock};
use crate::lifecycle::{Caller, Lifecycle, Outcome};
use crate::platform::{self, config_files::Layers};
use crate::state::leave::{self, Leave, Options, Step};
use crate::state::{self, saved::Saved};

/// In the ledger and in a dry run.
const CODE: &str = "leave";

pub struct Departure {
    pub record: Leave,
    /// What was changed, or in a dry run would be.
    pub plan: Plan,
}

#[derive(Debug, thiserror::Error)]
pub enum LeaveError {
    #[error("this is a control-plane machine, which joinagent never changes")]
    ControlPlane,
    #[error("this is the sealed template, which is in no cluster")]
    Template,
    #[error("the node on this disk is another machine's; see: joinagent status")]
    Held,
    #[error(
        "a hook or another leave is still running, and the leave goes on after it; see: joinagent status"
    )]
    Busy,
    #[error("gave up, and the node goes on working: {0}; --force leaves all the same")]
    GaveUp(String),
    #[error("gave up: {0}. The Node could not be uncordoned; run: kubectl uncordon {1}")]
    StillCordoned(String, String),
    #[error("{}", .0.summary)]
    Failed(Box<Fault>),
}

impl From<Fault> for LeaveError {
    fn from(fault: Fault) -> LeaveError {
        LeaveError::Failed(fault.into())
    }
}

impl From<HostError> for LeaveError {
    fn from(error: HostError) -> LeaveError {
        Fault::from(error).into()
    }
}

struct Leaver<'a> {
    context: &'a Context,
    facts: Facts,
    saved: Saved,
    record: Leave,
}

/// `interrupted` gives the leave up, for as long as the node has not been stopped.
pub async fn run(
    applier: Applier,
    options: Options,
    announce: Rc<dyn Fn(String)>,
    interrupted: impl Future<Output = ()>,
) -> Result<Departure, LeaveError> {
    let context = Context::for_command(applier, Layers::All, Caller::Daemon);
    let (applier, files) = (&context.applier, &context.host().files);
    match state::lifecycle(files)? {
        Lifecycle::ControlPlane => return Err(LeaveError::ControlPlane),
        Lifecycle::Template => return Err(LeaveError::Template),
        Lifecycle::Held => return Err(LeaveError::Held),
        _ => {}
    }
    let mut interrupted = std::pin::pin!(interrupted);
    let _locks =
        if applier.is_dry() { None } else { Some(context.take_over(options, interrupted.as_mut()).await?) };
    let mut leaver = context.leaver(Some(options))?;
    leaver.facts.announce = announce;
    applier.set_checkpoint()?;
    leaver.leave(interrupted).await?;
    Ok(Departure {
        record: leaver.record,
        plan: Plan { changes: applier.made_since_checkpoint(), ..context.plan() },
    })
}

impl Context {
    /// Takes the machine from the daemon, which lets go of it even in a long join or drain on seeing the record.
    async fn take_over(
        &self,
        options: Options,
        interrupted: impl Future<Output = ()>,
    ) -> Result<(lock::Lock, Option<lock::Lock>), LeaveError> {
        let files = &self.host().files;
        let only = tokio::time::timeout(LOCK_TIMEOUT, lock::for_leaving(files))
            .await
            .map_err(|_| LeaveError::Busy)??;
        let is_new = Leave::load(files)?.is_none();
        let lock = async {
            if is_new {
                self.leaver(Some(options))?.save().await?;
            }
            let _ = socket::ask(files, &Request::Leave).await;
            Ok::<_, Fault>(self.lock().await?)
        };
        tokio::select! {
        biased;
        () = interrupted, if is_new => {
        self.applier.remove(leave::PATH).await?;
        Err(LeaveError::GaveUp("interrupted by a signal".to_owned()))
        }
        lock = tokio::time::timeout(LOCK_TIMEOUT, lock) => Ok((only, lock.map_err(|_| LeaveError::Busy)??)),
        }
    }

    /// `options` replace those of a leave that has begun.
    fn leaver(&self, options: Option<Options>) -> Result<Leaver<'_>, Fault> {
        let (files, (facts, saved)) = (&self.host().files, self.observe(&mut Report::default()));
        // A node that was joined by hand may be of another distribution than the settings name.
        let with_credentials = |of: Distribution| {
            Some((
                of,
                credentials::read(files, &distro::of(of).layout(files, &facts.settings).kubeconfig)?.name,
            ))
        };
        let others = Distribution::ALL.into_iter().filter(|_| !facts.lifecycle.has_started());
        let (distribution, own) =
            [facts.distribution].into_iter().chain(others).find_map(with_credentials).unzip();
        let mut record = Leave::load(files)?.unwrap_or_else(|| Leave {
            machine: platform::identity(files),
            distribution: distribution.unwrap_or(facts.distribution),
            node: saved.node_name().filter(|_| facts.lifecycle.has_started()).or(own),
            options: Options { keeps_changes: false, is_forced: false, timeout_seconds: 0 },
            step: Step::Draining,
            has_cordoned: false,
            is_node_deleted: false,
        });
        record.options = options.unwrap_or(record.options);
        let lifecycle = facts.lifecycle;
        let mut facts = Facts::new(self.host(), facts.settings, record.distribution);
        facts.lifecycle = lifecycle;
        Ok(Leaver { context: self, facts, saved, record })
    }

    /// Ends the pass while the command is at work.
    pub(super) fn notice_leave(&self) -> Attempt {
        let Ok(Some(record)) = Leave::load(&self.host().files) else { return Ok(()) };
        if self.status.forget_join() {
            self.events.post(|pending| pending.retry = true);
            return Err(Outcome::Pending);
        }
        if record.step != Step::Left {
            self.status.announce(Stage::Config, "leaving the cluster");
        }
        if lock::is_leave_running(&self.host().files)? { Err(Outcome::Pending) } else { Ok(()) }
    }

    /// The daemon's part: it finishes a leave, and is then idle.
    pub(super) async fn go_on_leaving(&self) -> Outcome {
        let mut leaver = match self.leaver(None) {
            Ok(leaver) => leaver,
            Err(fault) => return fault.into(),
        };
        let status = self.status.clone();
        status.configure(&leaver.facts.settings, None);
        leaver.record.node.iter().for_each(|name| status.name(name));
        leaver.facts.announce =
            Rc::new(move |activity| status.announce(Stage::Config, format!("leaving: {activity}")));
        match leaver.leave(std::future::pending()).await {
            Ok(()) => {
                self.events.watched_node.send_replace(None);
                self.unready_since.take();
                self.status.forget_changes();
                let remains = leaver.record.command().map(|it| format!(". If its Node remains, run `{it}`"));
                let told = format!(
                    "this machine has left its cluster, and is idle until `joinagent join`{}",
                    remains.unwrap_or_default()
                );
                self.status.announce(Stage::Config, told);
                Outcome::Idle
            }
            Err(LeaveError::Failed(fault)) => fault.retryable(true).into(),
            Err(error) => {
                self.status.set_up(&format!("leave {error}"));
                Outcome::Pending
            }
        }
    }
}

impl Leaver<'_> {
    async fn save(&self) -> Result<(), HostError> {
        self.context.applier.save(leave::PATH, &self.record).await
    }

    async fn reach(&mut self, step: Step) -> Result<(), HostError> {
        self.record.step = step;
        self.save().await
    }

    /// Lists what is done to the cluster.
    async fn list(&self, target: String, summary: String) -> Result<(), HostError> {
        (self.facts.announce)(summary.clone());
        self.context.applier.clean_up(CODE, vec![Change::Delegated { target, summary }]).await
    }

    async fn leave(&mut self, interrupted: impl Future<Output = ()>) -> Result<(), LeaveError> {
        if self.record.step == Step::Draining {
            self.save().await?;
            self.drain(interrupted).await?;
            self.reach(Step::Stopping).await?;
        }
        let _uninterrupted = self.context.applier.hold_off_interruptions();
        if self.record.step == Step::Stopping {
            let own = self.stop_node().await?;
            self.delete_node(own).await?;
            self.reach(Step::CleaningUp).await?;
        }
        if self.record.step == Step::CleaningUp {
            self.clean_up().await?;
            self.reach(Step::Left).await?;
        }
        Ok(())
    }
}
