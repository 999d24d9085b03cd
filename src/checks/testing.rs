//! What every check's tests ask.

use super::{ALL, Report, Runner};
use crate::changes::{Applier, Ledger};
pub use crate::config::Distribution::{self, *};
pub use crate::distro::ServerFacts;
pub use crate::facts::Facts;
pub use crate::faults::Code;
pub use crate::host::fake::Scratch;
pub use crate::kube::fake::Authority;
pub use crate::lifecycle::{Caller, Lifecycle};

async fn run(name: &str, facts: &Facts, applier: &Applier, caller: Caller) -> Report {
    let (entry, runner) =
        (ALL.iter().find(|entry| entry.name == name).unwrap(), Runner { facts, applier, caller });
    let setup = runner.take_back(entry.stage).await.unwrap();
    let report = runner.run(entry, runner.rule(entry)).await;
    Report { setup: [setup, report.setup].concat(), ..report }
}

pub async fn check(name: &str, facts: &Facts) -> Report {
    run(name, facts, &Applier::new(facts.host()), Caller::Daemon).await
}

pub async fn doctor(name: &str, facts: &Facts, repair: bool) -> Report {
    run(name, facts, &Applier::new(facts.host()), Caller::Doctor { repair }).await
}

/// The codes of the faults and of the warnings, with nothing repaired.
pub async fn seen(name: &str, facts: &Facts) -> (Vec<Code>, Vec<Code>) {
    let report = doctor(name, facts, false).await;
    (report.faults.iter().map(|it| it.code).collect(), report.warnings.iter().map(|it| it.code).collect())
}

/// Turned off or run dry, the repair changes nothing. Turned on, it makes just the changes that were listed,
/// and cures. Run again, it has nothing to do.
pub async fn assert_repairs(name: &str, code: Code, scratch: &Scratch, facts: &mut Facts) {
    let is_left =
        |report: &Report| report.faults.iter().chain(&report.warnings).any(|fault| fault.code == code);
    let everything = || (scratch.tree(""), scratch.requests());
    let entries = || {
        Vec::from_iter(Ledger::load(&scratch.host.files).unwrap().entries.into_iter().map(|it| it.listing))
    };
    let (before, earlier) = (everything(), entries().len());
    facts.settings.repairs.insert(code, "false".parse().unwrap());
    let off = check(name, facts).await;
    assert!(is_left(&off) && off.repairs.is_empty(), "turned off: {off:?}");
    facts.settings.repairs.insert(code, "true".parse().unwrap());
    let dry = Applier::dry(&scratch.host);
    run(name, &facts.seen_through(&dry.host), &dry, Caller::Daemon).await;
    assert_eq!(everything(), before);

    let first = check(name, facts).await;
    assert!(!is_left(&first) && entries().iter().any(|it| it.code == code.name()), "first run: {first:?}");
    assert_eq!(entries()[earlier..], dry.planned());

    let after = everything();
    let second = check(name, facts).await;
    assert!(
        !is_left(&second) && second.repairs.is_empty() && second.setup.is_empty(),
        "second run: {second:?}"
    );
    assert_eq!(everything(), after);
}
