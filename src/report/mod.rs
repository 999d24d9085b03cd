//! Where the snapshot goes. A sink's error becomes a warning, and goes no further.

mod cluster_api;
mod console;
mod copies;
mod events;
mod feed;
mod hyper_v;
mod journal;
mod pace;
mod serial_port;
pub mod status_file;
#[cfg(test)]
pub mod testing;
mod unit_status;
mod vmware;
pub mod web;

use std::rc::Rc;

use futures_util::future::{LocalBoxFuture, join_all};
use tokio::sync::watch;

pub use copies::{MIRROR, remove_mirror};
pub use feed::Feed;
pub use journal::start_logging;

use crate::config::Settings;
use crate::host::{Files, Host, HostError, kernel};
use crate::kube::Client;
use crate::status::{Line, Snapshot, Story};

pub struct Update<'a> {
    pub files: &'a Files,
    pub settings: &'a Settings,
    pub snapshot: &'a Snapshot,
    /// What is new in it.
    pub lines: &'a [Line],
}

/// What a sink works with that runs beside the join.
pub struct Context {
    pub host: Host,
    pub feed: Rc<Feed>,
    /// The Node's name and a client with the kubelet's credentials, once there are any.
    pub node: watch::Receiver<Option<(Client, String)>>,
}

type InstantSink = fn(&Update<'_>) -> Result<(), HostError>;
type BackgroundSink = fn(&Context) -> LocalBoxFuture<'_, ()>;

/// These never wait. Whoever reads a verdict in the status file finds the files before it written.
const INSTANT: &[(&str, InstantSink)] = &[
    ("Cluster API's success file", cluster_api::publish),
    ("a copy under /run", copies::publish),
    ("the status file", status_file::publish),
    ("the journal", journal::publish),
    ("the unit's status line", unit_status::publish),
    ("the console", console::publish),
];

const BACKGROUND: &[BackgroundSink] = &[
    |context| Box::pin(web::run(context)),
    |context| Box::pin(copies::run(context)),
    |context| Box::pin(events::run(context)),
    |context| Box::pin(serial_port::run(context)),
    |context| Box::pin(vmware::run(context)),
    |context| Box::pin(hyper_v::run(context)),
];

/// Runs the sinks that may have to wait. It never returns.
pub async fn run_in_background(context: &Context) {
    join_all(BACKGROUND.iter().map(|sink| sink(context))).await;
}

pub struct Reporter {
    story: Story,
    feed: Rc<Feed>,
}

impl Reporter {
    pub fn new(story: Story, feed: Rc<Feed>) -> Reporter {
        Reporter { story, feed }
    }

    pub fn publish(&mut self, files: &Files, settings: &Settings, snapshot: &Snapshot) {
        let update =
            Update { files, settings, snapshot, lines: &self.story.tell(snapshot, kernel::uptime()) };
        for (name, sink) in INSTANT {
            self.feed.set_trouble(name, sink(&update).err().map(|error| error.to_string()));
        }
        self.feed.publish(&update);
    }
}

/// Does work that may wait for a disk on a passing thread, since the join has only the one.
async fn off_thread(
    path: &str,
    work: impl FnOnce() -> Result<(), HostError> + Send + 'static,
) -> Result<(), HostError> {
    tokio::task::spawn_blocking(work).await.map_err(|error| cannot_write(path, error.into()))?
}

fn cannot_write(path: &str, source: std::io::Error) -> HostError {
    HostError::File { action: "write", path: path.to_owned(), source }
}
