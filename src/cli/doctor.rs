use serde_json::json;

use super::config::Source;
use super::{Exit, Output};
use crate::changes::Applier;
use crate::checks::{self, Report};
use crate::daemon::doctor::{self, Examination};
use crate::faults::{Fault, printable};
use crate::host::Host;
use crate::status::{fault_block, safe_fault};

#[derive(clap::Args)]
pub struct Arguments {
    /// Also make the repairs that the configuration allows
    #[arg(long)]
    repair: bool,
    /// With --repair: list what would change, and change nothing
    #[arg(long, requires = "repair")]
    dry_run: bool,
    #[command(flatten)]
    source: Source,
}

pub async fn run(arguments: &Arguments, host: &Host, out: Output) -> Exit {
    if let Err(exit) = arguments.source.load_for_diagnosis(host, out) {
        return exit;
    }
    let applier = if arguments.dry_run { Applier::dry(host) } else { Applier::new(host) };
    match doctor::examine(applier, arguments.source.layers(), arguments.repair).await {
        Ok(examination) if arguments.dry_run => super::changes::show_plan(examination.plan, out),
        Ok(examination) => {
            show(&examination, out);
            if examination.report.faults.is_empty() { Exit::Success } else { Exit::Failed }
        }
        Err(refusal) => out.error(Exit::WrongCall, refusal),
    }
}

pub fn document(Examination { report, pod_network, .. }: &Examination) -> serde_json::Value {
    let safe = |faults: &[Fault]| faults.iter().map(safe_fault).collect::<Vec<_>>();
    let repairs = report
        .repairs
        .iter()
        .map(|repair| json!({"code": repair.code, "summary": printable(&repair.summary, 300)}));
    let skipped = report.skipped.iter().map(|(check, reason)| json!({"check": check, "reason": reason}));
    json!({
           "faults": safe(&report.faults),
           "warnings": safe(&report.warnings),
           "repairs": repairs.collect::<Vec<_>>(),
           "setup": Vec::from_iter(report.setup.iter().map(|line| printable(line, 300))),
    "skipped": skipped.collect::<Vec<_>>(),
        "pod_network": pod_network.as_ref().map(|it| json!({"result": it.result, "reason": printable(&it.reason, 300)})),
       })
}

fn show(examination: &Examination, out: Output) {
    if out.is_json {
        return out.json(&document(examination));
    }
    examination
        .pod_network
        .iter()
        .for_each(|it| out.print(&format!("pod network {}\n", printable(&it.to_string(), 300))));
    let Report { faults, warnings, repairs, setup, skipped, .. } = &examination.report;
    setup.iter().for_each(|line| out.aside(&format!("set up      {}", printable(line, 300))));
    for repair in repairs {
        out.print(&format!("repaired    {}: {}\n", repair.code, printable(&repair.summary, 300)));
    }
    for (fault, is_warning) in warnings.iter().map(|it| (it, true)).chain(faults.iter().map(|it| (it, false)))
    {
        out.print(&format!("{}\n", fault_block(&safe_fault(fault), is_warning, out.palette)));
    }
    let count = |number: usize, noun: &str| format!("{number} {noun}{}", if number == 1 { "" } else { "s" });
    let (ran, faults, warnings) =
        (checks::ALL.len() - skipped.len(), count(faults.len(), "fault"), count(warnings.len(), "warning"));
    out.print(&format!(
        "{}: {faults} and {warnings} in {ran} checks\n",
        printable(&examination.subject, 200)
    ));
    if !skipped.is_empty() {
        let names: Vec<&str> = skipped.iter().map(|(check, _)| *check).collect();
        out.print(&format!("skipped (--json says why): {}\n", names.join(", ")));
    }
}
