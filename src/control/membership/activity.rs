//! What the endpoint has lately done to the cluster, and what keeps it from more: for the log, the page and the metrics.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Mutex;
use std::time::Instant;

use prometheus::{IntCounterVec, IntGaugeVec, Registry, opts};

use crate::control::cluster::NodeName;
use crate::control::inventory::Guest;
use crate::control::lock;
use crate::faults::printable;

const MOST_DELETIONS: usize = 100;
const MOST_REFUSALS: usize = 512;

#[derive(Clone, Copy)]
pub enum Reason {
    Release,
    Leave,
    Sweep,
}

/// In the order of [`Reason`], each with its label in the metrics.
const REASONS: [(&str, &str); 3] =
    [("release", "a new VM has its name"), ("leave", "its machine has left"), ("sweep", "its VM is gone")];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trouble {
    Groups,
    FollowUp,
    Sweep,
}

const TROUBLES: [&str; 3] = ["groups", "follow_up", "sweep"];

#[derive(Clone)]
pub struct Entry {
    pub when: Instant,
    pub subject: String,
    pub text: String,
}

/// The lists have the newest first.
#[derive(Clone, Default)]
pub struct Recent {
    pub troubles: BTreeMap<Trouble, String>,
    pub deletions: VecDeque<Entry>,
    /// One for each machine.
    pub refusals: VecDeque<Entry>,
}

pub struct Activity {
    recent: Mutex<Recent>,
    deletions: IntCounterVec,
    joins: IntCounterVec,
    troubles: IntGaugeVec,
}

impl Activity {
    pub fn new() -> prometheus::Result<Activity> {
        let deletions = IntCounterVec::new(
            opts!("node_deletions_total", "Nodes that the endpoint has deleted."),
            &["reason"],
        )?;
        REASONS.iter().for_each(|(label, _)| deletions.with_label_values(&[label]).reset());
        let joins = IntCounterVec::new(
            opts!("join_requests_total", "Requests for a token, by their answer."),
            &["result"],
        )?;
        ["granted", "refused"].iter().for_each(|label| joins.with_label_values(&[label]).reset());
        let troubles = IntGaugeVec::new(
            opts!("endpoint_trouble", "1 while this part of the endpoint cannot do its work."),
            &["part"],
        )?;
        TROUBLES.iter().for_each(|label| troubles.with_label_values(&[label]).set(0));
        Ok(Activity { recent: Mutex::default(), deletions, joins, troubles })
    }

    pub fn register(&self, registry: &Registry) -> prometheus::Result<()> {
        registry.register(Box::new(self.deletions.clone()))?;
        registry.register(Box::new(self.joins.clone()))?;
        registry.register(Box::new(self.troubles.clone()))
    }

    pub fn recent(&self) -> Recent {
        lock(&self.recent).clone()
    }

    /// `None` ends it.
    pub(super) fn set_trouble(&self, trouble: Trouble, text: Option<String>) {
        let (troubles, text) = (&mut lock(&self.recent).troubles, text.map(|it| printable(&it, 800)));
        self.troubles.with_label_values(&[TROUBLES[trouble as usize]]).set(text.is_some().into());
        match text {
            Some(text) if troubles.insert(trouble, text.clone()).as_ref() != Some(&text) => {
                tracing::warn!("{text}")
            }
            Some(_) => {}
            None => drop(troubles.remove(&trouble)),
        }
    }

    pub(super) fn deleted(&self, name: &NodeName, reason: Reason) {
        let (label, why) = REASONS[reason as usize];
        self.deletions.with_label_values(&[label]).inc();
        self.list_deletion(name, format!("deleted the Node {name}: {why}"));
    }

    pub(super) fn list_deletion(&self, name: &NodeName, text: String) {
        tracing::info!("{text}");
        let deletions = &mut lock(&self.recent).deletions;
        deletions.truncate(MOST_DELETIONS - 1);
        deletions.push_front(Entry { when: Instant::now(), subject: name.to_string(), text });
    }

    /// `None` for a grant. A refusal that repeats is logged once.
    pub(super) fn answered(&self, guest: &Guest, refusal: Option<&str>) {
        self.joins.with_label_values(&[if refusal.is_some() { "refused" } else { "granted" }]).inc();
        let (refusals, subject) = (&mut lock(&self.recent).refusals, printable(&guest.machine, 100));
        let earlier =
            refusals.iter().position(|it| it.subject == subject).and_then(|index| refusals.remove(index));
        let Some(reason) = refusal else { return };
        let text = format!("join refused to {subject} at {}: {}", guest.address, printable(reason, 600));
        if earlier.is_none_or(|it| it.text != text) {
            tracing::warn!("{text}");
        }
        refusals.truncate(MOST_REFUSALS - 1);
        refusals.push_front(Entry { when: Instant::now(), subject, text });
    }
}
