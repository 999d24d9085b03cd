//! ufw drops the overlay and closes the kubelet's port, and nobody approves the serving certificate. Then offload goes wrong.

use super::{grace_period, named, test_now};
use crate::overlay::{Judge, Overlay};
use crate::{Lab, Result, Vm, VmSpec, ensure, ensure_eq, wait};

/// The lab cannot corrupt checksums. So while offload is on, a rule drops TCP and UDP in the tunnel.
const ETHTOOL: &str = r#"/usr/sbin/ethtool "$@"
[ "$1" = -K ] || exit 0
nft 'add table ip checksums; delete table ip checksums'
if /usr/sbin/ethtool -k flannel.1 | grep -q 'tx-checksum-ip-generic: on'; then
    nft 'add table ip checksums; add chain ip checksums out { type filter hook postrouting priority 0; }
        add rule ip checksums out oifname flannel.1 meta l4proto { tcp, udp } drop'
fi"#;

pub fn run(lab: &Lab) -> Result {
    let overlay = Overlay::start(lab, None)?;
    let config = lab.cluster.token()?.config() + "node: {kubelet: {serverTLSBootstrap: true}}\n";
    let clone = VmSpec::new("worker-1").config(&config).script("/usr/local/sbin/ethtool", ETHTOOL);
    let vm = lab.boot(overlay.equip(clone)?)?;
    overlay.connect(&vm)?;
    let due = grace_period(lab, &vm)?;
    let status = lab.wait_until_joined(&vm)?;
    ensure!(status.pod_network_is("unknown"), "`ready` has waited for the grace period: {status:#?}");
    let judge = overlay.judge(&vm)?;
    let agent = vm.main_process("joinagent")?;

    named(lab, &vm, due, "firewall-blocks", "ufw drops the pod network's tunnel")?;
    named(lab, &vm, due, "kubelet-port-blocked", "ufw")?;
    named(lab, &vm, due, "csr-unapproved", "serving")?;
    let seen = vm.exec("joinagent doctor")?.stdout;
    lab.note(&seen);
    ensure!(seen.contains("ufw allow from 192.0.2.0/24 to any port 8472 proto udp"), "`doctor` has no cure");
    judge.confirms("broken")?;
    lab.follow_remedy(&vm, "firewall-blocks")?;
    judge.confirms("ok")?;

    let logs = || lab.cluster.kubectl(&["logs", "judge", "--request-timeout=5s"]);
    ensure!(logs().is_err(), "the kubelet can be reached after all");
    lab.follow_remedy(&vm, "kubelet-port-blocked")?;
    ensure!(logs().is_err(), "the kubelet has a certificate after all");
    lab.follow_remedy(&vm, "csr-unapproved")?;
    wait::until("the pod's log", logs, |_| true)?;
    vm.wait_for_status("the warnings to end", |it| it.warnings.is_empty())?;

    vm.run("iptables -F FLANNEL-FWD")?;
    named(lab, &vm, test_now(&vm)?, "firewall-blocks", "ufw drops the packets that pods send")?;
    judge.confirms("broken")?;
    lab.follow_remedy(&vm, "firewall-blocks")?;
    judge.confirms("ok")?;

    offload(lab, &vm, &judge)?;
    ensure_eq!(vm.main_process("joinagent")?, agent);
    Ok(())
}

fn offload(lab: &Lab, vm: &Vm, judge: &Judge) -> Result {
    const CODE: &str = "vxlan-checksum-offload";
    const CAUSE: &str = "/usr/local/sbin/ethtool -K flannel.1 tx-checksum-ip-generic on";
    vm.run(&format!("{}; {CAUSE}", crate::tour::Tour::switching(CODE, false)))?;
    named(lab, vm, test_now(vm)?, CODE, "only ping")?;
    judge.confirms("broken")?;
    lab.follow_remedy(vm, "vxlan-checksum-offload")?;
    judge.confirms("ok")?;

    vm.run(&format!("{CAUSE}; rm /etc/joinagent/config.d/60-{CODE}.yaml"))?;
    test_now(vm)?;
    vm.wait_for_status("the repair", |it| it.repaired(CODE))?;
    judge.confirms("ok")?;
    // As at a boot, the device is made anew, and udev has to switch offload off.
    let features = vm.run(
        "udevadm control --reload; systemctl restart lab-flannel; udevadm settle; ethtool -k flannel.1",
    )?;
    ensure!(features.contains("tx-checksum-ip-generic: off"), "the repair has not lasted:\n{features}");
    judge.confirms("ok").map(drop)
}
