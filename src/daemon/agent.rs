//! One attempt at one stage.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use super::board::Board;
use super::hooks::Moment;
use super::inbox::{Inbox, Mail};
use super::saved::{self, Progress, Saved};
use crate::bootstrap::Outcome;
use crate::checks::{self, Mode, Scope};
use crate::cluster::{Job, Memory};
use crate::config::{Guard, Merged};
use crate::faults::{Fault, Stage};
use crate::host::{Host, HostError, PUBLIC, kernel, lock};
use crate::template::{Seal, early, hold};

/// DHCP is not late yet, and a missing address or route is no fault, this soon after the start.
const NETWORK_PATIENCE: Duration = Duration::from_secs(20);
/// A node that does not come up has had its chance of repairs by then.
const LONGEST_BOOT: Duration = Duration::from_secs(180);
/// Present once a joined node has come up in this boot. Until then the guard repairs.
pub(super) const BOOT_IS_OVER: &str = "/run/joinagent/boot-is-over";

/// `Err` ends the attempt early, with that outcome.
pub(super) type Attempt<T = ()> = Result<T, Outcome>;

pub(super) struct Agent {
    pub host: Host,
    pub board: Rc<Board>,
    pub inbox: Rc<Inbox>,
    pub started: Duration,
    pub memory: Rc<Memory>,
    /// Hooks that have used up their attempts, by digest.
    pub failed_hooks: BTreeMap<String, Fault>,
    /// The last valid settings that the files gave.
    pub last_good: Option<Merged>,
    /// Set by the config stage for the rest of the pass, as are the next three.
    pub job: Option<Job>,
    pub tree: serde_json::Value,
    pub saved: Saved,
    pub cloud_init_was_over: bool,
    /// Credentials are renewed once after an edit.
    pub has_unapplied_edit: bool,
    pub name_contested_since: Option<Duration>,
    pub unready_since: Option<Duration>,
}

impl Agent {
    pub fn new(host: &Host, board: &Rc<Board>, inbox: &Rc<Inbox>) -> Agent {
        // The config stage reports a seal that cannot be read.
        let seal = Seal::load(&host.files).ok().flatten();
        Agent {
            host: host.clone(),
            board: board.clone(),
            inbox: inbox.clone(),
            started: kernel::uptime(),
            memory: Rc::new(Memory::knowing(seal.map(|it| it.versions).unwrap_or_default())),
            failed_hooks: BTreeMap::new(),
            last_good: None,
            job: None,
            tree: serde_json::Value::Null,
            saved: Saved::default(),
            cloud_init_was_over: false,
            has_unapplied_edit: false,
            name_contested_since: None,
            unready_since: None,
        }
    }

    pub fn begin_pass(&mut self, mail: Mail) {
        if mail.retry || mail.edited {
            self.memory = Rc::default();
            self.failed_hooks.clear();
        }
        self.has_unapplied_edit |= mail.edited;
    }

    pub fn memory(&self) -> Rc<Memory> {
        self.memory.clone()
    }

    pub async fn run(&mut self, stage: Stage) -> Outcome {
        let attempt = async {
            let _lock = lock::for_changes(&self.host.files).await?;
            if stage == Stage::Config {
                return self.configure_unless_template().await;
            }
            // An attempt that is cut short drops the job, and the next pass makes a new one.
            let mut job = self.job.take().ok_or(Outcome::Pending)?;
            let board = self.board.clone();
            job.announce = Rc::new(move |activity| board.announce(stage, activity));
            let result = self.attempt(stage, &mut job).await;
            self.job = Some(job);
            result
        };
        attempt.await.err().unwrap_or(Outcome::Done)
    }

    async fn configure_unless_template(&mut self) -> Attempt {
        let files = &self.host.files.clone();
        early::take_repairs(files)
            .into_iter()
            .for_each(|repair| self.board.repaired(repair.code, repair.summary));
        let seal = Seal::load(files)?;
        if seal.as_ref().is_some_and(|seal| seal.is_template(files)) {
            self.board.warn(Stage::Config, vec![Seal::booted_again()]);
            self.board.announce(Stage::Config, "this is the sealed template; only its clones join");
            return Err(Outcome::Idle);
        }
        let result = self.configure().await;
        if let (Some(seal), Some(job)) = (seal, &mut self.job) {
            seal.refuse_names(&mut job.settings);
        }
        match (result, hold::unit(files)) {
            // With no cluster configured, no later stage would say why the node does not start.
            (Err(Outcome::Idle), Some(unit)) => {
                let fault = Saved::load(files)?.unwrap_or_default().identity_changed(&self.saved.machine);
                let remedy = format!(
                    "For a clone, configure its cluster. For a restored VM whose original is gone: rm {} {} && systemctl start {unit}",
                    saved::PATH,
                    hold::FLAG
                );
                Err(fault.evidence(format!("{unit} is held back")).remedy(remedy).into())
            }
            (result, _) => result,
        }
    }

