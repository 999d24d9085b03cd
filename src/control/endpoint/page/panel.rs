//! One machine: its row, and the panel that opens under it.

use maud::{Markup, html};
use serde_json::Value;
use url::form_urlencoded::byte_serialize;

use super::super::claim::{code, list, repairs, text, word};
use super::super::history::Event;
use super::super::standing::MachineStatus;
use super::super::time::roughly;

use super::timeline;
use super::view::{Open, View};

const MOST_EVENTS: usize = 60;

/// What only an open panel shows.
pub struct Details {
    pub report: Value,
    pub events: Vec<Event>,
}

pub struct Rows<'a> {
    pub view: &'a View,
    pub form_token: Option<&'a str>,
}

pub fn tone(state: &str) -> &'static str {
    match state {
        "failed" | "degraded" => "bad",
        "waiting" => "warn",
        "running" => "busy",
        "ready" => "good",
        _ => "quiet",
    }
}

impl Rows<'_> {
    pub fn render(&self, machine: &MachineStatus, details: Option<&Details>) -> Markup {
        let claim = &machine.claim;
        html! {
            details.machine #{ "machine-" (claim.machine) } data-machine=(claim.machine) open[details.is_some()] {
                summary {
                    span.name title=(claim.name()) { (claim.name()) }
                    span.state.(tone(&claim.state)) { (claim.state) }
                    span.stage { @if !claim.is_settled() { (claim.stage) } }
                    span.timeline { (timeline::strip(machine)) }
                    span.note {
                        @if machine.successor.is_some() { span.tag.quiet.replaced { "name reused" } " " }
                        @if claim.cause().is_some() {
                            span.tag.quiet.age { "for " (roughly(machine.failing_for)) } " "
                        } @else if !claim.warning_codes.is_empty() {
                            span.tag.warn { (claim.warning_codes.join(", ")) } " "
                        }
                        span.headline { (claim.headline) }
                    }
                    span.heard {
                        @if machine.is_silent { span.tag.silent { "silent" } " " } @else { "heard " }
                        (roughly(machine.unheard_for)) " ago"
                    }
                }
                @if let Some(details) = details {
                    .panel { (self.findings(machine, &details.report)) (self.facts(machine, details)) }
                } @else {
                    a.closed href=(opening(self.view.clone(), &claim.machine)) { "Show the details" }
                }
            }
        }
    }

    fn findings(&self, machine: &MachineStatus, report: &Value) -> Markup {
        let fault_tone = if machine.claim.needs_a_person() { "bad" } else { "warn" };
        html! {
            .findings {
                @if let Some(newer) = &machine.successor {
                    p.successor {
                        "A newer machine has this name, and is " (newer.state) ": "
                        a href=(opening(View::default(), &newer.machine)) { (newer.machine) }
                    }
                }
                @for it in list(&report["faults"]) { (fault(it, fault_tone, "Fault")) }
                @for it in list(&report["warnings"]) { (fault(it, "warn", "Warning")) }
                @for it in repairs(report) {
                    article.good { h4 { "Repaired " code { (code(it)) } } p { (text(&it["summary"])) } }
                }
                @if ["faults", "warnings", "repairs"].iter().all(|key| report[key][0].is_null()) {
                    p.nothing { "No fault, warning or repair. " (text(&report["detail"])) }
                }
            }
        }
    }

    fn facts(&self, machine: &MachineStatus, Details { report, events }: &Details) -> Markup {
        let claim = &machine.claim;
        let facts = [
            ("Node", &claim.node),
            ("Machine", &claim.machine),
            ("Distribution", &claim.distribution),
            ("Agent", &word(&report["agent_version"])),
            ("Reported", &claim.updated),
            ("Pod network", &claim.pod_network),
        ];
        let segment = byte_serialize(claim.machine.as_bytes()).collect::<String>().replace('+', "%20");
        html! {
            div {
                (timeline::chart(machine))
                dl { @for (name, fact) in facts { @if !fact.is_empty() { dt { (name) } dd { (fact) } } } }
                h5 { "History, newest first" }
                ol.history tabindex="0" {
                    @for event in events.iter().rev().take(MOST_EVENTS) { li { time { (event.time) } span { (event.text) } } }
                }
                .actions {
                    a href={ "v1/machines/" (segment) "/reports" } { "Every report, as JSON" }
                    @if let Some(token) = self.form_token {
                        form.forget method="post" action={ "forget" (self.view.query()) } {
                            input type="hidden" name="machine" value=(claim.machine);
                            input type="hidden" name="form-token" value=(token);
                            button { "Forget this machine" }
                        }
                    }
                }
            }
        }
    }
}

fn opening(view: View, machine: &str) -> String {
    View { open: vec![Open { machine: machine.to_owned(), group: None }], ..view }.link()
}

/// A line is an element, since the page has no control characters.
pub fn copyable(lines: &[&str]) -> Markup {
    html! {
        .copyable {
            pre.command { @for line in lines { div { (line) } } }
            button.copy type="button" { "Copy" }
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
                @for command in &commands { (copyable(&[command])) }
            }
        }
    }
}
