//! Everything that the status shows, in one place, published whenever it changes.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use tokio::sync::Notify;

use crate::bootstrap::{Event, Machine, Next};
use crate::config::{Distribution, Settings};
use crate::faults::{Code, Fault, Stage};
use crate::host::{Files, Host, HostError, PUBLIC, kernel};
use crate::platform;
use crate::report::{Feed, Reporter, status_file};
use crate::status::{Draft, Repair, State, Story};

/// When the deadline began, so that a restart of the agent does not put it off.
const DEADLINE_START: &str = "/run/joinagent/deadline-start";
const MOST_REPAIRS: usize = 32;

pub struct Board {
    pub feed: Rc<Feed>,
    files: Files,
    inner: RefCell<Inner>,
    changed: Notify,
}

struct Inner {
    machine: Machine,
    settings: Settings,
    /// A sink that has just been turned on needs the status, changed or not.
    has_new_sinks: bool,
    /// The last one published, and the fields that only change when set.
    draft: Draft,
    node: Option<String>,
    distribution: Option<Distribution>,
    /// What a stage said that it is doing.
    activity: Option<(Stage, String)>,
    warnings: BTreeMap<Stage, Vec<Fault>>,
    warnings_beside_join: Vec<Fault>,
    repairs: Vec<Repair>,
    reporter: Reporter,
}

fn timestamp() -> String {
    humantime::format_rfc3339_seconds(SystemTime::now().max(SystemTime::UNIX_EPOCH)).to_string()
}

impl Board {
    pub fn new(host: &Host) -> Result<Board, HostError> {
        let (files, settings) = (host.files.clone(), Settings::default());
        let boot = kernel::boot_id(&files);
        let started =
            files.peek(DEADLINE_START).and_then(|text| text.parse().ok()).map(Duration::from_millis);
        let repairs = status_file::read(&files)
            .filter(|earlier| earlier.boot == boot)
            .map(|earlier| earlier.repairs.clone())
            .unwrap_or_default();
        let machine = platform::identity(&files).to_string();
        let feed = Rc::new(Feed::new(&files, &machine));
        let inner = Inner {
            machine: Machine::new(settings.deadline.0, started),
            draft: Draft::new(machine, boot, kernel::random_hex::<8>()?),
            settings,

            has_new_sinks: false,
            node: None,
            distribution: None,
            activity: None,
            warnings: BTreeMap::new(),
            warnings_beside_join: Vec::new(),
            reporter: Reporter::new(Story::after(repairs.clone()), feed.clone()),
            repairs,
        };
        Ok(Board { feed, files, inner: inner.into(), changed: Notify::new() })
    }

    fn update<T>(&self, change: impl FnOnce(&mut Inner, Duration) -> T) -> T {
        let result = change(&mut self.inner.borrow_mut(), kernel::uptime());
        self.publish();
        result
    }

    pub fn advance(&self, event: Event) -> Next {
        self.update(|inner, now| inner.machine.on(event, now))
    }

    pub fn reconfigured(&self) {
        self.feed.outbox.hurry();
        self.update(|inner, now| inner.machine.reconfigured(now));
    }

    pub fn retry(&self) {
        self.feed.outbox.hurry();
        self.update(|inner, now| inner.machine.retry(now));
    }

    /// Forgets the join, for a machine that is to join anew.
    pub fn start_over(&self) {
        self.update(|inner, _| {
            inner.machine = Machine::new(inner.machine.deadline(), None);
            inner.warnings.clear();
            inner.warnings_beside_join.clear();
        });
    }

    pub fn was_ready(&self) {
        self.inner.borrow_mut().machine.was_ready(kernel::uptime());
    }

    /// `distribution` is known once a cluster is configured, which starts the deadline.
    pub fn configure(&self, settings: &Settings, distribution: Option<Distribution>) {
        let mut inner = self.inner.borrow_mut();
        self.feed.outbox.configure(settings);
        inner.has_new_sinks |= inner.settings.report != settings.report;
        (inner.settings, inner.distribution) = (settings.clone(), distribution);
        if distribution.is_some() {
            inner.machine.configured(settings.deadline.0, kernel::uptime());
        }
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

    /// Replaces a stage's warnings.
    pub fn warn(&self, stage: Stage, mut warnings: Vec<Fault>) {
        warnings.iter_mut().for_each(|warning| warning.stage = stage);
        self.inner.borrow_mut().warnings.insert(stage, warnings);
    }

    /// These come in the middle of a stage, so they are published at once.
    pub fn warn_beside_join(&self, warnings: Vec<Fault>) {
        self.update(|inner, _| inner.warnings_beside_join = warnings);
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
        self.inner.borrow().machine.state(kernel::uptime())
    }

    pub fn verdict_due(&self) -> Option<Duration> {
        self.inner.borrow().machine.verdict_due()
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
        let mut draft = inner.compose(kernel::uptime(), self.feed.warnings());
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
        inner.reporter.publish(&self.files, &inner.settings, &draft.clone().into());
        inner.draft = draft;
        let started = inner.machine.started().map(|started| started.as_millis().to_string());
        let _ = self.files.write(DEADLINE_START, started.unwrap_or_default(), PUBLIC);
        self.changed.notify_one();
    }
}

impl Inner {
    fn compose(&mut self, now: Duration, undelivered: Vec<Fault>) -> Draft {
        let (state, stage) = (self.machine.state(now), self.machine.stage());
        self.activity.take_if(|(of, _)| *of < stage || state == State::Ready);
        let activity = self.activity.as_ref().filter(|(of, _)| *of == stage).map(|(_, text)| text.as_str());
        let dated = |faults: Vec<Fault>, earlier: &[Fault]| -> Vec<Fault> {
            let since = |code| earlier.iter().find(|old| old.code == code).and_then(|old| old.since.clone());
            faults
                .into_iter()
                .map(|fault| Fault { since: since(fault.code).or_else(|| Some(timestamp())), ..fault })
                .collect()
        };
        let faults = dated(self.machine.faults(activity, now), &self.draft.faults);
        Draft {
            node: self.node.clone(),
            distribution: self.distribution,
            state,
            stage,
            detail: activity.filter(|_| faults.is_empty()).map(str::to_owned),
            deadline_seconds: self.settings.deadline.0.as_secs(),
            stages: self.machine.records(now),
            faults,
            warnings: dated(
                self.warnings
                    .values()
                    .flatten()
                    .chain(&self.warnings_beside_join)
                    .cloned()
                    .chain(undelivered)
                    .collect(),
                &self.draft.warnings,
            ),
            repairs: self.repairs.clone(),
            ..self.draft.clone()
        }
    }
}
