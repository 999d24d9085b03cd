//! One pass over the stages, which the daemon, `doctor` and the dry run share.

use std::rc::Rc;
use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use serde_json::Value;

use super::context::{Context, NETWORK_GRACE};
use super::hooks::Moment;
use crate::changes::{Change, Origin};
use crate::checks::{self, Entry, Report, Runner};
use crate::facts::Facts;
use crate::faults::{Fault, Stage};
use crate::host::lock::Lock;
use crate::host::{HostError, kernel};
use crate::lifecycle::{Caller, Event, Outcome, Rule, Scope};
use crate::state::leave::Leave;
use crate::state::notes;
use crate::state::saved::{self, Saved};

/// A node that does not come up has had its chance of repairs by then.
const LONGEST_BOOT: Duration = Duration::from_secs(180);

/// `Err` ends the attempt early, with that outcome.
pub(super) type Attempt<T = ()> = Result<T, Outcome>;

pub(super) struct Pass<'a> {
    pub context: &'a Context,
    pub facts: Facts,
    pub saved: Saved,
    /// When its file was last written, as far as this pass knows.
    pub saved_at: Option<SystemTime>,
    /// The settings in force, as they are saved.
    pub tree: Value,
    pub cloud_init_was_over: bool,
    pub lock: Option<Lock>,
}

/// Runs a stage. The config stage begins a new pass.
pub(super) async fn run<'a>(context: &'a Context, pass: &mut Option<Pass<'a>>, stage: Stage) -> Outcome {
    let attempt = async {
        if stage == Stage::Config {
            *pass = None;
            context.notice_leave()?;
            let _lock = context.lock().await?;
            *pass = Some(context.configure().await?);
            return Ok(());
        }
        // An attempt that is cut short drops the pass, and the lock with it.
        let mut current = pass.take().ok_or(Outcome::Pending)?;
        let status = context.status.clone();
        current.facts.announce = Rc::new(move |activity| status.announce(stage, activity));
        current.lock = context.lock().await?;
        // `apply` or `leave` has been at work between two stages.
        let files = &current.facts.files;
        if !context.applier.is_dry()
            && (files.modified(saved::PATH) != current.saved_at || Leave::load(files)?.is_some())
        {
            context.events.post_edit();
            return Err(Outcome::Pending);
        }
        let mut result = current.attempt(stage).await;
        if let Err(Outcome::Failed(faults) | Outcome::Aborted(faults)) = &mut result {
            current.drop_rejected_token(faults)?;
        }
        // Units and the network go down with the machine, which is no fault.
        if matches!(result, Err(Outcome::Failed(_) | Outcome::Aborted(_)))
            && current.facts.lifecycle.is_member()
            && context.host().systemd.has_job("shutdown.target").await.unwrap_or(false)
        {
            result = Err(Outcome::Pending);
        }
        *pass = Some(Pass { lock: None, ..current });
        result
    };
    attempt.await.err().unwrap_or(Outcome::Done)
}

