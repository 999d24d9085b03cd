//! A machine's stages against time. They are drawn in SVG, since the page's policy forbids inline styles.

use maud::{Markup, html};

use super::super::claim::ClaimedStage;
use super::super::standing::MachineStatus;
use super::super::time::roughly;

/// In per cent of the strip, so that the shortest stage can still be seen and pointed at.
const NARROWEST: f64 = 3.2;
const GAP: f64 = 0.8;

struct Span<'a> {
    stage: &'a ClaimedStage,
    tone: &'static str,
    start: f64,
    seconds: f64,
}

/// The stages one after the other, and the time of them all.
fn spans(machine: &MachineStatus) -> (Vec<Span<'_>>, f64) {
    let (claim, mut total) = (&machine.claim, 0.0);
    let spans = claim.stages.iter().map(|stage| {
        let (tone, is_current) = match stage.outcome.as_str() {
            "done" => ("good", false),
            "skipped" => ("quiet", false),
            "running" => ("busy", true),
            "failed" => (if claim.needs_a_person() { "bad" } else { "warn" }, true),
            _ => ("blank", false),
        };
        let seconds = stage.seconds + if is_current { machine.unchanged_for.as_secs_f64() } else { 0.0 };
        let start = total;
        total += seconds;
        Span { stage, tone, start, seconds }
    });
    (spans.collect(), total)
}

fn duration(seconds: f64) -> String {
    if seconds < 10.0 {
        format!("{seconds:.1} s")
    } else {
        roughly(std::time::Duration::from_secs(seconds as u64))
    }
}

fn per_cent(value: f64) -> String {
    format!("{value:.1}%")
}

/// All stages on one line.
pub fn strip(machine: &MachineStatus) -> Markup {
    let (spans, total) = spans(machine);
    let (spare, mut left) = (100.0 + GAP - spans.len() as f64 * (NARROWEST + GAP), 0.0);
    let bars = spans.iter().map(|Span { stage, tone, seconds, .. }| {
        let share = if total > 0.0 { seconds / total } else { 1.0 / spans.len() as f64 };
        let (x, width) = (left, NARROWEST + spare * share);
        left += width + GAP;
        html! {
            rect.(tone) x=(per_cent(x)) width=(per_cent(width)) {
                title { (stage.name) ": " (stage.outcome) ", " (duration(*seconds)) }
            }
        }
    });
    html! { svg.strip aria-hidden="true" { @for bar in bars { (bar) } } span.figure { (duration(total)) } }
}

/// A line for each stage, to scale.
pub fn chart(machine: &MachineStatus) -> Markup {
    let (spans, total) = spans(machine);
    let scale = 99.0 / total.max(0.001);
    html! {
        table.chart aria-label="Stages" {
            @for Span { stage, tone, start, seconds } in spans {
                @let has_run = !matches!(tone, "blank" | "quiet");
                @let (x, width) = (per_cent(start * scale), per_cent((seconds * scale).max(1.0)));
                tr.(tone) {
                    th scope="row" { (stage.name) }
                    td {
                        (stage.outcome)
                        @if stage.attempts > 1 { " " span title="attempts" { "×" (stage.attempts) } }
                    }
                    td.bar { svg aria-hidden="true" { @if has_run { rect x=(x) width=(width) {} } } }
                    td.figure { @if has_run { (duration(seconds)) } }
                }
            }
        }
    }
}
