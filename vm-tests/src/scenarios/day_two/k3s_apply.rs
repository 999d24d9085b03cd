//! A k3s node whose token is of no use any more takes a label with no restart, and `maxPods` and a proxy with one.

use stand_in::Program;

use super::{EDITS, Resident, codes, is_clean, most_pods};
use crate::rancher::{Server, Variant};

use crate::{Lab, Result, ensure, ensure_eq};

pub fn run(lab: &Lab) -> Result {
    let server = Server::start(lab, Program::K3s, Variant::default())?;
    let config = server.config() + "  token_file: /etc/joinagent/token\n";
    let (token, config): (Vec<_>, Vec<_>) = config.lines().partition(|it| it.contains("token: "));
    let token = token.concat().split('"').nth(1).unwrap_or_default().to_owned();
    let clone = server.clone_with_images("k3s-1")?.config(&config.join("\n"));
    let vm = lab.boot(clone.private_file("/etc/joinagent/token", token))?;
    lab.wait_until_joined(&vm)?;
    let (resident, agent) = (Resident::start(lab, &vm)?, vm.main_process("k3s-agent")?);
    vm.run("rm /etc/joinagent/token")?;

    vm.write(EDITS, "node: {labels: {rack: b}}")?;
    lab.follow_remedy(&vm, "config-changed")?;
    ensure_eq!(lab.cluster.node(vm.name())?.0["metadata"]["labels"]["rack"], "b");
    ensure_eq!(vm.main_process("k3s-agent")?, agent);

    vm.write(EDITS, "node: {labels: {rack: b}, kubelet: {maxPods: 42}}\nnetwork: {proxy: {https: 'http://192.0.2.1:3128'}}")?;
    lab.note(&vm.run("joinagent apply")?);
    most_pods(lab, &vm, "42")?;
    let variables =
        vm.run("tr '\\0' '\\n' </proc/$(systemctl show --value --property MainPID k3s-agent)/environ")?;
    ensure!(
        variables.contains("HTTPS_PROXY=http://192.0.2.1:3128") && variables.contains("10.42.0.0/16"),
        "{variables}"
    );
    is_clean(&vm)?;

    vm.run(
        "sysctl -w net.ipv4.ip_forward=0; rm /var/lib/rancher/k3s/agent/etc/kubelet.conf.d/50-joinagent.conf",
    )?;
    for command in ["wait", "doctor"] {
        ensure_eq!(Vec::from_iter(codes(&vm, command)?), ["config-drift", "sysctl-unset"]);
    }
    lab.follow_remedy(&vm, "sysctl-unset")?;
    lab.follow_remedy(&vm, "config-drift")?;
    is_clean(&vm)?;
    resident.is_undisturbed(&vm)
}
