//! The node goes up one minor release by kubeadm's own procedure, with a flag that the new kubelet has lost.

use std::time::Duration;

use super::{Resident, codes, is_clean, most_pods};
use crate::{Lab, Result, VmSpec, ensure, ensure_eq, fail};

const FLAGS: &str = "/etc/default/kubelet";
/// Gone in 1.34.
const OLD_FLAG: &str = "--register-schedulable=true";
const VERDICT_TIME: Duration = Duration::from_secs(5);

pub fn run(lab: &Lab) -> Result {
    let Some(previous) = &lab.assets.previous_kubernetes else {
        fail!("the previous release was not prepared")
    };
    let config = lab.cluster.token()?.config() + "node: {kubelet: {maxPods: 42}}\n";
    let clone = ["kubeadm", "kubelet"].iter().fold(VmSpec::new("worker-1").config(&config), |clone, name| {
        clone
            .program(&format!("/usr/bin/{name}"), previous.join(name))
            .program(&format!("/opt/new/{name}"), lab.assets.kubernetes.program(name))
    });
    let vm = lab.boot(clone.file(FLAGS, format!("KUBELET_EXTRA_ARGS={OLD_FLAG}\n")))?;
    lab.wait_until_joined(&vm)?;
    let resident = Resident::start(lab, &vm)?;
    let version = || {
        lab.cluster.kubectl(&["get", "node", vm.name(), "-o", "jsonpath={.status.nodeInfo.kubeletVersion}"])
    };
    lab.note(&format!("the kubelet is {}", version()?));
    ensure!(version()? != lab.assets.kubernetes.version, "there is nothing to upgrade");

    vm.run("mv /opt/new/kubeadm /usr/bin; kubeadm upgrade node; mv /opt/new/kubelet /usr/bin; systemctl daemon-reload")?;
    let waited = vm.exec("systemctl restart kubelet; start=$(date +%s%N); joinagent wait || echo exit $? after $(($(date +%s%N) - start))")?.stdout;
    let took = waited
        .rsplit_once("exit 1 after ")
        .and_then(|(_, it)| it.trim().parse().ok())
        .map(Duration::from_nanos);
    lab.note(&format!("after {took:?}:\n{waited}"));
    ensure!(took.is_some_and(|it| it < VERDICT_TIME), "`wait` has not failed in time");
    ensure!(lab.cluster.node(vm.name())?.is_ready(), "the Node's condition gave it away");
    for command in ["wait", "status", "doctor"] {
        ensure_eq!(Vec::from_iter(codes(&vm, command)?), ["config-drift", "kubelet-config-invalid"]);
    }
    let fault = vm.wait_for_fault("kubelet-config-invalid")?;
    ensure!(fault.remedy.contains(FLAGS), "the remedy does not name the file: {fault:#?}");

    lab.follow_remedy(&vm, "kubelet-config-invalid")?;
    vm.run("joinagent wait")?;
    most_pods(lab, &vm, "110")?;
    ensure_eq!(version()?, lab.assets.kubernetes.version);
    lab.follow_remedy(&vm, "config-drift")?;
    most_pods(lab, &vm, "42")?;
    is_clean(&vm)?;

    // The guide's way loses nothing.
    vm.run("kubeadm upgrade node --patches /etc/kubernetes/patches; systemctl restart kubelet")?;
    is_clean(&vm)?;
    resident.is_undisturbed(&vm)
}
