//! What lasts from one pass to the next.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use super::events::EventQueue;
use super::status::StatusPublisher;
use crate::changes::{Applier, Ledger};
use crate::config::Merged;
use crate::facts::{Cache, HeadStart};
use crate::faults::Fault;
use crate::host::lock::{self, Lock};
use crate::host::{Host, HostError, kernel};
use crate::lifecycle::Caller;
use crate::platform::config_files::Layers;
use crate::state::{self, seal::Seal};

/// DHCP is not late yet, and a missing address or route is no fault, this soon after the start.
pub const NETWORK_GRACE: Duration = Duration::from_secs(20);

pub(super) struct Context {
    pub caller: Caller,
    pub applier: Applier,
    pub status: Rc<StatusPublisher>,
    pub events: EventQueue,
    pub started: Duration,
    pub cache: RefCell<Rc<Cache>>,
    /// Hooks that have used up their attempts, by digest.
    pub failed_hooks: RefCell<BTreeMap<String, Fault>>,
    /// The last valid settings that the files gave.
    pub last_good: RefCell<Option<Merged>>,
    pub has_unapplied_edit: Cell<bool>,
    pub has_new_network: Cell<bool>,
    pub name_contested_since: Cell<Option<Duration>>,
    pub unready_since: Cell<Option<Duration>>,
    /// When the journal last showed no reason why the pod network is late.
    pub journal_was_clean: Cell<Option<Duration>>,
    pub pods_failing_since: Cell<Option<Duration>>,
    /// Shortens the pause after this pass.
    pub recheck_in: Cell<Option<Duration>>,
    /// In a dry run, what may or may not need a change, and why that is not known.
    pub undecided: RefCell<Vec<(&'static str, String)>>,
}

impl Context {
    pub fn for_daemon(host: &Host, layers: Layers) -> Result<Context, HostError> {
        let files = &host.files;
        // The config stage reports what cannot be read.
        let versions = Seal::load(files).ok().flatten().unwrap_or_default().versions;
        let is_member = state::lifecycle(files).is_ok_and(|it| it.is_member());
        Ok(Context {
            status: StatusPublisher::new(host)?.into(),
            cache: Cache::new(Some(HeadStart::Take), versions).into(),
            // An edit may have come while no daemon ran. An upgrade is none.
            has_unapplied_edit: (!is_member && Ledger::load(files).is_ok_and(|it| it.is_complete)).into(),
            ..Context::for_command(Applier::new(host), layers, Caller::Daemon)
        })
    }

    /// For a single pass, whose status goes nowhere.
    pub fn for_command(applier: Applier, layers: Layers, caller: Caller) -> Context {
        Context {
            caller,
            status: StatusPublisher::detached(&applier.host).into(),
            applier,
            events: EventQueue::new(layers),
            started: kernel::uptime(),
            cache: RefCell::default(),
            failed_hooks: RefCell::default(),
            last_good: RefCell::default(),
            has_unapplied_edit: false.into(),
            has_new_network: false.into(),
            name_contested_since: None.into(),
            unready_since: None.into(),
            pods_failing_since: None.into(),
            recheck_in: None.into(),
            journal_was_clean: None.into(),
            undecided: RefCell::default(),
        }
    }

    pub fn host(&self) -> &Host {
        &self.applier.host
    }

    pub fn take_events(&self) {
        let events = self.events.take();
        if events.retry || events.edited {
            self.cache.take();
            self.failed_hooks.take();
        }
        if events.refresh {
            let cache = self.cache.borrow();
            cache.pod_network_passed.take();
            cache.pulls.borrow_mut().retain(|_, (_, faults)| faults.is_empty());
        }
        self.has_unapplied_edit.update(|it| it || events.edited);
    }

    /// The right to change the machine, which a dry run does without.
    pub async fn lock(&self) -> Result<Option<Lock>, HostError> {
        if self.applier.is_dry() { Ok(None) } else { lock::for_changes(&self.host().files).await.map(Some) }
    }

    pub fn recheck_within(&self, limit: Duration) {
        self.recheck_in.update(|it| Some(it.map_or(limit, |it| it.min(limit))));
    }

    pub fn is_starting(&self) -> bool {
        !self.applier.is_dry() && kernel::uptime() < self.started + NETWORK_GRACE
    }
}
