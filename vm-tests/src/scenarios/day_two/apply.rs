//! A node with a pod takes a label, `maxPods`, a mirror and a proxy. A setting that breaks the kubelet is taken back.

use super::{EDITS, Resident, is_clean, most_pods};
use crate::changes::Changes;
use crate::network::HOST;
use crate::proxy::{self, Proxy};
use crate::registry::{self, Registry};
use crate::{Lab, Result, Vm, VmSpec, ensure, ensure_eq};

pub fn run(lab: &Lab) -> Result {
    let (mirror, proxy) = (Registry::start(lab, registry::REPOSITORY)?, Proxy::start(lab, HOST)?);
    let token = lab.cluster.token()?;
    let clone = VmSpec::new("worker-1").config(&token.config()).file("/etc/mirror-ca.pem", mirror.ca.clone());
    let vm = lab.boot(clone.file(EDITS, "node: {labels: {rack: a, row: a}, kubelet: {podsPerCore: 60}}"))?;
    lab.wait_until_joined(&vm)?;
    let resident = Resident::start(lab, &vm)?;
    lab.cluster.kubectl(&["-n", "kube-system", "delete", "secrets", "--all"])?;

    let (name, user, password) = (registry::NAME, registry::USER, registry::PASSWORD);
    let edit = |node: &str| {
        vm.write(
            EDITS,
            format!(
                "node: {{{node}}}
network: {{proxy: {{https: 'http://{}'}}}}
registries:
  docker.io: {{mirrors: ['https://{name}']}}
  {name}: {{username: {user}, password: {password}, ca_file: /etc/mirror-ca.pem}}",
                proxy::ADDRESS
            ),
        )
    };
    edit("labels: {rack: b}, kubelet: {maxPods: 42}")?;
    vm.wait_for_warning("config-changed")?;
    let listed = |flags: &str| -> Result<Changes> {
        Ok(serde_json::from_str(&vm.run(&format!("joinagent apply --json {flags}"))?)?)
    };
    let (planned, made) = (listed("--dry-run")?, listed("")?);
    ensure_eq!(planned.changes, made.changes);
    made.changes.iter().for_each(|it| lab.note(&format!("{}: {}", it.code, it.summary)));
    is_clean(&vm)?;
    most_pods(lab, &vm, "42")?;
    let labels = || Ok::<_, crate::Error>(lab.cluster.node(vm.name())?.0["metadata"]["labels"].take());
    ensure!(labels()?["rack"] == "b" && labels()?["row"].is_null(), "the labels are {}", labels()?);
    ensure_eq!(lab.cluster.run_pod_from(&registry::image(), vm.name(), "echo pulled")?, "pulled\n");
    ensure!(proxy.asked()?.iter().any(|it| it.starts_with(name)), "the pull went round the proxy");
    resident.is_undisturbed(&vm)?;

    let kubelet = vm.main_process("kubelet")?;
    edit("labels: {rack: c}, taints: 'gpu=yes:NoSchedule', kubelet: {maxPods: 42}")?;
    lab.note(&vm.run("joinagent apply")?);
    ensure_eq!((labels()?["rack"].as_str(), vm.main_process("kubelet")?), (Some("c"), kubelet));
    vm.run("joinagent wait")?;
    lab.follow_remedy(&vm, "config-changed")?;
    is_clean(&vm)?;
    // These are the operator's now.
    lab.cluster.kubectl(&["taint", "node", vm.name(), "gpu-"])?;
    lab.cluster.kubectl(&["label", "node", vm.name(), "rack-"])?;
    is_clean(&vm)?;

    // This kubelet reaches the server before it gives up.
    edit(
        "labels: {rack: c}, taints: 'gpu=yes:NoSchedule', kubelet: {maxPods: 43, kubeReserved: {memory: 900Gi}}",
    )?;
    is_taken_back(lab, &vm)?;
    edit("labels: {rack: c}, taints: 'gpu=yes:NoSchedule', kubelet: {maxPods: 42}")?;
    is_clean(&vm)?;

    vm.run("rm -r /etc/containerd/certs.d/docker.io; joinagent wait")?;
    lab.follow_remedy(&vm, "config-drift")?;
    vm.read("/etc/containerd/certs.d/docker.io/hosts.toml")?;
    is_clean(&vm)?;
    resident.is_undisturbed(&vm)
}

fn is_taken_back(lab: &Lab, vm: &Vm) -> Result {
    let files =
        || vm.run("cat /var/lib/kubelet/config.yaml /etc/kubernetes/patches/* /var/lib/joinagent/state.json");
    let (before, failed) = (files()?, vm.exec("joinagent apply")?);
    lab.note(&failed.stdout);
    ensure!(
        failed.code == 1 && failed.stdout.contains("took back") && !failed.stdout.contains("still not"),
        "{failed:#?}"
    );
    ensure_eq!(files()?, before);
    vm.run("joinagent wait")?;
    ensure!(lab.wait_until_joined(vm)?.warning("config-changed").is_some(), "the edit counts as in force");
    most_pods(lab, vm, "42")
}
