//! `join --again` with an expired token fails, and leaves nothing pending. With a good one it joins anew.

use crate::vm::CONFIG_FILE;
use crate::{Lab, Result, VmSpec, ensure, ensure_eq};

pub fn run(lab: &Lab) -> Result {
    let expired = lab.cluster.expired_token()?;
    let vm = lab.boot(VmSpec::new("worker-4").config(&lab.cluster.token()?.config()))?;
    lab.wait_until_joined(&vm)?;
    let kubelet = vm.main_process("kubelet")?;

    vm.write(CONFIG_FILE, expired.config())?;
    let failed = vm.exec("joinagent join --again")?;
    ensure!(failed.code == 1 && failed.stdout.contains("token-rejected"), "it gave {failed:#?}");
    vm.run("joinagent wait")?;
    vm.write(
        CONFIG_FILE,
        lab.cluster.token()?.config()
            + "node: {kubelet: {maxPods: 42}, labels: {rack: b}, taints: 'gpu:NoSchedule'}\n",
    )?;
    vm.wait_for_warning("config-changed")?;
    vm.run("joinagent wait")?;
    ensure_eq!(vm.main_process("kubelet")?, kubelet);
    lab.note("the failed request is not pending");

    // The Node stays, so the new kubelet gives it neither label nor taint.
    let rejoined = vm.run("joinagent join --again")?;
    ensure!(rejoined.contains("kubectl taint"), "the missing taint is not warned of:\n{rejoined}");
    ensure_eq!(lab.cluster.node(vm.name())?.0["metadata"]["labels"]["rack"], "b");
    lab.follow_remedy(&vm, "config-changed")?;
    vm.wait_for_status("the warning to go", |status| status.state == "ready" && status.warnings.is_empty())?;
    ensure_eq!(lab.cluster.node(vm.name())?.0["status"]["capacity"]["pods"], "42");
    Ok(())
}
