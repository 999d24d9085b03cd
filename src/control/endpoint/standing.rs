//! A machine as it looks at one moment: how urgent it is, and which filters select it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use super::claim::Claim;

/// The known states, worst first.
pub const STATES: [&str; 6] = ["failed", "degraded", "waiting", "running", "ready", "idle"];
const MOST_WORDS: usize = 8;

#[derive(Clone)]
pub struct MachineStatus {
    pub claim: Arc<Claim>,
    pub unheard_for: Duration,
    /// How long the claim is known to have held.
    pub unchanged_for: Duration,
    /// How long its first fault is known to have lasted.
    pub failing_for: Duration,
    pub is_silent: bool,
    /// The newest machine with its node name, if that is another.
    pub successor: Option<Arc<Claim>>,
}

/// In order of urgency.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    Failing,
    /// Ready, with a broken pod network.
    Isolated,
    Retrying,
    Silent,
    Joining,
    Ready,
    Idle,
}

impl Standing {
    pub const ALL: [Standing; 7] =
        [Self::Failing, Self::Isolated, Self::Retrying, Self::Silent, Self::Joining, Self::Ready, Self::Idle];
}

impl MachineStatus {
    /// A silent machine keeps its cause, to learn from, but nobody has to act on it.
    pub fn standing(&self) -> Standing {
        match self.claim.state.as_str() {
            _ if self.is_silent => Standing::Silent,
            _ if self.claim.needs_a_person() => Standing::Failing,
            _ if self.claim.cause().is_some() => Standing::Retrying,
            "ready" if self.claim.pod_network == "broken" => Standing::Isolated,
            "ready" => Standing::Ready,
            "idle" => Standing::Idle,
            _ => Standing::Joining,
        }
    }

    /// The state under which it is counted.
    pub fn state(&self) -> &str {
        if self.is_silent { "silent" } else { &self.claim.state }
    }
}

/// Words that a machine's report must all have.
pub struct Filter(Vec<String>);

impl Filter {
    pub fn new(words: &str) -> Filter {
        Filter(words.split_whitespace().take(MOST_WORDS).map(str::to_lowercase).collect())
    }

    pub fn selects(&self, claim: &Claim) -> bool {
        self.0.iter().all(|word| claim.searched.contains(word))
    }

    /// Whether one of the words is this machine's whole name.
    pub fn names(&self, claim: &Claim) -> bool {
        self.0.iter().any(|word| word.eq_ignore_ascii_case(claim.name()))
    }
}

/// `fleet` is in the order in which its machines first reported.
pub fn find_successors(fleet: &mut [MachineStatus]) {
    let mut newest = HashMap::new();
    let mut successor = |(index, it): (usize, &'_ MachineStatus)| {
        Some(*newest.entry(it.claim.node.clone()).or_insert(index))
            .filter(|&other| other != index && !it.claim.node.is_empty())
    };
    let successors = Vec::from_iter(fleet.iter().enumerate().rev().map(&mut successor));
    for (index, successor) in successors.into_iter().rev().enumerate() {
        fleet[index].successor = successor.map(|other| Arc::clone(&fleet[other].claim));
    }
}
