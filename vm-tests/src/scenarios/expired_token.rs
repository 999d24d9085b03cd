//! An expired token is named within seconds, and the join ends by itself once a good one is written.

use std::time::Duration;

use crate::vm::CONFIG_FILE;
use crate::{Lab, Result, VmSpec, ensure, ensure_eq, fail};

const FAULT: &str = "token-rejected";

pub fn run(lab: &Lab) -> Result {
    let expired = lab.cluster.expired_token()?;
    let vm = lab.boot(VmSpec::new("worker-3").pod_network().config(&expired.config()))?;

    let fault = vm.wait_for_fault(FAULT)?;
    ensure!(fault.remedy.contains("kubeadm token create"), "no command to type in {fault:#?}");
    ensure!(!format!("{fault:?}").contains(&expired.secret), "the token is in {fault:#?}");

    let verdict = vm.exec("joinagent wait --timeout 120s")?;
    ensure!(verdict.code == 1 && verdict.stdout.contains(FAULT), "wait gave {verdict:#?}");

    let journal = vm.journal()?;
    let started = journal.iter().find(|entry| entry.stage.as_deref() == Some("server"));
    let named = journal.iter().find(|entry| entry.fault.as_deref() == Some(FAULT));
    let (Some(started), Some(named)) = (started, named) else {
        fail!("the journal lacks the stage or the fault: {journal:#?}");
    };
    ensure!(started.fault.is_none(), "the start of the stage was not logged: {journal:#?}");
    let delay = named.since_boot.saturating_sub(started.since_boot);
    lab.note(&format!("{FAULT} was named {delay:.1?} into the server stage"));
    ensure!(delay <= Duration::from_secs(5), "that is more than 5 s");
    ensure_eq!(lab.cluster.node_names()?, [""; 0]);

    vm.write(CONFIG_FILE, expired.config().replace(&expired.value(), &lab.follow_remedy(&vm, FAULT)?))?;
    let status = lab.wait_until_joined(&vm)?;
    ensure!(status.faults.is_empty(), "a fault outlived its cause: {:#?}", status.faults);
    Ok(())
}
