//! The fleet in Prometheus's text format.

use std::collections::{BTreeMap, BTreeSet};

use super::claim::Claim;
use super::fleet::{Fleet, STATES, Time};
use super::intake::Receipt;
use crate::faults::{Code, Stage};

const BUCKETS: [f64; 11] = [0.1, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0, 600.0];
/// How many words that this version does not know may become values of one label.
const MOST_STRANGERS: usize = 16;

/// What has happened since the endpoint started.
#[derive(Clone, Default)]
pub struct Tally {
    receipts: BTreeMap<Receipt, u64>,
    durations: BTreeMap<String, Histogram>,
    strangers: BTreeMap<&'static str, BTreeSet<String>>,
}

#[derive(Clone, Default)]
struct Histogram {
    at_most: [u64; BUCKETS.len()],
    count: u64,
    sum: f64,
}

impl Tally {
    pub fn count(&mut self, receipt: Receipt) {
        *self.receipts.entry(receipt).or_default() += 1;
    }

    /// Times each stage once, when it is first seen to be done.
    pub fn time_stages(&mut self, before: Option<&Claim>, claim: &Claim) {
        for stage in claim.stages.iter().filter(|stage| stage.outcome == "done") {
            let is_timed = before.is_some_and(|before| {
                let earlier = before.stages.iter().find(|it| it.name == stage.name && it.outcome == "done");
                earlier.is_some_and(|it| before.run == claim.run || it.seconds == stage.seconds)
            });
            if !is_timed {
                let name = self.admit("stage", &stage.name, Stage::ALL.map(Stage::name));
                let histogram = self.durations.entry(name.to_owned()).or_default();
                for (count, bound) in histogram.at_most.iter_mut().zip(BUCKETS) {
                    *count += u64::from(stage.seconds <= bound);
                }
                histogram.count += 1;
                histogram.sum += stage.seconds;
            }
        }
    }

    /// The value of `label` under which `word` is counted.
    fn admit<'a>(
        &mut self,
        label: &'static str,
        word: &'a str,
        known: impl IntoIterator<Item = &'a str>,
    ) -> &'a str {
        if known.into_iter().any(|known| known == word) {
            return word;
        }
        let strangers = self.strangers.entry(label).or_default();
        if strangers.len() < MOST_STRANGERS && !word.is_empty() {
            strangers.insert(word.to_owned());
        }
        if strangers.contains(word) { word } else { "other" }
    }
}

pub fn render(fleet: &mut Fleet, now: Time) -> String {
    let (sightings, room, tally) = (fleet.sightings(now), fleet.room(), &mut fleet.tally);
    let zeros = |words: &[&'static str]| words.iter().map(|&word| (word, 0)).collect::<BTreeMap<&str, u64>>();
    let codes: Vec<&str> = Code::ALL.iter().map(|code| code.name()).collect();
    let (mut states, mut silent) = (zeros(&STATES), zeros(&STATES));
    let (mut faults, mut warnings) = (zeros(&codes), zeros(&[]));
    for sighting in &sightings {
        let claim = &sighting.claim;
        let state = tally.admit("state", &claim.state, STATES);
        *states.entry(state).or_default() += 1;
        *silent.entry(state).or_default() += u64::from(sighting.is_silent);
        for (counts, claimed) in [(&mut faults, &claim.fault_codes), (&mut warnings, &claim.warning_codes)] {
            let distinct: BTreeSet<_> =
                claimed.iter().map(|code| tally.admit("code", code, codes.iter().copied())).collect();
            distinct.into_iter().for_each(|code| *counts.entry(code).or_default() += 1);
        }
    }
    let receipts = [
        ("latest", Receipt::Latest),
        ("late", Receipt::Late),
        ("repeat", Receipt::Repeat),
        ("no_room", Receipt::NoRoom),
    ];
    let receipts = receipts.map(|(word, receipt)| (word, tally.receipts.get(&receipt).copied().unwrap_or(0)));

    let mut out = String::new();
    for (name, kind, help, label, counts) in [
        ("machines", "gauge", "Machines, by the state in their latest report.", "state", states),
        ("machines_silent", "gauge", "Those of the machines that have stopped reporting.", "state", silent),
        ("faults", "gauge", "Machines whose latest report has this fault.", "code", faults),
        ("warnings", "gauge", "Machines whose latest report has this warning.", "code", warnings),
        (
            "reports_total",
            "counter",
            "Well-formed reports, by what became of them.",
            "result",
            receipts.into(),
        ),
    ] {
        out += &heading(name, kind, help);
        for (value, count) in counts {
            out += &format!("joinagent_{name}{{{label}=\"{}\"}} {count}\n", escape(value));
        }
    }
    out += &heading("machine_slots_free", "gauge", "How many more machines --max-machines allows.");
    out += &format!("joinagent_machine_slots_free {room}\n");
    out + &durations(tally)
}

fn durations(tally: &Tally) -> String {
    let name = "stage_duration_seconds";
    let mut out = heading(name, "histogram", "How long finished stages took, by the agents' clocks.");
    for (stage, Histogram { at_most, count, sum }) in &tally.durations {
        let stage = format!("stage=\"{}\"", escape(stage));
        for (bound, count) in BUCKETS.iter().zip(at_most) {
            out += &format!("joinagent_{name}_bucket{{{stage},le=\"{bound}\"}} {count}\n");
        }
        out += &format!("joinagent_{name}_bucket{{{stage},le=\"+Inf\"}} {count}\n");
        out += &format!("joinagent_{name}_sum{{{stage}}} {sum}\njoinagent_{name}_count{{{stage}}} {count}\n");
    }
    out
}

fn heading(name: &str, kind: &str, help: &str) -> String {
    format!("# HELP joinagent_{name} {help}\n# TYPE joinagent_{name} {kind}\n")
}

/// Other control characters have no escape in the format, so they are spelt out.
fn escape(value: &str) -> String {
    let escaped = value.chars().map(|c| match c {
        '\\' | '"' | '\n' => c.escape_default().to_string(),
        _ if c.is_control() => format!("\\{}", c.escape_unicode()),
        _ => c.to_string(),
    });
    escaped.collect()
}
