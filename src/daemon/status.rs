//! Everything that the status shows, in one place, published whenever it changes.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use tokio::sync::Notify;

use crate::config::{Distribution, Settings};
use crate::faults::{Code, Fault, Stage};
use crate::host::{Files, Host, HostError, PUBLIC, kernel};
use crate::lifecycle::scheduler::{Event, Next, Scheduler};
use crate::platform;
use crate::report::{Feed, Reporter, status_file};
use crate::state::notes::DEADLINE_START;
use crate::status::{Draft, PodNetwork, Repair, Snapshot, State, Story};

const MOST_REPAIRS: usize = 32;

pub struct StatusPublisher {
    /// `None` in a command's pass, which publishes nothing.
    pub feed: Option<Rc<Feed>>,
    files: Files,
    inner: RefCell<Inner>,
    changed: Notify,
}

struct Inner {
    scheduler: Scheduler,
    settings: Settings,
    /// A sink that has just been turned on needs the status, changed or not.
    has_new_sinks: bool,
    /// The last one published, and the fields that only change when set.
    draft: Draft,
    node: Option<String>,
    distribution: Option<Distribution>,
    /// What a stage said that it is doing.
    activity: Option<(Stage, String)>,
    /// By the check or step that gave them.
    warnings: BTreeMap<(Stage, &'static str), Vec<Fault>>,
    repairs: Vec<Repair>,
    setup: Vec<String>,
    pod_network: Option<PodNetwork>,
    reporter: Option<Reporter>,
}

pub fn timestamp() -> String {
    humantime::format_rfc3339_seconds(SystemTime::now().max(SystemTime::UNIX_EPOCH)).to_string()
}

impl StatusPublisher {
    pub fn new(host: &Host) -> Result<StatusPublisher, HostError> {
        let (files, mut status) = (&host.files, StatusPublisher::detached(host));
        let (boot, machine) = (kernel::boot_id(files), platform::identity(files).to_string());
        let (inner, feed) = (status.inner.get_mut(), Rc::new(Feed::new(files, &machine)));
        let started =
            files.peek(DEADLINE_START).and_then(|text| text.parse().ok()).map(Duration::from_millis);
        if let Some(earlier) = status_file::read(files).filter(|earlier| earlier.boot == boot) {
            (inner.repairs, inner.setup) = (earlier.repairs.clone(), earlier.setup.clone());
        }
        inner.scheduler = Scheduler::new(inner.settings.deadline.0, started);
        inner.draft = Draft::new(machine, boot, kernel::random_hex::<8>()?);
        inner.reporter =
            Some(Reporter::new(Story::after(inner.repairs.clone(), inner.setup.clone()), feed.clone()));
        Ok(StatusPublisher { feed: Some(feed), ..status })
    }

    pub fn detached(host: &Host) -> StatusPublisher {
        let inner = Inner {
            scheduler: Scheduler::new(Duration::ZERO, None),
            draft: Draft::new(String::new(), String::new(), String::new()),
            settings: Settings::default(),
            has_new_sinks: false,
            node: None,
            distribution: None,
            activity: None,
            warnings: BTreeMap::new(),
            repairs: Vec::new(),
            setup: Vec::new(),
            pod_network: None,
            reporter: None,
        };
        StatusPublisher { feed: None, files: host.files.clone(), inner: inner.into(), changed: Notify::new() }
    }

    pub fn snapshot(&self) -> Snapshot {
        self.inner.borrow().draft.clone().into()
    }

    pub fn activity(&self) -> Option<String> {
        self.inner.borrow().activity.clone().map(|(_, text)| text)
    }

    fn update<T>(&self, change: impl FnOnce(&mut Inner, Duration) -> T) -> T {
        let result = change(&mut self.inner.borrow_mut(), kernel::uptime());
        self.publish();
        result
    }

    pub fn advance(&self, event: Event) -> Next {
        self.update(|inner, now| inner.scheduler.on(event, now))
    }

    pub fn reconfigured(&self) {
        self.feed.iter().for_each(|feed| feed.outbox.hurry());
        self.update(|inner, now| inner.scheduler.reconfigured(now));
    }

    pub fn retry(&self) {
        self.feed.iter().for_each(|feed| feed.outbox.hurry());
        self.update(|inner, now| inner.scheduler.retry(now));
    }

    /// Forgets the join, for a machine that is to join anew.
    pub fn start_over(&self) {
        self.update(|inner, _| {
            inner.scheduler = Scheduler::new(inner.scheduler.deadline(), None);
            inner.warnings.clear();
            inner.pod_network = None;
        });
    }

    pub fn was_ready(&self) {
        self.inner.borrow_mut().scheduler.was_ready(kernel::uptime());
    }

    /// `distribution` is known once a cluster is configured, which starts the deadline.
    pub fn configure(&self, settings: &Settings, distribution: Option<Distribution>) {
        let mut inner = self.inner.borrow_mut();
        self.feed.iter().for_each(|feed| feed.outbox.configure(settings));
        inner.has_new_sinks |= inner.settings.report != settings.report;
        (inner.settings, inner.distribution) = (settings.clone(), distribution);
        drop(inner);
        if distribution.is_some() {
            self.start_deadline();
        }
    }

    pub fn start_deadline(&self) {
        let inner = &mut *self.inner.borrow_mut();
        inner.scheduler.configured(inner.settings.deadline.0, kernel::uptime());
    }

