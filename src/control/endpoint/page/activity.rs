//! What the endpoint itself has refused and deleted.

use std::collections::HashSet;
use std::time::Duration;

use maud::{Markup, html};

use super::super::standing::MachineStatus;
use super::super::time::roughly;
use crate::control::membership::activity::{Entry, Recent};
use crate::faults::Code;

const MOST_REFUSALS: usize = 10;
/// A machine that is refused asks again within this time.
const STILL_ASKING: Duration = Duration::from_secs(120);

pub fn render(recent: &Recent, fleet: &[MachineStatus]) -> Markup {
    let with_row = fleet
        .iter()
        .filter(|_| !recent.refusals.is_empty())
        .filter(|it| it.claim.cause() == Some(Code::JoinRefused.name()));
    let with_row: HashSet<_> = with_row.map(|it| &it.claim.machine).collect();
    let others = recent
        .refusals
        .iter()
        .filter(|it| it.when.elapsed() < STILL_ASKING && !with_row.contains(&it.subject));
    html! {
        (section("refusals", "warn", "Refused requests", others.take(MOST_REFUSALS).collect()))
        (section("deletions", "quiet", "Deleted Nodes", recent.deletions.iter().collect()))
    }
}

fn section(id: &str, tone: &str, title: &str, entries: Vec<&Entry>) -> Markup {
    html! {
        @if !entries.is_empty() {
            section.(tone) #{ "section-" (id) } {
                h2 { (title) }
                .group { @for it in entries { p.entry { (it.text) span.heard { (roughly(it.when.elapsed())) " ago" } } } }
            }
        }
    }
}
