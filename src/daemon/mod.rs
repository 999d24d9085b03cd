//! Runs the stages that the machine asks for, saves state, and serves the local socket.

mod agent;
mod board;
mod configure;
mod endpoint;
pub mod examine;
mod hooks;
mod identify;
mod inbox;
mod inheritance;
mod join;
mod ready;
#[cfg(test)]
mod report_tests;
mod salvage;
pub mod saved;
pub mod socket;
#[cfg(test)]
mod tests;
mod watchers;

use std::rc::Rc;
use std::time::Duration;

use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};

use crate::bootstrap::{Event, Next, Outcome};
use crate::faults::Stage;
use crate::host::{Host, HostError, kernel, lock};
use crate::platform::config_files::{Layers, RUNTIME_DROP_INS};
use crate::report;
use crate::status::State;
use agent::Agent;
use board::Board;
use inbox::Inbox;

/// How long the last reports may hold up the agent's end.
const LAST_WORDS: Duration = Duration::from_secs(2);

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
    let (board, inbox) = (Rc::new(Board::new(&host)?), Rc::new(Inbox::new(layers)));
    if let Err(error) = crate::checks::machine_id::record(&host.files) {
        tracing::warn!("{error}");
    }
    // A client that finds the socket must find this run's status.
    report::remove_mirror(&host.files);
    board.publish();
    let listener = socket::listen(&host.files)?;
    // At once: cloud-init's runcmd waits for the boot to finish, and may hold the configuration.
    let _ = sd_notify::notify(&[NotifyState::Ready]);
    let context = report::Context {
        host: host.clone(),
        feed: board.feed.clone(),
        node: inbox.watched_node.subscribe(),
    };
    let mut sinks = Box::pin(report::run_in_background(&context));
    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        () = watchers::watch_all(&host, &board, &inbox) => {}
        () = socket::serve(listener, &host, &board, &inbox) => {}
        () = keep_time(&board) => {}
        () = drive(Agent::new(&host, &board, &inbox), &board, &inbox) => {}
        () = board.feed.on_new_warnings(|| board.publish()) => {}
        () = &mut sinks => {}
    }
    tokio::select! {
        () = board.feed.outbox.drain(LAST_WORDS) => {}
        () = sinks => {}
    }
    board.feed.outbox.save().await;
    Ok(())
}

async fn drive(mut agent: Agent, board: &Board, inbox: &Inbox) {
    let (mut event, mut lost_work) = (Event::Woken, false);
    loop {
        if matches!(event, Event::Woken) {
            agent.begin_pass(inbox.take());
        }
        event = match board.advance(event) {
            Next::Run(stage) => {
                let memory = agent.memory();
                // A retry is no reason to throw away a download or a join that is under way.
                let is_long = matches!(stage, Stage::Install | Stage::Join);
                let may_interrupt = || {
                    memory.is_interruptible() && (inbox.is_edited() || (inbox.wants_restart() && !is_long))
                };
                tokio::select! {
                    outcome = agent.run(stage) => {
                        if stage == Stage::Config && !board.has_destination() && matches!(outcome, Outcome::Failed(_)) {
                            let layers = inbox.layers.read(&agent.host.files).unwrap_or_default();
                            board.feed.outbox.configure(&salvage::reporting_settings(layers));
                        }
                        lost_work = matches!(outcome, Outcome::Aborted(_));
                        let is_outdated = inbox.wants_restart() && !matches!(outcome, Outcome::Done | Outcome::Skipped);
                        if is_outdated { Event::Woken } else { Event::Finished { outcome, jitter: fastrand::f64() } }
                    }
                    () = inbox.until(may_interrupt) => Event::Woken,
                }
            }
            Next::Pause(pause) => {
                // A healthy node's links change with every pod, and a lost attempt stirs its own units.
                inbox.pause(pause, board.state() != State::Ready && !lost_work).await;
                Event::Woken
            }
        };
    }
}

/// Feeds the watchdog, and publishes the verdict when the deadline passes in mid-stage.
async fn keep_time(board: &Board) {
    let period = sd_notify::watchdog_enabled().map_or(Duration::from_secs(30), |limit| limit / 3);
    loop {
        let _ = sd_notify::notify(&[NotifyState::Watchdog]);
        let due = board.verdict_due().and_then(|due| due.checked_sub(kernel::uptime()));
        tokio::select! {
            () = tokio::time::sleep(due.map_or(period, |left| left.min(period))) => board.publish_if_verdict_is_new(),
            () = board.changed() => {}
        }
    }
}
