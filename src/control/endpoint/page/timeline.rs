//! A machine's stages against time. They are drawn in SVG, since the page's policy forbids inline styles.

use super::super::claim::ClaimedStage;
use super::super::fleet::{Sighting, roughly};
use super::html::{Html, html};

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
fn spans(sighting: &Sighting) -> (Vec<Span<'_>>, f64) {
    let (claim, mut total) = (&sighting.claim, 0.0);
    let spans = claim.stages.iter().map(|stage| {
        let (tone, is_current) = match stage.outcome.as_str() {
            "done" => ("good", false),
            "skipped" => ("quiet", false),
            "running" => ("busy", true),
            "failed" => (if claim.needs_a_person() { "bad" } else { "warn" }, true),
            _ => ("blank", false),
        };
        let seconds = stage.seconds + if is_current { sighting.unchanged_for.as_secs_f64() } else { 0.0 };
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
pub fn strip(sighting: &Sighting) -> Html {
    let (spans, total) = spans(sighting);
    let (spare, mut left) = (100.0 + GAP - spans.len() as f64 * (NARROWEST + GAP), 0.0);
    let bars = spans.iter().map(|Span { stage, tone, seconds, .. }| {
        let share = if total > 0.0 { seconds / total } else { 1.0 / spans.len() as f64 };
        let (x, width) = (left, NARROWEST + spare * share);
        left += width + GAP;
        let title = html!("<title>{}: {}, {}</title>", stage.name, stage.outcome, duration(*seconds));
        html!("<rect class='{}' x='{}' width='{}'>{}</rect>", tone, per_cent(x), per_cent(width), title)
    });
    let bars: Html = bars.collect();
    html!(
        "<svg class='strip' aria-hidden='true'>{}</svg><span class='figure'>{}</span>",
        bars,
        duration(total)
    )
}

/// A line for each stage, to scale.
pub fn chart(sighting: &Sighting) -> Html {
    let (spans, total) = spans(sighting);
    let scale = 99.0 / total.max(0.001);
    let rows = spans.iter().map(|Span { stage, tone, start, seconds }| {
        let has_run = !matches!(*tone, "blank" | "quiet");
        let (x, width) = (per_cent(start * scale), per_cent((seconds * scale).max(1.0)));
        html!(
            "<tr class='{}'><th scope='row'>{}</th><td>{}{}</td><td class='bar'><svg aria-hidden='true'>{}</svg></td>\
            <td class='figure'>{}</td></tr>",
            tone,
            stage.name,
            stage.outcome,
            html!(" <span title='attempts'>×{}</span>", stage.attempts).when(stage.attempts > 1),
            html!("<rect x='{}' width='{}'></rect>", x, width).when(has_run),
            html!("{}", duration(*seconds)).when(has_run),
        )
    });
    html!("<table class='chart' aria-label='Stages'>{}</table>", rows.collect::<Html>())
}
