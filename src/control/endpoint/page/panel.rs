//! One machine: its row, and the panel that opens under it.

use serde_json::Value;
use url::form_urlencoded::byte_serialize;

use super::super::claim::{code, list, text, word};
use super::super::fleet::{Sighting, roughly};
use super::html::{Html, html};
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
pub fn row(sighting: &Sighting, report: Option<&Value>, view: &View) -> Html {
    let claim = &sighting.claim;
    let inside = match report {
        Some(report) => panel(sighting, report),
        None => {
            let opened = View { open: vec![claim.machine.clone()], ..view.clone() };
            html!("<a class='closed' href='{}'>Show the details</a>", opened.link())
        }
    };
    let note = match claim.warning_codes.as_slice() {
        [] => html!("{}", claim.headline),
        _ if claim.cause().is_some() => html!("{}", claim.headline),
        codes => html!("<span class='tag warn'>{}</span> {}", codes.join(", "), claim.headline),
    };
    html!(
        "<details class='machine' id='machine-{0}' data-machine='{0}'{1}><summary>\
        <span class='name' title='{2}'>{2}</span><span class='state {3}'>{4}</span><span class='stage'>{5}</span>\
        <span class='timeline'>{6}</span><span class='note'>{7}</span>\
        <span class='heard'>{8}{9} ago</span></summary>{10}</details>",
        claim.machine,
        html!(" open").when(report.is_some()),
        claim.name(),
        tone(&claim.state),
        claim.state,
        html!("{}", claim.stage).when(!claim.is_settled()),
        timeline::strip(sighting),
        note,
        html!("<span class='tag silent'>silent</span> ").when(sighting.is_silent),
        roughly(sighting.unheard_for),
        inside,
    )
}

fn panel(sighting: &Sighting, report: &Value) -> Html {
    let claim = &sighting.claim;
    let faults = list(&report["faults"])
        .map(|it| fault(it, if claim.needs_a_person() { "bad" } else { "warn" }, "Fault"));
    let warnings = list(&report["warnings"]).map(|it| fault(it, "warn", "Warning"));
    let repairs = list(&report["repairs"]).map(|repair| {
        html!(
            "<article class='good'><h4>Repaired <code>{}</code></h4><p>{}</p></article>",
            code(repair),
            text(&repair["summary"])
        )
    });
    let mut findings: Vec<Html> = faults.chain(warnings).chain(repairs).collect();
    if findings.is_empty() {
        findings
            .push(html!("<p class='nothing'>No fault, warning or repair. {}</p>", text(&report["detail"])));
    }
    let facts = [
        ("Machine", claim.machine.clone()),
        ("Distribution", claim.distribution.clone()),
        ("Agent", word(&report["agent_version"])),
        ("Reported", claim.updated.clone()),
    ];
    let facts =
        facts.iter().map(|(name, fact)| html!("<dt>{}</dt><dd>{}</dd>", name, fact).when(!fact.is_empty()));
    let segment = byte_serialize(claim.machine.as_bytes()).collect::<String>().replace('+', "%20");
    html!(
        "<div class='panel'><div class='findings'>{}</div><div>{}<dl>{}\
        <dt>History</dt><dd><a href='v1/machines/{}/reports'>every report, as JSON</a></dd></dl></div></div>",
        findings.into_iter().collect::<Html>(),
        timeline::chart(sighting),
        facts.collect::<Html>(),
        segment,
    )
}

fn fault(fault: &Value, tone: &str, kind: &str) -> Html {
    let evidence: Vec<Html> = list(&fault["evidence"]).map(|line| html!("<li>{}</li>", text(line))).collect();
    let has_evidence = !evidence.is_empty();
    let (since, remedy) = (word(&fault["since"]), text(&fault["remedy"]));
    // As in a terminal, the command after the colon gets a line of its own.
    let advice = match remedy.split_once(": ") {
        Some((advice, command)) => html!("<p>{}:</p><pre class='command'>{}</pre>", advice, command),
        None => html!("<p>{}</p>", remedy),
    };
    html!(
        "<article class='{}'><h4>{} <code>{}</code>{}</h4><p>{}</p>{}{}</article>",
        tone,
        kind,
        code(fault),
        html!(" <small>since {}</small>", since).when(!since.is_empty()),
        text(&fault["summary"]),
        html!("<h5>Evidence</h5><ul class='evidence'>{}</ul>", evidence.into_iter().collect::<Html>())
            .when(has_evidence),
        html!("<h5>Remedy</h5>{}", advice).when(!remedy.is_empty()),
    )
}
