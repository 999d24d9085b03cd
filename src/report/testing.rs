//! The sinks on a scratch machine, with a test in the place of the join.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::watch;

use super::{Context, Feed, Reporter, run_in_background};
use crate::config::{self, Settings};
use crate::faults::Stage;
use crate::host::fake::Scratch;
use crate::kube::Client;
use crate::status::{Draft, Snapshot, State, Story};

pub struct Bench {
    pub scratch: Scratch,
    pub context: Context,
    pub node: watch::Sender<Option<(Client, String)>>,
    settings: RefCell<Settings>,
    reporter: RefCell<Reporter>,
    machine: &'static str,
    sequence: Cell<u64>,
}

impl Bench {
    pub fn new(config: &str) -> Bench {
        let bench = Bench::start(Scratch::new(), "machine", 0);
        bench.configure(config);
        bench
    }

    /// A new run on the same disk, not yet configured. The sequence goes on, to tell reports apart.
    pub fn restart_as(self, machine: &'static str) -> Bench {
        Bench::start(self.scratch, machine, self.sequence.get())
    }

    fn start(scratch: Scratch, machine: &'static str, sequence: u64) -> Bench {
        let (feed, node) = (Rc::new(Feed::new(&scratch.host.files, machine)), watch::Sender::new(None));
        Bench {
            context: Context { host: scratch.host.clone(), feed: feed.clone(), node: node.subscribe() },
            reporter: Reporter::new(Story::default(), feed).into(),
            settings: RefCell::default(),
            sequence: sequence.into(),
            scratch,
            node,
            machine,
        }
    }

    pub fn configure(&self, config: &str) {
        self.settings.replace(config::settings(config));
        self.context.feed.outbox.configure(&self.settings.borrow());
    }

    pub fn publish(&self, draft: Draft) -> Snapshot {
        self.sequence.set(self.sequence.get() + 1);
        let (machine, sequence, warnings) =
            (self.machine.to_owned(), self.sequence.get(), self.context.feed.warnings());
        let snapshot = Draft { machine, sequence, warnings, ..draft }.into();
        self.reporter.borrow_mut().publish(&self.scratch.host.files, &self.settings.borrow(), &snapshot);
        snapshot
    }

    pub fn reach(&self, stage: Stage) -> Snapshot {
        self.publish(Draft::sample(State::Running, stage, Vec::new()))
    }

    /// The summaries and evidence of the sinks' warnings.
    pub fn trouble(&self) -> String {
        self.context
            .feed
            .warnings()
            .iter()
            .map(|it| format!("{}: {}\n", it.summary, it.evidence[0]))
            .collect()
    }

    /// Runs the sinks for as long as `steps` take.
    pub async fn beside(&self, steps: impl Future<Output = ()>) {
        tokio::select! {
            () = run_in_background(&self.context) => panic!("the sinks have ended"),
            () = steps => {}
        }
    }
}

#[track_caller]
pub fn until(condition: impl Fn() -> bool) -> impl Future<Output = ()> {
    let caller = std::panic::Location::caller();
    async move {
        for _ in 0..6000 {
            if condition() {
                return;
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        panic!("the condition at {caller} never held");
    }
}
