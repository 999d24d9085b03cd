use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};

use super::{Exit, Output, status};
use crate::config::{Settings, Span};
use crate::daemon::socket::{self, Request};
use crate::faults::Stage;
use crate::host::{Host, kernel};
use crate::output::NOT_RUNNING;
use crate::platform::config_files::Layers;
use crate::status::{Snapshot, State, Story};

const POLL: Duration = Duration::from_millis(200);
/// By default the daemon's own verdict, with its cause, should come just before the time-out.
const MARGIN: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Arguments {
    /// Succeed as soon as this stage has passed
    #[arg(long, value_name = "STAGE")]
    pub until: Option<Stage>,
    /// Give up after this long, such as 90s or 5m [default: the configured deadline]
    #[arg(long, value_name = "TIME")]
    pub timeout: Option<Span>,
}

pub async fn run(arguments: &Arguments, host: &Host, out: Output) -> Exit {
    follow(arguments, host, Request::Sync, out).await
}

/// Returns at SIGTERM or SIGINT.
pub async fn signalled() {
    match [SignalKind::terminate(), SignalKind::interrupt()].map(signal) {
        [Ok(mut terminate), Ok(mut interrupt)] => {
            tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        }
        _ => std::future::pending().await,
    }
}

/// Delivers `request` once the daemon is up, and blocks for the verdict.
pub async fn follow(arguments: &Arguments, host: &Host, request: Request, out: Output) -> Exit {
    let settings = Layers::All.merge(&host.files).map(|merged| merged.settings).unwrap_or_default();
    let is_in_runcmd = host
        .files
        .peek("/proc/self/cgroup")
        .is_some_and(|it| it.contains("cloud-final") || it.contains("cloud-init-main"));
    if settings.wait_for_cloud_init.0 && is_in_runcmd {
        return out.verdict(Exit::WrongCall, "deadlock: the join waits for cloud-init (wait_for_cloud_init), and cloud-init is waiting for this command");
    }
    let exit = tokio::select! {
        biased;
        () = signalled() => conclude(status::current(&host.files).await.as_ref(), Exit::Terminated, "ended by a signal before the verdict; ", out),
        exit = poll(arguments, host, &settings, request, out) => exit,
    };
    if matches!(exit, Exit::Failed | Exit::InProgress) {
        // The caller may destroy the VM next, and with it the reports that say why.
        let drained = socket::ask(&host.files, &Request::Drain);
        let _ = tokio::time::timeout(socket::DRAIN_TIMEOUT + POLL, drained).await;
    }
    exit
}

async fn poll(
    arguments: &Arguments,
    host: &Host,
    settings: &Settings,
    request: Request,
    out: Output,
) -> Exit {
    let (started, mut story, mut request) = (kernel::uptime(), Story::default(), Some(request));
    loop {
        if let Some(pending) = &request {
            match (socket::ask(&host.files, pending).await, pending) {
                (Ok(Err(refusal)), Request::Join { .. }) => return out.verdict(Exit::WrongCall, refusal),
                (Ok(_), _) | (Err(_), Request::Sync) => request = None,
                (Err(error), _) if error.kind() == std::io::ErrorKind::PermissionDenied => {
                    return out.verdict(Exit::WrongCall, format!("cannot reach the agent: {error}"));
                }
                (Err(_), _) => {}
            }
        }
        let snapshot = status::current(&host.files).await.filter(|_| request.is_none());
        let (snapshot, is_stale) = refreshed(host, snapshot).await;
        if let Some(snapshot) = snapshot.as_ref().filter(|_| !is_stale) {
            let reached = arguments
                .until
                .filter(|&stage| snapshot.stages.iter().any(|it| it.name == stage && it.outcome.is_passed()));
            match (reached, Exit::from(snapshot.state)) {
                (Some(stage), _) => {
                    return conclude(
                        Some(snapshot),
                        Exit::Success,
                        &format!("the {stage} stage has passed; "),
                        out,
                    );
                }
                (None, Exit::InProgress) => out.narrate(story.tell(snapshot, kernel::uptime())),
                (None, exit) => return conclude(Some(snapshot), exit, "", out),
            }
        }
        let deadline =
            snapshot.as_ref().map_or(settings.deadline.0, |it| Duration::from_secs(it.deadline_seconds));
        let limit = arguments.timeout.unwrap_or(Span(deadline + MARGIN));
        if kernel::uptime() >= started + limit.0 {
            let exit = match snapshot.as_ref().map_or(Exit::NotRunning, |it| it.state.into()) {
                Exit::Success => Exit::InProgress,
                exit => exit,
            };
            return conclude(snapshot.as_ref(), exit, &format!("timed out after {limit}; "), out);
        }
        tokio::time::sleep(POLL).await;
    }
}

/// A member's verdict counts only once the pass that was asked for has ended. Other users cannot ask, and get the last one.
async fn refreshed(host: &Host, last: Option<Snapshot>) -> (Option<Snapshot>, bool) {
    if !last.as_ref().is_some_and(|it| matches!(it.state, State::Ready | State::Degraded)) {
        return (last, false);
    }
    match socket::ask(&host.files, &Request::Fresh).await {
        Ok(Ok(Some(fresh))) => (Some(fresh), false),
        Ok(Ok(None)) => (last, true),
        _ => (last, false),
    }
}

/// The whole status, then one line that says it all.
pub fn conclude(snapshot: Option<&Snapshot>, exit: Exit, preface: &str, out: Output) -> Exit {
    let Some(snapshot) = snapshot else { return out.verdict(exit, format!("{preface}{NOT_RUNNING}")) };
    let whole = status::render(snapshot, out);
    out.print(&if out.is_json { whole } else { format!("\n{whole}\n{preface}{}\n", snapshot.headline()) });
    exit
}
