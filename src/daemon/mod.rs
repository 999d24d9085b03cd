//! Runs the stages that the scheduler asks for, and serves the local socket.

pub mod apply;
mod configure;
mod context;
mod cordon;
pub mod doctor;
pub mod dry_run;
pub mod early_status;
mod endpoint;
mod events;
mod grant;
mod hooks;
mod identify;
mod inheritance;
mod join;
mod labels;
pub mod leave;
mod pass;
mod password;
mod ready;
#[cfg(test)]
mod report_tests;
mod request;
mod salvage;
pub mod socket;
mod status;
#[cfg(test)]
mod tests;
mod verify;
mod watchers;

use std::time::Duration;

use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};

use crate::faults::Stage;
use crate::host::{Host, HostError, kernel, lock};
use crate::lifecycle::Outcome;
use crate::lifecycle::scheduler::{Event, Next};
use crate::platform::config_files::{Layers, RUNTIME_DROP_INS};
use crate::report;
use crate::status::State;
use context::Context;
use status::StatusPublisher;

/// How long the last reports may hold up the agent's end.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub enum DaemonError {
    #[error("another joinagent daemon is running")]
    AlreadyRunning,
    #[error("cannot listen for signals or requests: {0}")]
    Listen(#[from] std::io::Error),
    #[error(transparent)]
    Host(#[from] HostError),
}

/// Returns when asked to stop. A program that was running is ended with it.
pub async fn run(host: Host, layers: Layers) -> Result<(), DaemonError> {
    let _only = lock::only_daemon(&host.files)?.ok_or(DaemonError::AlreadyRunning)?;
    host.files.create_dir(RUNTIME_DROP_INS, 0o755)?;
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let context = Context::for_daemon(&host, layers)?;
    let Context { status, events, .. } = &context;
    let Some(feed) = &status.feed else { return Ok(()) };
    if let Err(error) = crate::state::machine_id::record(&host.files) {
        tracing::warn!("{error}");
    }
    // A node that is stuck before its identity stage still has to be found by its name.
    let saved = crate::state::saved::Saved::load(&host.files).ok().flatten();
    saved.and_then(|it| it.node_name()).inspect(|name| status.name(name));
    // A client that finds the socket must find this run's status.
    report::remove_mirror(&host.files);
    status.publish();
    let listener = socket::listen(&host.files)?;
    // At once: cloud-init's runcmd waits for the boot to finish, and may hold the configuration.
    let _ = sd_notify::notify(&[NotifyState::Ready]);
    let sink_context =
        report::Context { host: host.clone(), feed: feed.clone(), node: events.watched_node.subscribe() };
    let mut sinks = Box::pin(report::run_in_background(&sink_context));
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        () = watchers::watch_all(&host, status, events) => {}
        () = socket::serve(listener, &context) => {}
        () = keep_time(status) => {}
        () = drive(&context) => {}
        () = feed.on_new_warnings(|| status.publish()) => {}
        () = &mut sinks => {}
    }
    tokio::select! {
        () = feed.outbox.drain(SHUTDOWN_GRACE) => {}
        () = sinks => {}
    }
    feed.outbox.save().await;
    Ok(())
}

async fn drive(context: &Context) {
    let Context { status, events, applier, .. } = context;
    let (mut event, mut lost_work, mut pass) = (Event::Woken, false, None);
    loop {
        if matches!(event, Event::Woken) {
            context.take_events();
        }
        event = match status.advance(event) {
            Next::Run(stage) => {
                // A retry is no reason to throw away a download or a join that is under way.
                let is_long = matches!(stage, Stage::Install | Stage::Join);
                let may_interrupt = || {
                    applier.is_interruptible() && (events.is_edited() || (events.wants_restart() && !is_long))
                };
                tokio::select! {
                    outcome = pass::run(context, &mut pass, stage) => {
                        if stage == Stage::Config && !status.has_destination() && matches!(outcome, Outcome::Failed(_)) {
                            let layers = events.layers.read(&applier.host.files).unwrap_or_default();
                            let settings = salvage::reporting_settings(layers);
                            status.feed.iter().for_each(|feed| feed.outbox.configure(&settings));
                        }
                        lost_work = matches!(outcome, Outcome::Aborted(_));
                        let is_outdated = events.wants_restart() && !matches!(outcome, Outcome::Done | Outcome::Skipped);
                        if is_outdated { Event::Woken } else { Event::Finished { outcome, jitter: fastrand::f64() } }
                    }
                    () = events.until(may_interrupt) => Event::Woken,
                }
            }
            Next::Pause(pause) => {
                pass = None;
                events.end_pass();
                let pause = context.recheck_in.take().map_or(pause, |it| it.min(pause));
                // A healthy node's links change with every pod, and a lost attempt stirs its own units.
                let heeds_links = status.state() != State::Ready && !lost_work;
                events.pause(pause, |it| (it.links && heeds_links) || (it.units && !lost_work)).await;
                Event::Woken
            }
        };
    }
}

/// Feeds the watchdog, and publishes the verdict when the deadline passes in mid-stage.
async fn keep_time(status: &StatusPublisher) {
    let period = sd_notify::watchdog_enabled().map_or(Duration::from_secs(30), |limit| limit / 3);
    loop {
        let _ = sd_notify::notify(&[NotifyState::Watchdog]);
        let due = status.verdict_due().and_then(|due| due.checked_sub(kernel::uptime()));
        tokio::select! {
            () = tokio::time::sleep(due.map_or(period, |left| left.min(period))) => status.publish_if_verdict_is_new(),
            () = status.changed() => {}
        }
    }
}