impl Pass<'_> {
    async fn attempt(&mut self, stage: Stage) -> Attempt {
        let (context, lifecycle) = (self.context, self.facts.lifecycle);
        match stage {
            Stage::Config => Ok(()),
            Stage::Network => match self.check(stage).await {
                Err(Outcome::Failed(faults))
                    if context.is_starting() && faults.iter().all(|it| it.retryable) =>
                {
                    (self.facts.announce)("waiting for the network".to_owned());
                    Err(Outcome::Pending)
                }
                // The group's own settings may be the cause, and may have been corrected.
                Err(outcome) if !self.facts.settings.awaits_grant() => match self.obtain_grant().await {
                    Err(Outcome::Pending) => Err(Outcome::Pending),
                    _ => Err(outcome),
                },
                result => result,
            },
            Stage::Identity => self.identify().await,
            Stage::Ready => self.await_ready().await,
            Stage::Finish => self.finish().await,
            Stage::Host if !lifecycle.sets_up() => {
                if self.cloud_init_was_over && kernel::uptime() > context.started + LONGEST_BOOT {
                    self.end_boot()?;
                }
                self.check(stage).await
            }
            _ if !lifecycle.sets_up() => self.check(stage).await.and(Err(Outcome::Skipped)),
            Stage::Host => {
                self.run_hooks(Moment::Prepare).await?;
                self.check(stage).await
            }
            Stage::Server if lifecycle.has_registered() => {
                self.refuse_edit_if_ready().await?;
                self.check(stage).await
            }
            Stage::Install => {
                self.facts.distro.install(&self.facts, &context.applier).await?;
                self.check(stage).await
            }
            Stage::Server | Stage::Runtime => self.check(stage).await,
            Stage::Join if lifecycle.has_registered() => self.reconfigure().await,
            Stage::Join => self.join().await,
        }
    }

    pub fn end_boot(&self) -> Result<(), HostError> {
        if self.facts.files.exists(notes::BOOT_IS_OVER) {
            Ok(())
        } else {
            self.context.applier.note(notes::BOOT_IS_OVER)
        }
    }

    pub fn runner(&self) -> Runner<'_> {
        Runner { facts: &self.facts, applier: &self.context.applier, caller: self.context.caller }
    }

    pub async fn check(&self, stage: Stage) -> Attempt {
        let faults = self.findings(stage).await.faults;
        if faults.is_empty() { Ok(()) } else { Err(Outcome::Failed(faults)) }
    }

    /// Takes back what a stage's checks no longer want, runs them, and tells the status.
    pub async fn findings(&self, stage: Stage) -> Report {
        let (context, runner) = (self.context, self.runner());
        let mut report = Report::default();
        match runner.take_back(stage).await {
            Ok(told) => report.setup = told,
            Err(fault) => report.faults.push(fault),
        }
        report.setup.iter().for_each(|line| context.status.set_up(line));
        // What was taken back may have to be made anew, and the network may need a while for that.
        let took_back = !report.setup.is_empty();
        context.has_new_network.update(|it| it || (took_back && stage == Stage::Network));
        let entries = checks::ALL.iter().filter(|entry| entry.stage == stage);
        if context.caller == (Caller::Doctor { repair: false }) {
            report.extend(join_all(entries.map(|it| self.run_check(it, false))).await);
            return report;
        }
        let is_daemon = context.caller == Caller::Daemon;
        for entry in entries {
            // The host's faults are independent; elsewhere each check builds on the one before.
            if !report.faults.is_empty() && stage != Stage::Host && is_daemon && !context.applier.is_dry() {
                break;
            }
            // The daemon has moments of its own for these.
            let is_apart = entry.scope == Scope::Verify
                || (entry.scope == Scope::Advisory && !self.facts.lifecycle.has_registered());
            // Early in a boot, the network and the runtime may not be up.
            if is_daemon
                && entry.scope == Scope::Advisory
                && self.facts.lifecycle.is_member()
                && context.is_starting()
            {
                context.recheck_within((context.started + NETWORK_GRACE).saturating_sub(kernel::uptime()));
            } else if !is_apart || !is_daemon {
                report.extend([self.run_check(entry, took_back).await]);
            }
        }
        report
    }

    pub async fn run_check(&self, entry: &'static Entry, took_back: bool) -> Report {
        let (context, runner) = (self.context, self.runner());
        let mut rule = runner.rule(entry);
        rule.repairs |= took_back && rule.takes_back;
        // A warning is looked at again for as long as it stands.
        rule = Rule { runs: rule.runs || context.status.has_warnings(entry.name), ..rule };
        if let Some(why) = self.reason_to_skip(entry, rule) {
            return Report { skipped: vec![(entry.name, why)], ..Report::default() };
        }
        let mut report = runner.run(entry, rule).await;
        report.repairs.iter().for_each(|it| context.status.repaired(it.code, it.summary.clone()));
        report.setup.iter().for_each(|line| context.status.set_up(line));
        if context.applier.is_dry() {
            let faults = report.faults.iter().map(|it| (entry.name, it.summary.clone()));
            context.undecided.borrow_mut().extend(report.undecided.drain(..).chain(faults));
        }
        let is_early =
            entry.stage == Stage::Network && self.facts.lifecycle.has_registered() && context.is_starting();
        let warnings = if is_early { Vec::new() } else { report.warnings.clone() };
        context.status.warn(entry.stage, entry.name, warnings);
        report
    }

    pub async fn apply(&self, owner: &str, code: &str, changes: Vec<Change>) -> Result<(), Fault> {
        self.context.applier.apply(&Origin::step(owner, code), changes).await
    }

    pub async fn save(&mut self, change: impl FnOnce(&mut Saved)) -> Result<(), HostError> {
        let mut changed = self.saved.clone();
        change(&mut changed);
        self.context.applier.save(saved::PATH, &changed).await?;
        (self.saved, self.saved_at) = (changed, self.facts.files.modified(saved::PATH));
        Ok(())
    }

    /// Moves the lifecycle on, durably. `change` is saved with it.
    pub async fn advance(&mut self, event: Event, change: impl FnOnce(&mut Saved)) -> Result<(), HostError> {
        let next = self.facts.lifecycle.on(event);
        self.save(|saved| {
            saved.record(next);
            change(saved);
        })
        .await?;
        self.facts.lifecycle = next;
        Ok(())
    }

    pub fn try_again_at_once<T>(&self) -> Attempt<T> {
        self.context.events.post(|pending| pending.node = true);
        Err(Outcome::Pending)
    }
}
