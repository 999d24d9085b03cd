//! What has happened since the current pass began.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use tokio::sync::{Notify, watch};

use super::endpoint::Endpoint;
use crate::host::kernel;
use crate::kube::Client;
use crate::platform::config_files::Layers;

/// No source of events can make the agent spin.
const LEAST_REST: Duration = Duration::from_millis(300);
/// A lease's address and its route make one pass.
const BURST: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Default)]
pub struct Events {
    pub retry: bool,
    pub edited: bool,
    /// The Node changed.
    pub node: bool,
    /// A link, an address or a route changed.
    pub links: bool,
    pub units: bool,
    /// Somebody waits for a pass that begins after this moment.
    pub refresh: bool,
}

pub struct EventQueue {
    pub layers: Layers,
    pending: Cell<Events>,
    is_refreshing: Cell<bool>,
    arrived: Notify,
    last_edit: Cell<Option<Duration>>,
    /// The Node to watch, and the client that last saw it.
    pub watched_node: watch::Sender<Option<(Client, String)>>,
    /// Secret files, which count as configuration.
    pub watched_files: watch::Sender<Vec<String>>,
    /// The configuration as last noticed.
    pub fingerprint: RefCell<Option<Vec<u8>>>,
    /// The control endpoint's answers, which an edit or a retry makes void.
    pub endpoint: Endpoint,
}

impl EventQueue {
    pub fn new(layers: Layers) -> EventQueue {
        EventQueue {
            layers,
            pending: Cell::default(),
            is_refreshing: false.into(),
            arrived: Notify::new(),
            last_edit: Cell::new(None),
            watched_node: watch::Sender::new(None),
            watched_files: watch::Sender::new(Vec::new()),
            fingerprint: RefCell::default(),
            endpoint: Endpoint::default(),
        }
    }

    pub fn post(&self, mark: impl FnOnce(&mut Events)) {
        let mut pending = self.pending.get();
        mark(&mut pending);
        self.pending.set(pending);
        self.arrived.notify_one();
    }

    pub fn post_edit(&self) {
        self.last_edit.set(Some(kernel::uptime()));
        self.post(|pending| pending.edited = true);
    }

    pub fn take(&self) -> Events {
        if self.wants_restart() {
            self.endpoint.forget();
        }
        self.is_refreshing.update(|it| it || self.pending.get().refresh);
        self.pending.take()
    }

    pub fn end_pass(&self) {
        self.is_refreshing.set(false);
    }

    /// Whether every pass that was asked for has ended.
    pub fn is_fresh(&self) -> bool {
        !self.pending.get().refresh && !self.is_refreshing.get()
    }

    pub fn is_edited(&self) -> bool {
        self.pending.get().edited
    }

    pub fn wants_restart(&self) -> bool {
        self.pending.get().edited || self.pending.get().retry
    }

    pub fn was_edited_within(&self, span: Duration) -> bool {
        self.last_edit.get().is_some_and(|when| kernel::uptime() < when + span)
    }

    /// `condition` is looked at when an event arrives, and then often while a restart is wanted.
    pub async fn until(&self, condition: impl Fn() -> bool) {
        while !condition() {
            if self.wants_restart() {
                tokio::time::sleep(LEAST_REST).await
            } else {
                self.arrived.notified().await
            }
        }
    }

    /// `is_heeded` says which changes of links and units end it.
    pub async fn pause(&self, pause: Duration, is_heeded: impl Fn(Events) -> bool) {
        let rest = tokio::time::sleep(LEAST_REST);
        let is_urgent = || self.wants_restart() || self.pending.get().node || self.pending.get().refresh;
        let woken = async {
            self.until(|| is_urgent() || is_heeded(self.pending.get())).await;
            if !is_urgent() {
                tokio::join!(rest, tokio::time::sleep(BURST));
            }
        };
        let _ = tokio::time::timeout(pause, woken).await;
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{Instant, sleep};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_change_ends_a_pause_at_once_unless_the_pause_has_just_begun() {
        for (change_at, heeds_links, lasts) in [(0, true, 300), (1000, true, 1050), (1000, false, 2000)] {
            let (events, start) = (EventQueue::new(Layers::All), Instant::now());
            let change = async {
                sleep(Duration::from_millis(change_at)).await;
                events.post(|pending| pending.links = true);
            };
            tokio::join!(events.pause(Duration::from_secs(2), |it| it.links && heeds_links), change);
            assert_eq!(start.elapsed(), Duration::from_millis(lasts));
        }
    }
}
