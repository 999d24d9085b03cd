//! One machine: its row, and the panel that opens under it.

use maud::{Markup, html};
use serde_json::Value;
use url::form_urlencoded::byte_serialize;

use super::super::claim::{code, list, text, word};
use super::super::fleet::{MachineStatus, roughly};

use super::timeline;
use super::view::View;

pub fn tone(state: &str) -> &'static str {
    match state {
        "failed" | "degraded" => "bad",
        "waiting" => "warn",
        "running" => "busy",
        "ready" => "good",
        _ => "quiet",
    }
}

/// `report` is the machine's whole latest report, if its panel is open.
pub fn row(machine: &MachineStatus, report: Option<&Value>, view: &View) -> Markup {
    let claim = &machine.claim;
    html! {
        details.machine #{ "machine-" (claim.machine) } data-machine=(claim.machine) open[report.is_some()] {
            summary {
                span.name title=(claim.name()) { (claim.name()) }
                span.state.(tone(&claim.state)) { (claim.state) }
                span.stage { @if !claim.is_settled() { (claim.stage) } }
                span.timeline { (timeline::strip(machine)) }
                span.note {
                    @if claim.cause().is_none() && !claim.warning_codes.is_empty() {
                        span.tag.warn { (claim.warning_codes.join(", ")) } " "
                    }
                    (claim.headline)
                }
                span.heard {
                    @if machine.is_silent { span.tag.silent { "silent" } " " }
                    (roughly(machine.unheard_for)) " ago"
                }
            }
            @if let Some(report) = report {
                (panel(machine, report))
            } @else {
                @let opened = View { open: vec![claim.machine.clone()], ..view.clone() };
                a.closed href=(opened.link()) { "Show the details" }
            }
        }
    }
}

fn panel(machine: &MachineStatus, report: &Value) -> Markup {
    let claim = &machine.claim;
    let facts = [
        ("Machine", &claim.machine),
        ("Distribution", &claim.distribution),
        ("Agent", &word(&report["agent_version"])),
        ("Reported", &claim.updated),
        ("Pod network", &claim.pod_network),
    ];
    let segment = byte_serialize(claim.machine.as_bytes()).collect::<String>().replace('+', "%20");
    let fault_tone = if claim.needs_a_person() { "bad" } else { "warn" };
    html! {
        .panel {
            .findings {
                @for it in list(&report["faults"]) { (fault(it, fault_tone, "Fault")) }
                @for it in list(&report["warnings"]) { (fault(it, "warn", "Warning")) }
                @for it in list(&report["repairs"]) {
                    article.good { h4 { "Repaired " code { (code(it)) } } p { (text(&it["summary"])) } }
                }
                @if ["faults", "warnings", "repairs"].iter().all(|key| report[key][0].is_null()) {
                    p.nothing { "No fault, warning or repair. " (text(&report["detail"])) }
                }
            }
            div {
                (timeline::chart(machine))
                dl {
                    @for (name, fact) in facts { @if !fact.is_empty() { dt { (name) } dd { (fact) } } }
                    dt { "History" }
                    dd { a href={ "v1/machines/" (segment) "/reports" } { "every report, as JSON" } }
                }
            }
        }
    }
}

fn fault(fault: &Value, tone: &str, kind: &str) -> Markup {
    let (since, remedy) = (word(&fault["since"]), text(&fault["remedy"]));
    // An older agent lists no commands, and its remedy is shown whole.
    let commands = Vec::from_iter(list(&fault["commands"]).map(text));
    html! {
        article.(tone) {
            h4 { (kind) " " code { (code(fault)) } @if !since.is_empty() { " " small { "since " (since) } } }
            p { (text(&fault["summary"])) }
            @if !fault["evidence"][0].is_null() {
                h5 { "Evidence" }
                ul.evidence { @for line in list(&fault["evidence"]) { li { (text(line)) } } }
            }
            @if !remedy.is_empty() {
                h5 { "Remedy" }
                p { (remedy.strip_suffix(&commands.join("; ")).unwrap_or(&remedy).trim_end()) }
                @for command in &commands { pre.command { (command) } }
            }
        }
    }
}
