//! Reports by POST, to the control endpoint and to webhooks: in order, and at least once.

mod client;
mod destination;
mod news;
mod queue;
mod sender;
mod spool;
#[cfg(test)]
mod tests;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::watch;

pub use client::{Answer, Client, WebError};
pub use destination::Destination;

use super::Context;
use crate::config::Settings;
use crate::host::Files;
use crate::status::Snapshot;
use news::Gist;
use queue::Queue;
use sender::Pace;
use spool::Spool;

/// What is delivered within this time never touches the disk.
const SAVE_DELAY: Duration = Duration::from_secs(1);
/// With the delay, this bounds the writes that a flapping fault can cause.
const SAVE_REST: Duration = Duration::from_secs(4);
const DRAIN_POLL: Duration = Duration::from_millis(20);

pub struct Outbox {
    queue: watch::Sender<Queue>,
    destinations: watch::Sender<Vec<Destination>>,
    last_queued: RefCell<Option<Gist>>,
    /// Ends every pause.
    hurry: watch::Sender<()>,
    /// The destinations that have failed since the last hurry.
    stalled: RefCell<BTreeSet<String>>,
    spool: Spool,
    pace: Cell<Pace>,
}

impl Outbox {
    pub(super) fn new(files: &Files, machine: &str) -> Outbox {
        let spool = Spool::new(files);
        Outbox {
            queue: watch::Sender::new(Queue::of(spool.load(machine))),
            destinations: watch::Sender::default(),
            last_queued: RefCell::default(),
            hurry: watch::Sender::default(),
            stalled: RefCell::default(),
            spool,
            pace: Cell::new(Pace::USUAL),
        }
    }

    pub fn configure(&self, settings: &Settings) {
        let destinations = Destination::all(settings);
        self.queue
            .send_if_modified(|queue| queue.address_to(destinations.iter().map(Destination::key).collect()));
        self.destinations.send_if_modified(|old| std::mem::replace(old, destinations) != *old);
    }

    /// Queues the snapshot if it is news. With no destination it stays in memory, for one that comes later.
    pub(super) fn offer(&self, snapshot: &Snapshot) {
        let (gist, mut last) = (Gist::of(snapshot), self.last_queued.borrow_mut());
        if last.as_ref().is_none_or(|last| gist.is_news_after(last)) {
            let is_milestone = last.as_ref().is_none_or(|last| gist.is_milestone_after(last));
            self.queue.send_modify(|queue| queue.push(snapshot.to_json(), is_milestone));
            *last = Some(gist);
        }
    }

    /// Tries every destination now.
    pub fn hurry(&self) {
        self.stalled.take();
        self.hurry.send_replace(());
    }

    /// Returns when each destination has all reports or has failed once more, or after `limit`.
    pub async fn drain(&self, limit: Duration) {
        self.hurry();
        let is_at_work = || self.queue.borrow().behind().any(|key| !self.stalled.borrow().contains(key));
        let drained = async {
            while is_at_work() {
                tokio::time::sleep(DRAIN_POLL).await;
            }
        };
        let _ = tokio::time::timeout(limit, drained).await;
    }

    /// Leaves on disk what is undelivered, and nothing else.
    pub async fn save(&self) {
        let Some(undelivered) = self.queue.borrow().undelivered() else { return };
        self.spool.store(undelivered).await;
    }
}

pub(super) async fn run(context: &Context) {
    let outbox = &context.feed.outbox;
    let save = async {
        let mut changes = outbox.queue.subscribe();
        loop {
            tokio::time::sleep(SAVE_DELAY).await;
            changes.mark_unchanged();
            outbox.save().await;
            tokio::time::sleep(SAVE_REST).await;
            let _ = changes.changed().await;
        }
    };
    let deliver = async {
        let mut changes = outbox.destinations.subscribe();
        loop {
            let destinations = changes.borrow_and_update().clone();
            let senders = join_all(destinations.iter().map(|it| sender::deliver(context, it)));
            tokio::select! {
                _ = senders, if !destinations.is_empty() => {}
                _ = changes.changed() => {}
            }
            destinations.iter().for_each(|it| context.feed.set_trouble(&it.name, None));
        }
    };
    tokio::join!(save, deliver);
}
