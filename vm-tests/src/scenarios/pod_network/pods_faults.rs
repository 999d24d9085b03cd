//! One node meets, in turn, the faults that need no firewall package. It is held at first, and an operator steps in.

use super::{grace_period, named, test_now};
use crate::overlay::{Judge, Overlay};
use crate::{Lab, Result, Vm, VmSpec, ensure, ensure_eq, wait};

pub fn run(lab: &Lab) -> Result {
    let overlay = Overlay::start(lab, None)?;
    overlay.peer.drop_tunnel(true)?;
    let config = lab.cluster.token()?.config() + "verify: hold\n";
    let vm = lab.boot(overlay.equip(VmSpec::new("worker-1").config(&config))?)?;
    overlay.connect(&vm)?;
    let due = grace_period(lab, &vm)?;
    let judge = overlay.judge(&vm)?;
    let agent = vm.main_process("joinagent")?;

    named(lab, &vm, due, "pod-network-blocked", "lost between the nodes")?;
    ensure_eq!(judge.confirms("broken")?.state, "waiting");
    operator_takes_over_the_cordon(lab, &vm)?;
    overlay.peer.drop_tunnel(false)?;
    judge.confirms("ok")?;
    lab.wait_until_joined(&vm)?;
    ensure!(lab.cluster.node(vm.name())?.is_cordoned(), "the operator's cordon was lifted");
    lab.cluster.kubectl(&["uncordon", vm.name()])?;

    vm.run("iptables -P FORWARD DROP; iptables -F FLANNEL-FWD")?;
    named(lab, &vm, test_now(&vm)?, "firewall-blocks", "FORWARD")?;
    ensure_eq!(judge.confirms("broken")?.state, "ready");
    ensure!(!lab.cluster.node(vm.name())?.is_cordoned(), "a node that has passed once is cordoned");
    for command in ["status", "wait"] {
        let shown = vm.run(&format!("joinagent {command} 2>&1"))?;
        ensure!(shown.contains("but its pod network is broken"), "`{command}` shows:\n{shown}");
    }
    lab.follow_remedy(&vm, "firewall-blocks")?;
    judge.confirms("ok")?;

    vm.run("sysctl -w net.ipv4.ip_forward=0")?;
    named(lab, &vm, test_now(&vm)?, "pod-network-blocked", "ip_forward")?;
    judge.confirms("broken")?;
    lab.follow_remedy(&vm, "pod-network-blocked")?;
    judge.confirms("ok")?;

    overlay.peer.set_path_mtu(1400)?;
    named(lab, &vm, test_now(&vm)?, "pod-mtu-mismatch", "one of 1350 passes")?;
    judge.confirms("broken")?;
    overlay.peer.set_path_mtu(1500)?;
    judge.confirms("ok")?;

    wrong_interface(lab, &overlay, &vm, &judge)?;
    ensure_eq!(vm.main_process("joinagent")?, agent);
    nothing_outlasts_a_kill(&overlay, &vm)
}

fn operator_takes_over_the_cordon(lab: &Lab, vm: &Vm) -> Result {
    ensure!(lab.cluster.node(vm.name())?.is_cordoned(), "a broken node is not held");
    lab.cluster.kubectl(&["uncordon", vm.name()])?;
    let is_noted =
        |node: &crate::cluster::Node| node.0["metadata"]["annotations"]["joinagent.io/cordon"] == "overruled";
    let node = wait::until("the agent to give way", || lab.cluster.node(vm.name()), is_noted)?;
    ensure!(!node.is_cordoned(), "the agent has cordoned it again");
    lab.cluster.kubectl(&["cordon", vm.name()]).map(drop)
}

/// As with a NAT adapter that holds the default route.
fn wrong_interface(lab: &Lab, overlay: &Overlay, vm: &Vm, judge: &Judge) -> Result {
    let bind_to = |nic: &str, address: &str| {
        overlay.peer.send_tunnel_to(address)?;
        vm.run(&format!("sed -i s/^IFACE=.*/IFACE={nic}/ /etc/lab-flannel; systemctl restart lab-flannel"))
    };
    vm.run("ip link add nat0 up type bridge; ip address add 10.0.2.15/24 dev nat0")?;
    bind_to("nat0", "10.0.2.15")?;
    let fault = named(lab, vm, test_now(vm)?, "overlay-interface-wrong", "10.0.2.15")?;
    ensure!(fault.remedy.contains("--iface=ens4"), "the remedy names no NIC: {fault:#?}");
    judge.confirms("broken")?;
    let node = lab.cluster.node(vm.name())?.0;
    bind_to("ens4", node["status"]["addresses"][0]["address"].as_str().unwrap_or_default())?;
    judge.confirms("ok").map(drop)
}

fn nothing_outlasts_a_kill(overlay: &Overlay, vm: &Vm) -> Result {
    let traces =
        || vm.run("ip -brief address; ip route; ip netns list-id; ip netns; find /var/lib/cni/networks");
    let before = traces()?;
    // With no answers, a test lasts long enough to be caught.
    overlay.peer.drop_tunnel(true)?;
    vm.run(
        "agent=$(systemctl show --value --property MainPID joinagent); joinagent retry
         until [ -e /sys/class/net/vethjoinagent ]; do sleep 0.1; done
         kill -9 $agent; systemctl stop joinagent",
    )?;
    wait::until(&format!("the machine to be as it was:\n{before}\n"), traces, |now| *now == before).map(drop)
}