    async fn attempt(&mut self, stage: Stage, job: &mut Job) -> Attempt {
        match stage {
            Stage::Config => Ok(()),
            Stage::Network => self.network(job).await,
            Stage::Identity => self.identify(job).await,
            Stage::Ready => self.await_ready(job).await,
            Stage::Finish => self.finish(job).await,
            Stage::Host if self.saved.has_joined() => {
                self.check(stage, job, Vec::new()).await?;
                if self.cloud_init_was_over && kernel::uptime() > self.started + LONGEST_BOOT {
                    self.host.files.write(BOOT_IS_OVER, "", PUBLIC)?;
                }
                Ok(())
            }
            Stage::Server | Stage::Install | Stage::Runtime if self.saved.has_joined() => {
                Err(Outcome::Skipped)
            }
            Stage::Join if self.saved.has_joined() => Err(Outcome::Skipped),
            Stage::Host => {
                self.run_hooks(Moment::Prepare, job).await?;
                self.check(stage, job, Vec::new()).await
            }
            Stage::Install => {
                job.cluster.install(job).await?;
                self.check(stage, job, Vec::new()).await
            }
            Stage::Server | Stage::Runtime => self.check(stage, job, Vec::new()).await,
            Stage::Join => self.join(job).await,
        }
    }

    async fn network(&mut self, job: &Job) -> Attempt {
        match self.check(Stage::Network, job, Vec::new()).await {
            Err(Outcome::Failed(faults))
                if self.is_starting() && faults.iter().all(|fault| fault.retryable) =>
            {
                (job.announce)("waiting for the network".to_owned());
                Err(Outcome::Pending)
            }
            result => result,
        }
    }

    pub fn is_starting(&self) -> bool {
        kernel::uptime() < self.started + NETWORK_PATIENCE
    }

    fn mode(&self, job: &Job) -> Option<Mode> {
        let is_booting = !self.host.files.exists(BOOT_IS_OVER) && !self.saved.is_adopted;
        match (self.saved.progress, job.settings.guard) {
            (Progress::NotStarted | Progress::Joining, _) => Some(Mode::Join),
            // Until the first Ready, this is still the join.
            (Progress::Registered, _) => Some(Mode::Guard { repair: true }),
            (_, Guard::Off) => None,
            (_, guard) => Some(Mode::Guard { repair: guard == Guard::Repair || is_booting }),
        }
    }

    /// Runs a stage's checks, and shows their warnings after `warnings`.
    pub async fn check(&self, stage: Stage, job: &Job, mut warnings: Vec<Fault>) -> Attempt {
        let mut faults = Vec::new();
        if let Some(mode) = self.mode(job) {
            let applies =
                |scope| scope == Scope::Always || (scope == Scope::BeforeJoin && mode == Mode::Join);
            for entry in checks::ALL.iter().filter(|entry| entry.stage == stage && applies(entry.scope)) {
                let report = checks::run(entry, job, mode).await;
                report
                    .repairs
                    .into_iter()
                    .for_each(|repair| self.board.repaired(repair.code, repair.summary));
                warnings.extend(report.warnings);
                faults.extend(report.faults);
                // The host's faults are independent; elsewhere each check builds on the one before.
                if !faults.is_empty() && stage != Stage::Host {
                    break;
                }
            }
        }
        warnings.retain(|_| stage != Stage::Network || !self.saved.has_joined() || !self.is_starting());
        self.board.warn(stage, warnings);
        if faults.is_empty() { Ok(()) } else { Err(Outcome::Failed(faults)) }
    }

    pub fn save(&mut self, change: impl FnOnce(&mut Saved)) -> Result<(), HostError> {
        let mut changed = self.saved.clone();
        change(&mut changed);
        changed.store(&self.host.files)?;
        self.saved = changed;
        Ok(())
    }
}
