//! The template passes a flag that the kubelet no longer has, and then a value that it refuses. The kubelet's own error is reported.

use std::time::Duration;

use crate::{Lab, Result, VmSpec, ensure, ensure_eq, fail};

const FAULT: &str = "kubelet-config-invalid";
const FLAGS: &str = "/etc/default/kubelet";

pub fn run(lab: &Lab) -> Result {
    let config = lab.cluster.token()?.config();
    let spec =
        VmSpec::new("worker-5").config(&config).file(FLAGS, "KUBELET_EXTRA_ARGS=--network-plugin=cni\n");
    let vm = lab.boot(spec)?;

    let fault = vm.wait_for_fault(FAULT)?;
    let quoted = fault.evidence.iter().any(|line| line.contains("unknown flag: --network-plugin"));
    ensure!(quoted, "the kubelet's error is not the evidence: {fault:#?}");
    ensure_eq!(lab.cluster.node_names()?, [""; 0]);
    vm.run("! journalctl --unit joinagent | grep 'running kubeadm'")?;

    let journal = vm.journal()?;
    let Some(named) = journal.iter().find(|entry| entry.fault.as_deref() == Some(FAULT)) else {
        fail!("the journal lacks the fault: {journal:#?}");
    };
    // kubeadm alone would wait four minutes for the kubelet.
    ensure!(named.since_boot < Duration::from_secs(180), "named only {:?} after boot", named.since_boot);
    lab.note(&format!("{FAULT} was named {:.0?} after boot", named.since_boot));

    // Only a kubelet that really starts finds this.
    vm.write(FLAGS, "KUBELET_EXTRA_ARGS=--image-gc-high-threshold=200\n")?;
    vm.run("joinagent retry")?;
    vm.wait_for_status("the refused value", |it| {
        it.fault(FAULT).is_some_and(|it| it.mentions("imageGCHighThresholdPercent"))
    })?;

    vm.write(FLAGS, "KUBELET_EXTRA_ARGS=\n")?;
    let status = lab.wait_until_joined(&vm)?;
    ensure!(status.faults.is_empty(), "a fault outlived its cause: {:#?}", status.faults);
    Ok(())
}
