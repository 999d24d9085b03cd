//! In a cluster whose CA was rotated, the agent repeats an error of its set-up. Then its Node is Ready while flannel waits.

use stand_in::Program;
use stand_in::supervisor::{Ca, Switches};

use crate::rancher::{Server, Variant};
use crate::vm::CONFIG_FILE;
use crate::{Lab, Result, ensure};

pub fn run(lab: &Lab) -> Result {
    let switches = Switches { withholds_pod_ranges: true, ..Switches::default() };
    let server =
        Server::start(lab, Program::K3s, Variant { ca: Ca::Rotated, switches, ..Variant::default() })?;
    let mistyped = server.config() + "  extra_config: {node-external-ip: 203.0.113}\n";
    let vm = lab.boot(server.installed_clone("flannel-1")?.config(&mistyped))?;
    let fault = vm.wait_for_fault("node-ip-wrong")?;
    ensure!(fault.mentions("invalid node-external-ip"), "the agent's error is not quoted: {fault:#?}");
    vm.write(CONFIG_FILE, server.config())?;

    lab.cluster.wait_for_ready_node(vm.name())?;
    let status = vm.wait_for_status("a verdict", |it| {
        it.state == "ready" || it.fault("pod-cidr-unassigned").is_some()
    })?;
    ensure!(status.state != "ready", "no pod can start without flannel: {status:#?}");
    ensure!(vm.exec("joinagent doctor")?.stdout.contains("pod-cidr-unassigned"), "doctor disagrees");

    server.switches()?.withholds_pod_ranges = false;
    lab.wait_until_joined(&vm)?;
    vm.run("test -e /run/flannel/subnet.env; systemctl is-active k3s-agent").map(drop)
}
