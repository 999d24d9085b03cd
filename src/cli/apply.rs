use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use super::{Exit, Output, changes, wait};
use crate::changes::Applier;
use crate::config::Span;
use crate::daemon::apply::{self, Applied, Failure};
use crate::daemon::socket::{self, Request};
use crate::faults::Fault;
use crate::host::Host;
use crate::status::{fault_block, safe_fault};

#[derive(clap::Args)]
pub struct Arguments {
    /// List what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Take the changes back if the node is not healthy again after this long
    #[arg(long, value_name = "TIME", default_value = "2m")]
    timeout: Span,
}

pub async fn run(arguments: &Arguments, host: &Host, out: Output) -> Exit {
    // A restart may cost the caller's SSH session, and the work must not end with it.
    let _hangups = signal(SignalKind::hangup());
    let applier = if arguments.dry_run { Applier::dry(host) } else { Applier::new(host) };
    let Applied { plan, warnings, failure } =
        match apply::run(applier, arguments.timeout.0, wait::signalled()).await {
            Ok(applied) => applied,
            Err(refusal @ apply::Refusal::Invalid(_)) => return out.error(Exit::Failed, refusal),
            Err(refusal) => return out.error(Exit::WrongCall, refusal),
        };
    let show = |faults: &[Fault], is_warning| {
        let safe = Vec::from_iter(faults.iter().map(safe_fault));
        safe.iter().for_each(|it| out.aside(&fault_block(it, is_warning, out.palette)));
        safe
    };
    if arguments.dry_run {
        show(&warnings, true);
        return changes::show_plan(plan, out);
    }
    let _ = socket::ask(&host.files, &Request::Retry).await;
    let changes = changes::shown(plan.changes, out);
    let (count, warnings) = (changes::count(&changes), show(&warnings, true));
    let (exit, message) = match &failure {
        None if warnings.is_empty() => (Exit::Success, format!("the settings are in force, after {count}")),
        None => (Exit::Success, format!("made {count}; the edits that are warned of remain")),
        Some(Failure { is_taken_back: false, .. }) => {
            (Exit::Failed, format!("made {count}, but could not finish"))
        }
        Some(Failure { remaining, .. }) if remaining.is_empty() => {
            (Exit::Failed, format!("the settings do not work; took back {count}"))
        }
        Some(_) => (
            Exit::Failed,
            format!("the settings do not work; took back {count}, and the node is still not healthy"),
        ),
    };
    let is_taken_back = failure.as_ref().is_some_and(|it| it.is_taken_back);
    let mut faults = failure.map(|it| [it.faults, it.remaining].concat()).unwrap_or_default();
    faults.dedup_by(|a, b| a.code == b.code && a.summary == b.summary);
    let faults = show(&faults, false);
    if out.is_json {
        out.json(&json!({"changes": changes, "faults": faults, "warnings": warnings, "taken_back": is_taken_back, "message": message}));
    }
    out.aside(&message);
    exit
}
