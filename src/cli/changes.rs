use serde_json::json;

use super::{Exit, Output};
use crate::changes::{Ledger, Listing};
use crate::daemon::dry_run::Plan;
use crate::faults::{is_hidden, printable, redact};
use crate::host::Host;

pub fn run(host: &Host, out: Output) -> Exit {
    let ledger = match Ledger::load(&host.files) {
        Ok(ledger) => ledger,
        Err(fault) => return out.error(Exit::Failed, fault.summary),
    };
    let changes = shown(ledger.entries.into_iter().map(|entry| entry.listing), out);
    match (out.is_json, ledger.is_complete) {
        (true, _) => out.json(&json!({"changes": changes, "complete": ledger.is_complete})),
        (_, true) => out.print(&format!("joinagent has made {} here\n", count(&changes))),
        (_, false) => out.print(&format!(
            "{}; the list may be short, since an earlier joinagent kept none\n",
            count(&changes)
        )),
    }
    Exit::Success
}

pub fn show_plan(plan: Plan, out: Output) -> Exit {
    let changes = shown(plan.changes, out);
    let undecided = plan.undecided.iter().map(|(check, reason)| (check, printable(reason, 400)));
    if out.is_json {
        let undecided =
            Vec::from_iter(undecided.map(|(check, reason)| json!({"check": check, "reason": reason})));
        out.json(&json!({"changes": changes, "undecided": undecided}));
    } else {
        undecided.for_each(|(check, reason)| out.print(&format!("undecided: {check}: {reason}\n")));
        out.print(&format!("this would make {}; nothing was changed\n", count(&changes)));
    }
    Exit::Success
}

pub fn count(changes: &[Listing]) -> String {
    format!("{} change{}", changes.len(), if changes.len() == 1 { "" } else { "s" })
}

pub fn safe(it: Listing) -> Listing {
    let diff = it.diff.map(|diff| redact(&diff).replace(|c| is_hidden(c) && !matches!(c, '\n' | '\t'), " "));
    Listing { target: printable(&it.target, 400), summary: printable(&it.summary, 400), diff, ..it }
}

/// Makes each safe to show, and prints it unless JSON is wanted.
pub fn shown(changes: impl IntoIterator<Item = Listing>, out: Output) -> Vec<Listing> {
    let show = |it: Listing| {
        let it = safe(it);
        out.aside(&format!("{}: {}", it.code, it.summary));
        it.diff
            .iter()
            .flat_map(|diff| diff.lines().skip(2))
            .for_each(|line| out.aside(&format!("    {line}")));
        it
    };
    changes.into_iter().map(show).collect()
}
