//! `vm-tests/demo`: a clone with swap on and a wrong host name joins, watched from outside.

use std::collections::HashSet;

use crate::scenarios::name_and_swap::careless_clone;
use crate::status::Status;
use crate::{Lab, Result};

pub fn run(lab: &Lab) -> Result {
    lab.note("the control plane is up");
    lab.note("the clone has swap on, and is stuck with its template's host name, k8s-template");
    let vm = lab.boot(careless_clone("worker-1", &lab.cluster.token()?))?;

    lab.note("reading its status through the QEMU guest agent:");
    let mut told = HashSet::new();
    vm.wait_for_status("the state ready", |status| {
        for line in story(status) {
            if told.insert(line.clone()) {
                lab.note(&format!("  {line}"));
            }
        }
        status.state == "ready"
    })?;
    lab.wait_until_joined(&vm)?;

    println!("\nworker-1$ joinagent status\n{}", vm.run("joinagent status")?);
    print!("\n$ kubectl get nodes\n{}", lab.cluster.kubectl(&["get", "nodes"])?);
    Ok(())
}

fn story(status: &Status) -> impl Iterator<Item = String> {
    let repairs = status.repairs.iter().map(|repair| format!("repaired {}: {}", repair.code, repair.summary));
    let setup = status.setup.iter().map(|line| format!("set up: {line}"));
    let stages = status.stages.iter().filter_map(|stage| match stage.outcome.as_str() {
        "pending" => None,
        "done" => Some(format!("{:9}done in {:.1} s", stage.name, stage.seconds)),
        outcome => Some(format!("{:9}{outcome}", stage.name)),
    });
    let faults = status.faults.iter().map(|fault| format!("fault {}: {}", fault.code, fault.summary));
    repairs.chain(setup).chain(stages).chain(faults)
}
