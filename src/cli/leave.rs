use std::rc::Rc;
use std::time::Duration;

use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use super::{Exit, Output, changes, status, wait};
use crate::changes::Applier;
use crate::config::Span;
use crate::daemon::leave::{self, Departure, LeaveError};
use crate::daemon::socket::{self, Request};
use crate::faults::printable;
use crate::host::Host;
use crate::state::leave::Options;
use crate::status::State;

const STATUS_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Arguments {
    /// List what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not take back the repairs and the set-up
    #[arg(long)]
    keep_changes: bool,
    /// Give up, and uncordon the Node, if its pods have not gone after this long
    #[arg(long, value_name = "TIME", default_value = "5m")]
    timeout: Span,
    /// At the timeout, end the remaining pods and leave all the same
    #[arg(long)]
    force: bool,
}

pub async fn run(arguments: &Arguments, host: &Host, out: Output) -> Exit {
    // Taking a route back may cost the caller's SSH session, and the work must not end with it.
    let _hangups = signal(SignalKind::hangup());
    let &Arguments { dry_run, keep_changes, timeout, force } = arguments;
    let options =
        Options { keeps_changes: keep_changes, is_forced: force, timeout_seconds: timeout.0.as_secs() };
    let applier = if dry_run { Applier::dry(host) } else { Applier::new(host) };
    let announce = move |line: String| _ = (!dry_run).then(|| out.aside(&printable(&line, 1000)));
    let result = leave::run(applier, options, Rc::new(announce), wait::signalled()).await;
    if !dry_run {
        let _ = socket::ask(&host.files, &Request::Retry).await;
    }
    let Departure { record, plan } = match result {
        Ok(departure) if dry_run => return changes::show_plan(departure.plan, out),
        Ok(departure) => departure,
        Err(error @ (LeaveError::ControlPlane | LeaveError::Template | LeaveError::Held)) => {
            return out.verdict(Exit::WrongCall, error);
        }
        Err(error) => return out.verdict(Exit::Failed, error),
    };
    let is_shown = async {
        while status::current(&host.files).await.is_some_and(|it| it.state != State::Idle) {
            tokio::time::sleep(STATUS_TIMEOUT / 50).await;
        }
    };
    let _ = tokio::time::timeout(STATUS_TIMEOUT, is_shown).await;

    let changes = plan.changes.into_iter().map(changes::safe).collect::<Vec<_>>();
    let message = "this machine has left its cluster, and is idle until `joinagent join`";
    if out.is_json {
        out.json(
            &json!({"changes": changes, "commands": Vec::from_iter(record.command()), "message": message}),
        );
    }
    out.aside(message);
    record
        .command()
        .iter()
        .for_each(|it| out.aside(&format!("A node may not delete its own Node. On a server, run: {it}")));
    Exit::Success
}
