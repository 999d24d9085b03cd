//! The fleet as Prometheus metrics.

use std::collections::{BTreeMap, BTreeSet};

use prometheus::{
    HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Registry, TextEncoder,
    opts,
};

use super::claim::Claim;
use super::intake::Receipt;
use super::snapshot::Snapshot;
use super::standing::STATES;
use super::store::Store;
use crate::control::membership::activity::Activity;
use crate::faults::{Code, Stage};

const BUCKETS: [f64; 11] = [0.1, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0, 600.0];
/// In the order of [`Receipt`].
const RESULTS: [&str; 5] = ["latest", "late", "repeat", "no_room", "failed"];
/// How many words that this version does not know may become values of one label.
const MOST_UNKNOWN_VALUES: usize = 16;

/// What has happened since the endpoint started.
pub struct Metrics {
    reports: IntCounterVec,
    durations: HistogramVec,
    pub displaced: IntCounter,
    unknown_values: BTreeMap<&'static str, BTreeSet<String>>,
}

impl Metrics {
    pub fn new() -> prometheus::Result<Metrics> {
        let options = opts!("reports_total", "Well-formed reports, by what became of them.");
        let reports = IntCounterVec::new(options, &["result"])?;
        RESULTS.iter().for_each(|result| reports.with_label_values(&[result]).reset());
        let options = HistogramOpts::new(
            "stage_duration_seconds",
            "How long finished stages took, by the agents' clocks.",
        );
        let durations = HistogramVec::new(options.buckets(BUCKETS.into()), &["stage"])?;
        let displaced =
            IntCounter::new("machines_displaced_total", "Silent machines that were forgotten to make room.")?;
        Ok(Metrics { reports, durations, displaced, unknown_values: BTreeMap::new() })
    }

    pub fn count(&self, receipt: Receipt) {
        self.reports.with_label_values(&[RESULTS[receipt as usize]]).inc();
    }

    /// Times each stage once, when it is first seen to be done.
    pub fn time_stages(&mut self, before: Option<&Claim>, claim: &Claim) {
        for stage in claim.stages.iter().filter(|stage| stage.outcome == "done") {
            let is_timed = before.is_some_and(|before| {
                let earlier = before.stages.iter().find(|it| it.name == stage.name && it.outcome == "done");
                earlier.is_some_and(|it| before.run == claim.run || it.seconds == stage.seconds)
            });
            if !is_timed {
                let name = self.label_value("stage", &stage.name, &Stage::ALL.map(Stage::name));
                self.durations.with_label_values(&[name]).observe(stage.seconds);
            }
        }
    }

    /// The value of `label` under which `word` is counted.
    fn label_value(&mut self, label: &'static str, word: &str, known: &[&str]) -> String {
        if known.contains(&word) {
            return word.to_owned();
        }
        // The format has an escape for no other control character.
        let word = word.replace(|c: char| c.is_control() && c != '\n', " ");
        let admitted = self.unknown_values.entry(label).or_default();
        if admitted.len() < MOST_UNKNOWN_VALUES && !word.is_empty() {
            admitted.insert(word.clone());
        }
        if admitted.contains(&word) { word } else { "other".to_owned() }
    }
}

/// By name, each with its label and its help. Only the first two and `faults_silent` count silent machines.
const GAUGES: [(&str, &str, &str); 6] = [
    ("machines", "state", "Machines, by the state in their latest report."),
    ("machines_silent", "state", "Those of the machines that have stopped reporting."),
    ("faults", "code", "Machines that still report, and have this fault."),
    ("faults_silent", "code", "Machines that had this fault when they stopped reporting."),
    ("warnings", "code", "Machines that still report, and have this warning."),
    ("pod_network", "result", "Machines that still report, by the result of their pod network's test."),
];

/// By the gauge's name and the label's value.
fn tally(snapshot: &Snapshot) -> BTreeMap<(&'static str, &str), i64> {
    let mut counts = BTreeMap::new();
    for machine in &snapshot.machines {
        let claim = &machine.claim;
        let [faults, warnings] = [&claim.fault_codes, &claim.warning_codes]
            .map(|it| BTreeSet::from_iter(it.iter().map(String::as_str)));
        let mut keys = vec![("machines", claim.state.as_str())];
        if machine.is_silent {
            keys.push(("machines_silent", &claim.state));
            keys.extend(faults.into_iter().map(|it| ("faults_silent", it)));
        } else {
            keys.extend(
                faults
                    .into_iter()
                    .map(|it| ("faults", it))
                    .chain(warnings.into_iter().map(|it| ("warnings", it))),
            );
            keys.extend(
                (!claim.pod_network.is_empty()).then_some(("pod_network", claim.pod_network.as_str())),
            );
        }
        keys.into_iter().for_each(|key| *counts.entry(key).or_default() += 1);
    }
    counts
}

pub fn render(snapshot: &Snapshot, store: &Store, activity: &Activity) -> prometheus::Result<String> {
    let (counts, codes) = (tally(snapshot), Vec::from_iter(Code::ALL.iter().map(|code| code.name())));
    let registry = Registry::new_custom(Some("joinagent".to_owned()), None)?;
    for (name, label, help) in GAUGES {
        let known: &[&str] = match label {
            "state" => &STATES,
            "code" => &codes,
            _ => &["ok", "broken", "unknown"],
        };
        let gauge = IntGaugeVec::new(opts!(name, help), &[label])?;
        known
            .iter()
            .filter(|_| !matches!(name, "warnings" | "faults_silent"))
            .for_each(|it| gauge.with_label_values(&[it]).set(0));
        for (&(_, word), &count) in counts.iter().filter(|((gauge, _), _)| *gauge == name) {
            let value = store.fleet().metrics.label_value(label, word, known);
            gauge.with_label_values(&[value]).add(count);
        }
        registry.register(Box::new(gauge))?;
    }
    for (name, help, value) in [
        ("machine_slots_free", "How many more machines --max-machines allows.", snapshot.room as i64),
        (
            "refusing_reports",
            "1 while the endpoint is full, or cannot store reports.",
            snapshot.trouble.is_some().into(),
        ),
    ] {
        let gauge = IntGauge::new(name, help)?;
        gauge.set(value);
        registry.register(Box::new(gauge))?;
    }
    {
        let metrics = &store.fleet().metrics;
        registry.register(Box::new(metrics.reports.clone()))?;
        registry.register(Box::new(metrics.durations.clone()))?;
        registry.register(Box::new(metrics.displaced.clone()))?;
    }
    activity.register(&registry)?;
    TextEncoder::new().encode_to_string(&registry.gather())
}
