//! On a joined node, each fault is named in one pass, alike by `status` and `doctor`, and again after a reboot.
//! One pass after its cure, it is gone.

use std::collections::BTreeSet;

use super::{codes, is_clean};
use crate::network::HOST;
use crate::registry::{self, Registry};
use crate::vm::POD_NETWORK_FILE;
use crate::{Lab, Result, Vm, VmSpec, ensure, ensure_eq, wait};

const DROP_API: &str = "iptables -I OUTPUT -p tcp --dport 6443 -j DROP";

/// What `wait` asks of the daemon. The command itself would go on waiting while a fault may pass.
const ONE_PASS: &str = r#"import socket, time
def ask(request):
    agent = socket.socket(socket.AF_UNIX)
    agent.connect("/run/joinagent/socket")
    agent.sendall(request)
    agent.shutdown(socket.SHUT_WR)
    return agent.makefile().read()
ask(b'"sync"')
while ask(b'"fresh"') == '{"Ok":null}':
    time.sleep(0.3)"#;

/// One pass gives just these codes.
fn shows(lab: &Lab, vm: &Vm, expected: &[&str]) -> Result {
    vm.run(&format!("python3 -IS <<'END'\n{ONE_PASS}\nEND"))?;
    for command in ["status", "doctor"] {
        ensure_eq!(
            (command, codes(vm, command)?),
            (command, BTreeSet::from_iter(expected.iter().map(|it| it.to_string())))
        );
    }
    lab.note(&format!("both show {expected:?}"));
    Ok(())
}

/// A boot has its periods of grace.
fn shows_after_reboot(lab: &Lab, vm: &Vm, expected: &[&str]) -> Result {
    vm.reboot()?;
    vm.wait_for_status(&format!("{expected:?}"), |it| {
        expected.iter().all(|code| it.finding(code).is_some())
    })?;
    shows(lab, vm, expected)
}

pub fn run(lab: &Lab) -> Result {
    let mirror = Registry::start(lab, registry::REPOSITORY)?;
    lab.network.add_name(registry::NAME, HOST)?;
    let registries = format!(
        "registries: {{docker.io: {{mirrors: 'https://{0}'}}, {0}: {{ca_file: /etc/mirror-ca.pem}}}}\n",
        registry::NAME
    );
    let clone = VmSpec::new("worker-1").config(&(lab.cluster.token()?.config() + &registries));
    let clone = clone.file("/etc/mirror-ca.pem", mirror.ca.clone()).script("/etc/at-boot", "");
    let unit = "[Unit]\nBefore=joinagent.service kubelet.service\n[Service]\nType=oneshot\nExecStart=/etc/at-boot\n[Install]\nWantedBy=multi-user.target\n";
    let vm = lab.boot(clone.unit("at-boot.service", unit))?;
    lab.wait_until_joined(&vm)?;
    let cause =
        |script: &str| vm.run(&format!("printf '#!/bin/sh\\n%s\\n' '{script}' >/etc/at-boot; /etc/at-boot"));

    // In its first seconds, the agent asks no registry.
    vm.run("until [ $(ps -o etimes= -p $(systemctl show --value --property MainPID joinagent)) -gt 20 ]; do sleep 1; done")?;
    // Warnings, on a node that stays ready.
    cause("sysctl -w net.ipv4.ip_forward=0; iptables -I OUTPUT -p tcp --dport 443 -j REJECT")?;
    vm.run("fallocate -l $(($(df --output=avail -B1 / | tail -1) - 300000000)) /filler; joinagent retry")?;
    let warnings = ["disk-full", "image-pull-failed", "sysctl-unset"];
    shows(lab, &vm, &warnings)?;
    shows_after_reboot(lab, &vm, &warnings)?;
    cause("")?;
    vm.run("rm /filler; iptables -D OUTPUT -p tcp --dport 443 -j REJECT")?;
    lab.follow_remedy(&vm, "sysctl-unset")?;
    shows(lab, &vm, &[])?;

    cause(DROP_API)?;
    shows(lab, &vm, &["server-unreachable"])?;
    vm.reboot()?;
    vm.wait_for_fault("server-unreachable")?;
    shows(lab, &vm, &["server-unreachable"])?;
    cause(&DROP_API.replace("-I", "-D"))?;
    is_clean(&vm)?;

    vm.run("systemctl disable --now kubelet")?;
    shows(lab, &vm, &["kubelet-down"])?;
    ensure_eq!(vm.exec("joinagent wait")?.code, 1);
    shows_after_reboot(lab, &vm, &["kubelet-down"])?;
    vm.run("echo KUBELET_EXTRA_ARGS=--network-plugin=cni >/etc/default/kubelet")?;
    lab.follow_remedy(&vm, "kubelet-down")?;
    ensure_eq!(vm.exec("joinagent wait")?.code, 1);
    shows_after_reboot(lab, &vm, &["kubelet-config-invalid"])?;
    lab.follow_remedy(&vm, "kubelet-config-invalid")?;
    is_clean(&vm)?;

    vm.run("systemctl disable --now containerd")?;
    shows(lab, &vm, &["runtime-down"])?;
    shows_after_reboot(lab, &vm, &["runtime-down"])?;
    lab.follow_remedy(&vm, "runtime-down")?;
    for command in ["wait --timeout 2s", "doctor"] {
        ensure!(
            !codes(&vm, command)?.contains("runtime-down"),
            "`{command}` goes by the kubelet's old lines"
        );
    }
    is_clean(&vm)?;

    vm.run(&format!("mv {POD_NETWORK_FILE} /root/network"))?;
    wait::until("the kubelet to notice", || lab.cluster.node(vm.name()), |it| !it.is_ready())?;
    vm.wait_for_fault("cni-not-ready")?;
    shows_after_reboot(lab, &vm, &["cni-not-ready"])?;
    // containerd 1.6 overlooks a file that is moved in.
    vm.run(&format!("cp /root/network {POD_NETWORK_FILE}"))?;
    lab.cluster.wait_for_ready_node(vm.name())?;
    shows(lab, &vm, &[])?;

    vm.run("rm /etc/at-boot; kubeadm reset --force")?;
    shows(lab, &vm, &["stale-cluster-state"])?;
    shows_after_reboot(lab, &vm, &["stale-cluster-state"])?;
    lab.cluster.delete_node(vm.name())?;
    lab.follow_remedy(&vm, "stale-cluster-state")?;
    is_clean(&vm)
}
