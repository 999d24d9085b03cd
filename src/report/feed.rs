//! What passes between the join and the sinks that run beside it. The join's side never waits.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;

use super::Update;
use super::events::Backlog;
use super::pace::{FIRST_PAUSE, LONGEST_PAUSE, back_off};
use super::web::Outbox;
use crate::config::Report;
use crate::faults::{Code, Fault, fault};
use crate::host::{Files, HostError};
use crate::status::Snapshot;

/// A burst of changes makes one write.
const REST: Duration = Duration::from_millis(500);
/// A lock that is held for a moment is no trouble.
const FAILURES_BEFORE_WARNING: u32 = 3;

pub(super) struct Current {
    pub snapshot: Snapshot,
    pub settings: Report,
}

pub struct Feed {
    pub outbox: Outbox,
    pub(super) events: Backlog,
    pub(super) current: watch::Sender<Option<Rc<Current>>>,
    /// Why a sink is not reached, by its name.
    troubles: watch::Sender<BTreeMap<String, String>>,
}

impl Feed {
    /// Takes up the reports that earlier runs on `machine` left undelivered.
    pub fn new(files: &Files, machine: &str) -> Feed {
        Feed {
            outbox: Outbox::new(files, machine),
            events: Backlog::default(),
            current: watch::Sender::default(),
            troubles: watch::Sender::default(),
        }
    }

    pub(super) fn publish(&self, update: &Update<'_>) {
        self.outbox.offer(update.snapshot);
        self.events.note(update);
        let current = Current { snapshot: update.snapshot.clone(), settings: update.settings.report.clone() };
        self.current.send_replace(Some(current.into()));
    }

    pub(super) fn set_trouble(&self, sink: &str, cause: Option<String>) {
        self.troubles.send_if_modified(|troubles| match cause {
            Some(cause) => troubles.insert(sink.to_owned(), cause.clone()) != Some(cause),
            None => troubles.remove(sink).is_some(),
        });
    }

    pub fn warnings(&self) -> Vec<Fault> {
        let warning = |(sink, cause)| {
            fault!(Code::ReportUndelivered, "the status does not reach {sink}").evidence(cause)
        };
        self.troubles.borrow().iter().map(warning).collect()
    }

    /// Calls `changed` now, and whenever the warnings have changed. It never returns.
    pub async fn on_new_warnings(&self, changed: impl Fn()) {
        let mut troubles = self.troubles.subscribe();
        loop {
            changed();
            let _ = troubles.changed().await;
            // A sink whose error differs each time must not make the agent spin.
            sleep(REST / 5).await;
        }
    }

    /// The loop of a sink that holds only the newest status. It never returns.
    pub(super) async fn keep_current(
        &self,
        sink: &str,
        write: impl AsyncFn(&Current) -> Result<(), HostError>,
    ) {
        let (mut changes, mut failures) = (self.current.subscribe(), 0u32);
        loop {
            let current = changes.borrow_and_update().clone();
            let result = if let Some(current) = current { write(&current).await } else { Ok(()) };
            failures = if result.is_ok() { 0 } else { failures.saturating_add(1) };
            // Told once: the warning changes the status, which leads to another attempt.
            if matches!(failures, 0 | FAILURES_BEFORE_WARNING) {
                self.set_trouble(sink, result.err().map(|error| error.to_string()));
            }
            sleep(REST).await;
            tokio::select! {
                _ = changes.changed() => {}
                () = sleep(back_off(FIRST_PAUSE, failures, LONGEST_PAUSE)), if failures > 0 => {}
            }
        }
    }
}
