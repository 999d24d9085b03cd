//! The rules that every change obeys: only if allowed, recorded, followed by a second look, and taken back
//! when the settings no longer ask for it.

use std::collections::BTreeMap;

use serde_json::json;

use super::finding::{Cure, Finding, Severity, Trouble};
use super::{ALL, Entry, pod_traffic};
use crate::changes::{self, Applier, Change, Ledger, Origin, digest};
use crate::config::Guard;
use crate::facts::Facts;
use crate::faults::{Code, Fault, Stage, fault};
use crate::lifecycle::{Caller, Rule};
use crate::runtime;
use crate::status::{PodNetworkResult, Repair};

/// One repair may uncover another fault of the same check.
const MOST_REPAIRS: usize = 6;

#[derive(Debug, Default)]
pub struct Report {
    pub faults: Vec<Fault>,
    pub warnings: Vec<Fault>,
    pub repairs: Vec<Repair>,
    /// Changes that cured no fault.
    pub setup: Vec<String>,
    /// Checks that could not run, each with the reason.
    pub skipped: Vec<(&'static str, &'static str)>,
    /// Checks that may or may not want a change, each with the reason.
    pub undecided: Vec<(&'static str, String)>,
}

impl Report {
    pub fn extend(&mut self, others: impl IntoIterator<Item = Report>) {
        for other in others {
            self.faults.extend(other.faults);
            self.warnings.extend(other.warnings);
            self.repairs.extend(other.repairs);
            self.setup.extend(other.setup);
            self.skipped.extend(other.skipped);
            self.undecided.extend(other.undecided);
        }
    }
}

pub struct Runner<'a> {
    pub facts: &'a Facts,
    pub applier: &'a Applier,
    pub caller: Caller,
}

