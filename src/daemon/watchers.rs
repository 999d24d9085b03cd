//! The events that wake the agent. Each watcher outlives the loss of its source.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::LocalBoxStream;
use ring::digest::{Context, SHA256};

use super::events::EventQueue;
use super::status::StatusPublisher;
use crate::host::watch::DirectoryWatch;
use crate::host::{Files, Host, HostError};
use crate::platform::cloud_init::Step;

const RECONNECT: Duration = Duration::from_secs(5);
/// Editors and guest agents write a file in several steps.
const DEBOUNCE: Duration = Duration::from_millis(150);

pub async fn watch_all(host: &Host, status: &StatusPublisher, events: &EventQueue) {
    let node_units = crate::distro::node_units(&host.files);
    let others = [crate::runtime::CONTAINERD, Step::WriteFiles.unit(), Step::Final.unit()];
    let units = Vec::from_iter(node_units.iter().map(String::as_str).chain(others));
    let cloud_init_end = [Step::Final.unit()];
    tokio::join!(
        configuration(&host.files, status, events),
        relay(async || host.network.changes(), || events.post(|pending| pending.links = true)),
        relay(async || host.systemd.changes(&units).await, || events.post(|pending| pending.units = true)),
        // runcmd may undo a repair on a node that is Ready already.
        relay(
            async || host.systemd.changes(&cloud_init_end).await,
            || events.post(|pending| pending.node = true)
        ),
        node(events),
    );
}

async fn relay(open: impl AsyncFn() -> Result<LocalBoxStream<'static, ()>, HostError>, post: impl Fn()) {
    loop {
        if let Ok(mut changes) = open().await {
            while changes.next().await.is_some() {
                post();
            }
        }
        tokio::time::sleep(RECONNECT).await;
    }
}

/// Posts an edit if the configuration differs from when this was last called.
pub fn notice_edits(files: &Files, status: &StatusPublisher, events: &EventQueue) {
    let now = fingerprint(files, events, &events.watched_files.borrow());
    if events.fingerprint.replace(Some(now.clone())).is_some_and(|before| before != now) {
        status.reconfigured();
        events.post_edit();
    }
}

/// For a change that the agent made itself.
pub fn refresh_fingerprint(files: &Files, events: &EventQueue) {
    events.fingerprint.replace(Some(fingerprint(files, events, &events.watched_files.borrow())));
}

/// Also counts `paths` as configuration from now on.
pub fn watch_secret_files(files: &Files, events: &EventQueue, paths: Vec<String>) {
    if *events.watched_files.borrow() != paths {
        events.watched_files.send_replace(paths);
        refresh_fingerprint(files, events);
    }
}

fn fingerprint(files: &Files, events: &EventQueue, secret_files: &[String]) -> Vec<u8> {
    let mut digest = Context::new(&SHA256);
    match events.layers.read(files) {
        Ok(layers) => layers
            .iter()
            .for_each(|layer| digest.update(format!("{}\0{}\0", layer.name, layer.text).as_bytes())),
        Err(error) => digest.update(error.to_string().as_bytes()),
    }
    secret_files.iter().for_each(|path| digest.update(format!("{:?}", files.peek(path)).as_bytes()));
    digest.finish().as_ref().to_vec()
}

async fn configuration(files: &Files, status: &StatusPublisher, events: &EventQueue) {
    let mut secret_files = events.watched_files.subscribe();
    loop {
        let mut dirs = events.layers.directories();
        dirs.extend(
            secret_files
                .borrow_and_update()
                .iter()
                .filter_map(|path| path.rsplit_once('/'))
                .map(|(dir, _)| dir.to_owned()),
        );
        // Watching begins before reading, so that no edit falls between the two.
        let watch = DirectoryWatch::new(files, &dirs);
        notice_edits(files, status, events);
        let changed = async {
            match watch {
                Ok(watch) => watch.changed().await,
                Err(_) => tokio::time::sleep(RECONNECT).await,
            }
        };
        tokio::select! {
            () = changed => tokio::time::sleep(DEBOUNCE).await,
            _ = secret_files.changed() => {}
        }
    }
}

async fn node(events: &EventQueue) {
    let mut watched = events.watched_node.subscribe();
    let (last_seen, is_failing) = (RefCell::new(None), Cell::new(false));
    loop {
        let target = watched.borrow_and_update().clone();
        let watch = async {
            let Some((client, name)) = target else { return std::future::pending().await };
            // Heartbeats change nothing that the type holds, so they wake nobody.
            let wake_on_change = |node: Option<crate::kube::Node>| {
                if last_seen.replace(Some(node.clone())) != Some(node) {
                    events.post(|pending| pending.node = true);
                }
            };
            let result = client.watch_node(&name, wake_on_change).await;
            if let (false, Err(error)) = (is_failing.replace(result.is_err()), result) {
                let cause = crate::faults::printable(&error.to_string(), 200);
                tracing::debug!("the watch on the Node broke off, and is being renewed: {cause}");
            }
            tokio::time::sleep(RECONNECT).await;
        };
        tokio::select! {
            () = watch => {}
            _ = watched.changed() => {}
        }
    }
}
