//! The test of the pod network, against a real one.

mod healthy;
mod pods_faults;
mod pods_firewalld;
mod pods_no_false_alarm;
mod pods_ufw;

use std::time::{Duration, Instant};

use super::Scenario;
use crate::setup::Profile;
use crate::status::Fault;
use crate::{Lab, Result, Vm, ensure, fail};

pub const ALL: &[Scenario] = &[
    Scenario::new("pods-kubeadm", healthy::kubeadm).in_ci(),
    Scenario::new("pods-k3s", healthy::k3s),
    Scenario::new("pods-rke2", healthy::rke2),
    Scenario::new("pods-faults", pods_faults::run),
    Scenario::new("pods-ufw", pods_ufw::run).on(Profile::Netinst),
    Scenario::new("pods-firewalld", pods_firewalld::run).on(Profile::Enterprise),
    Scenario::new("pods-no-false-alarm", pods_no_false_alarm::run),
];

const GRACE: Duration = Duration::from_secs(60);
/// What the docs promise, once the grace period is over.
const NAMING_TIME: Duration = Duration::from_secs(15);

/// Waits for the Node to turn Ready, and gives the end of its grace period.
fn grace_period(lab: &Lab, vm: &Vm) -> Result<Instant> {
    lab.cluster.wait_for_ready_node(vm.name())?;
    Ok(Instant::now() + GRACE)
}

/// Waits for this fault or warning with `text` in it, which is due from that moment on.
fn named(lab: &Lab, vm: &Vm, due: Instant, code: &str, text: &str) -> Result<Fault> {
    let status = vm.wait_for_status(&format!("{code} with `{text}`"), |it| {
        it.finding(code).is_some_and(|it| it.mentions(text))
    })?;
    let Some(fault) = status.finding(code) else { fail!("{code} is gone") };
    let (late, early) = (due.elapsed(), due.saturating_duration_since(Instant::now()));
    lab.note(&format!("{code}, {:.1} s after it was due: {}", late.as_secs_f64(), fault.summary));
    // The lab learns of Ready a moment after the agent does.
    ensure!(late < NAMING_TIME && early < GRACE / 10, "{code} came {late:?} late, {early:?} early");
    Ok(fault.clone())
}

/// After a pass, the guard rests for minutes. This has it test at once.
fn test_now(vm: &Vm) -> Result<Instant> {
    let asked = Instant::now();
    vm.run("joinagent retry")?;
    Ok(asked)
}