impl Runner<'_> {
    pub fn rule(&self, entry: &Entry) -> Rule {
        let guard = self.facts.settings.guard;
        let rule = self.facts.lifecycle.rule(entry.scope, self.caller, guard);
        // These checks are too costly for every pass of the guard, and the ledger shows when one is due.
        let may_drift =
            entry.scope.follows_settings() && (guard != Guard::Off || self.caller != Caller::Daemon);
        Rule { runs: rule.runs || (may_drift && self.facts.is_overwritten(entry.name)), ..rule }
    }

    /// From the host stage on, what a machine needs depends on the distribution.
    async fn inputs(&self, entry: &Entry) -> Option<String> {
        let inputs = (entry.inputs)(self.facts).await?;
        let inputs =
            if entry.stage >= Stage::Host { json!([self.facts.distribution, inputs]) } else { inputs };
        Some(digest(inputs.to_string()))
    }

    /// Takes back what a stage's checks changed for other settings. This comes before any of them runs,
    /// since they share files.
    pub async fn take_back(&self, stage: Stage) -> Result<Vec<String>, Fault> {
        let entries = Vec::from_iter(ALL.iter().filter(|it| it.stage == stage && self.rule(it).takes_back));
        if entries.is_empty() {
            return Ok(Vec::new());
        }
        let (ledger, mut wanted) = (Ledger::load(&self.facts.files)?, BTreeMap::new());
        for entry in entries {
            if ledger.entries.iter().any(|it| it.owner == entry.name && it.can_be_taken_back()) {
                wanted.insert(entry.name, self.inputs(entry).await);
            }
        }
        // On a member, a switch stops further repairs, and does not pull away what the node runs on.
        let is_off = |name: &str| {
            let is_it = |code: &&Code| code.name() == name && !self.facts.settings.allows_repair(**code);
            !self.facts.lifecycle.is_member() && Code::ALL.iter().find(is_it).is_some()
        };
        // Later edits of containerd's file would go with it, and `apply` makes only its own checks' again.
        let is_built_on = |made: &changes::Entry| {
            let later = ledger.entries.iter().skip_while(|it| it.listing != made.listing);
            let mut on_top = later.filter(|it| it.listing.target == made.listing.target);
            stage == Stage::Runtime
                && self.facts.lifecycle.is_member()
                && on_top.any(|it| !wanted.contains_key(it.owner.as_str()))
        };
        let is_stale = |made: &changes::Entry| match (wanted.get(made.owner.as_str()), &made.inputs) {
            _ if is_built_on(made) => false,
            (Some(now), Some(then)) => {
                now.as_ref().is_some_and(|now| now != then) || is_off(&made.listing.code)
            }
            _ => false,
        };
        self.applier.take_back(is_stale).await
    }

    pub async fn run(&self, entry: &Entry, rule: Rule) -> Report {
        let (facts, mut report) = (self.facts, Report::default());
        let mut tried: Vec<(Finding, Result<(), Fault>)> = Vec::new();
        let findings = loop {
            let findings = self.observe(entry, &mut report).await;
            let is_due = |finding: &&Finding| {
                let is_allowed =
                    |cure: &Cure| cure.setting.is_some() || facts.settings.allows_repair(finding.fault.code);
                let has_work =
                    |cure: &Cure| cure.changes.iter().any(|change| !change.is_in_place(&facts.files));
                finding.cure.as_ref().is_some_and(|cure| is_allowed(cure) && has_work(cure))
                    && !tried.iter().any(|(old, _)| is_same(old, finding))
            };
            let due = findings.iter().find(is_due).filter(|_| rule.repairs && tried.len() < MOST_REPAIRS);
            let Some(due @ Finding { cure: Some(cure), .. }) = due else { break findings };
            let mut result = self.apply(entry, due.fault.code, cure).await;
            facts.forget_pod_test().await;
            if due.fault.code == Code::VxlanChecksumOffload && result.is_ok() && !self.applier.is_dry() {
                result = self.keep_if_pods_work(entry).await;
            }
            match (&result, cure.is_setup) {
                (Ok(()), true) => report.setup.push(cure.summary.clone()),
                (Ok(()), false) => report.repairs.push(Repair::new(due.fault.code, &cure.summary)),
                (Err(_), _) => {}
            }
            tried.push((due.clone(), result));
        };
        for finding in findings {
            let result = tried.iter().find(|(old, _)| is_same(old, &finding)).map(|(_, result)| result);
            let finding = if rule.repairs { finding } else { self.as_drift(entry, finding) };
            let Finding { mut fault, mut severity, cure, undecided } = finding;
            report.undecided.extend(undecided.map(|why| (entry.name, why.to_owned())));
            match (result, cure) {
                (Some(Err(why)), Some(Cure { setting: Some(_), .. })) => {
                    (fault, severity) = (why.clone(), Severity::Fault)
                }
                (Some(Err(why)), _) => {
                    fault.evidence.push(format!("the repair failed: {}", why.summary));
                    fault.evidence.extend(why.evidence.iter().cloned());
                    severity = if severity == Severity::Quiet { Severity::Warning } else { severity };
                }
                // What is only planned cannot be seen to work.
                (Some(Ok(())), _) if self.applier.is_dry() => continue,
                (None, Some(_)) if facts.settings.repairs.get(&fault.code).is_some_and(|on| !on.0) => {
                    fault.evidence.push(format!("its repair is turned off by repairs.{}", fault.code));
                }
                _ => {}
            }
            match severity {
                Severity::Fault if rule.blocks => report.faults.push(fault),
                Severity::Fault | Severity::Warning => report.warnings.push(fault),
                Severity::Quiet => {}
            }
        }
        report
    }

    /// Set-up that is due again, because something else has written over it.
    fn as_drift(&self, entry: &Entry, finding: Finding) -> Finding {
        let changes = finding.cure.iter().filter(|it| it.is_setup).flat_map(|it| &it.changes);
        let paths =
            Vec::from_iter(changes.filter(|it| !it.is_in_place(&self.facts.files)).filter_map(|change| {
                match change {
                    Change::File(file) => Some(file.path.as_str()),
                    _ => None,
                }
            }));
        if paths.is_empty() || !entry.scope.follows_settings() || !self.facts.is_overwritten(entry.name) {
            return finding;
        }
        Finding::warning(fault!(
            Code::ConfigDrift,
            "something else has changed or removed {}",
            paths.join(", ")
        ))
    }

    /// The same signs have other causes, so this repair is a trial.
    async fn keep_if_pods_work(&self, entry: &Entry) -> Result<(), Fault> {
        if pod_traffic::verdict(self.facts).await.status.result == PodNetworkResult::Ok {
            return Ok(());
        }
        self.facts.cache.is_offload_cleared.set(true);
        self.applier.take_back(|made| made.owner == entry.name).await?;
        Err(Fault::new(Code::Unknown, "it did not help, and was taken back"))
    }

    async fn observe(&self, entry: &Entry, report: &mut Report) -> Vec<Finding> {
        let (why, is_undecided) = match (entry.observe)(self.facts).await {
            Ok(findings) => return findings,
            Err(Trouble::Unavailable(_))
                if self.caller != Caller::Daemon || self.facts.lifecycle.is_guarded() =>
            {
                ("systemd or the network cannot be asked", true)
            }
            Err(Trouble::Failed(fault) | Trouble::Unavailable(fault)) => return vec![Finding::fault(*fault)],
            Err(Trouble::Skipped(why)) => (why, false),
            Err(Trouble::Undecided(why)) => (why, true),
        };
        report.skipped.push((entry.name, why));
        report.undecided.extend(is_undecided.then(|| (entry.name, why.to_owned())));
        Vec::new()
    }

    async fn apply(&self, entry: &Entry, code: Code, cure: &Cure) -> Result<(), Fault> {
        for change in &cure.changes {
            if let Change::File(file) = change {
                runtime::config::try_out(self.facts, file).await?;
            }
        }
        // Inputs that are not known match none, so the change is looked at again once they are.
        let inputs = Some(self.inputs(entry).await.unwrap_or_default());
        let origin = Origin { owner: entry.name, code: cure.setting.unwrap_or(code.name()), inputs };
        self.applier.apply(&origin, cure.changes.clone()).await
    }
}

fn is_same(a: &Finding, b: &Finding) -> bool {
    a.fault.code == b.fault.code && a.fault.summary == b.fault.summary
}
