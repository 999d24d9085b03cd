//! The fleet as Prometheus metrics.

use std::collections::{BTreeMap, BTreeSet};

use prometheus::{
    HistogramOpts, HistogramVec, IntCounterVec, IntGauge, IntGaugeVec, Registry, TextEncoder, opts,
};

use super::claim::Claim;
use super::fleet::{Fleet, STATES, Time};
use super::intake::Receipt;
use crate::control::membership::activity::Activity;
use crate::faults::{Code, Stage};

const BUCKETS: [f64; 11] = [0.1, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0, 600.0];
/// In the order of [`Receipt`].
const RESULTS: [&str; 4] = ["latest", "late", "repeat", "no_room"];
/// How many words that this version does not know may become values of one label.
const MOST_UNKNOWN_VALUES: usize = 16;

/// What has happened since the endpoint started.
pub struct Metrics {
    reports: IntCounterVec,
    durations: HistogramVec,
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
        Ok(Metrics { reports, durations, unknown_values: BTreeMap::new() })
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

pub fn render(fleet: &mut Fleet, activity: &Activity, now: Time) -> prometheus::Result<String> {
    let (machines, room, metrics) = (fleet.statuses(now), fleet.room(), &mut fleet.metrics);
    let registry = Registry::new_custom(Some("joinagent".to_owned()), None)?;
    let gauge = |name: &str, help: &str, label: &str, zeros: &[&str]| {
        let gauge = IntGaugeVec::new(opts!(name, help), &[label])?;
        zeros.iter().for_each(|value| gauge.with_label_values(&[value]).set(0));
        registry.register(Box::new(gauge.clone())).map(|()| gauge)
    };
    let codes: Vec<&str> = Code::ALL.iter().map(|code| code.name()).collect();
    let states = gauge("machines", "Machines, by the state in their latest report.", "state", &STATES)?;
    let silent =
        gauge("machines_silent", "Those of the machines that have stopped reporting.", "state", &STATES)?;
    let faults = gauge("faults", "Machines whose latest report has this fault.", "code", &codes)?;
    let warnings = gauge("warnings", "Machines whose latest report has this warning.", "code", &[])?;
    let results = ["ok", "broken", "unknown"];
    let tested =
        gauge("pod_network", "Machines, by the result of their pod network's test.", "result", &results)?;
    for machine in &machines {
        results
            .iter()
            .filter(|it| **it == machine.claim.pod_network)
            .for_each(|it| tested.with_label_values(&[it]).inc());
        let (claim, state) = (&machine.claim, [metrics.label_value("state", &machine.claim.state, &STATES)]);
        states.with_label_values(&state).inc();
        silent.with_label_values(&state).add(machine.is_silent.into());
        for (gauge, claimed) in [(&faults, &claim.fault_codes), (&warnings, &claim.warning_codes)] {
            let distinct =
                BTreeSet::from_iter(claimed.iter().map(|it| metrics.label_value("code", it, &codes)));
            distinct.iter().for_each(|code| gauge.with_label_values(&[code]).inc());
        }
    }
    let free = IntGauge::new("machine_slots_free", "How many more machines --max-machines allows.")?;
    free.set(room as i64);
    registry.register(Box::new(free))?;
    registry.register(Box::new(metrics.reports.clone()))?;
    registry.register(Box::new(metrics.durations.clone()))?;
    activity.register(&registry)?;
    TextEncoder::new().encode_to_string(&registry.gather())
}