    /// For a machine that is leaving. Says whether there was a join to forget.
    pub fn forget_join(&self) -> bool {
        let had_join = self.has_been_ready() || self.inner.borrow().scheduler.started().is_some();
        if had_join {
            self.start_over();
        }
        had_join
    }

    /// They have been taken back.
    pub fn forget_changes(&self) {
        let inner = &mut *self.inner.borrow_mut();
        (inner.repairs, inner.setup) = Default::default();
    }

    /// Whether the last valid settings name an endpoint or a webhook.
    pub fn has_destination(&self) -> bool {
        let settings = &self.inner.borrow().settings;
        settings.control.url.is_some() || !settings.report.webhooks.is_empty()
    }

    pub fn name(&self, node: &str) {
        self.inner.borrow_mut().node = Some(node.to_owned());
    }

    pub fn announce(&self, stage: Stage, activity: impl Into<String>) {
        self.update(|inner, _| inner.activity = Some((stage, activity.into())));
    }

    /// Replaces the warnings of `source`.
    pub fn warn(&self, stage: Stage, source: &'static str, mut warnings: Vec<Fault>) {
        warnings.iter_mut().for_each(|warning| warning.stage = stage);
        self.inner.borrow_mut().warnings.insert((stage, source), warnings);
    }

    /// Published with the stage's end.
    pub fn pod_network(&self, result: Option<PodNetwork>) {
        self.inner.borrow_mut().pod_network = result;
    }

    pub fn warnings(&self) -> Vec<Fault> {
        self.inner.borrow().warnings.values().flatten().cloned().collect()
    }

    pub fn has_warnings(&self, source: &str) -> bool {
        self.inner.borrow().warnings.iter().any(|((_, of), warnings)| *of == source && !warnings.is_empty())
    }

    /// Published with the stage's end.
    pub fn set_up(&self, summary: &str) {
        let setup = &mut self.inner.borrow_mut().setup;
        setup.retain(|old| old != summary);
        setup.push(summary.to_owned());
        setup.drain(..setup.len().saturating_sub(MOST_REPAIRS));
    }

    pub fn repaired(&self, code: Code, summary: String) {
        self.update(|inner, _| {
            match inner.repairs.iter_mut().find(|old| old.code == code && old.summary == summary) {
                Some(old) => old.times = old.times.saturating_add(1),
                None => inner.repairs.push(Repair::new(code, summary)),
            }
            inner.repairs.drain(..inner.repairs.len().saturating_sub(MOST_REPAIRS));
        });
    }

    pub fn state(&self) -> State {
        self.inner.borrow().scheduler.state(kernel::uptime())
    }

    pub fn has_been_ready(&self) -> bool {
        self.inner.borrow().scheduler.has_been_ready()
    }

    pub fn verdict_due(&self) -> Option<Duration> {
        self.inner.borrow().scheduler.verdict_due()
    }

    pub async fn changed(&self) {
        self.changed.notified().await;
    }

    pub fn publish_if_verdict_is_new(&self) {
        if self.state() != self.inner.borrow().draft.state {
            self.publish();
        }
    }

    pub fn publish(&self) {
        let inner = &mut *self.inner.borrow_mut();
        let Some(feed) = &self.feed else { return };
        let mut draft = inner.compose(kernel::uptime(), feed.warnings());
        // The passing of time alone is no news.
        let timeless = |draft: &Draft| {
            let mut draft = draft.clone();
            draft.stages.iter_mut().for_each(|stage| stage.seconds = 0.0);
            draft
        };
        let is_due = std::mem::take(&mut inner.has_new_sinks) || draft.sequence == 0;
        if !is_due && timeless(&draft) == timeless(&inner.draft) {
            return;
        }
        (draft.sequence, draft.updated) = (draft.sequence + 1, timestamp());
        inner
            .reporter
            .iter_mut()
            .for_each(|it| it.publish(&self.files, &inner.settings, &draft.clone().into()));
        inner.draft = draft;
        let started = inner.scheduler.started().map(|started| started.as_millis().to_string());
        let _ = self.files.write(DEADLINE_START, started.unwrap_or_default(), PUBLIC);
        self.changed.notify_one();
    }
}

impl Inner {
    fn compose(&mut self, now: Duration, undelivered: Vec<Fault>) -> Draft {
        let (state, stage) = (self.scheduler.state(now), self.scheduler.stage());
        self.activity.take_if(|(of, _)| *of < stage || state == State::Ready);
        let activity = self.activity.as_ref().filter(|(of, _)| *of == stage).map(|(_, text)| text.as_str());
        let dated = |faults: Vec<Fault>, earlier: &[Fault]| -> Vec<Fault> {
            let since = |code| earlier.iter().find(|old| old.code == code).and_then(|old| old.since.clone());
            faults
                .into_iter()
                .map(|fault| Fault { since: since(fault.code).or_else(|| Some(timestamp())), ..fault })
                .collect()
        };
        let faults = dated(self.scheduler.faults(activity, now), &self.draft.faults);
        Draft {
            node: self.node.clone(),
            distribution: self.distribution,
            state,
            stage,
            detail: activity.filter(|_| faults.is_empty()).map(str::to_owned),
            deadline_seconds: self.settings.deadline.0.as_secs(),
            stages: self.scheduler.records(now),
            faults,
            warnings: dated(
                self.warnings.values().flatten().cloned().chain(undelivered).collect(),
                &self.draft.warnings,
            ),
            repairs: self.repairs.clone(),
            setup: self.setup.clone(),
            pod_network: self.pod_network.clone(),
            ..self.draft.clone()
        }
    }
}
