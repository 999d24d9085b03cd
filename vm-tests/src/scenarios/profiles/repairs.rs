//! The template's host name, swap, a dead resolver and a missing route are repaired. The repairs outlast a renewal
//! of the lease, a restart of the network manager, and a reboot.

use super::make_template;
use crate::cluster::{API_SERVER, API_SERVER_NAME};
use crate::network::HOST;
use crate::setup::Profile;
use crate::vm::CONFIG_FILE;
use crate::{Lab, Result, Vm, VmSpec, ensure, ensure_eq, wait};

const DEAD_RESOLVER: &str = "192.0.2.52";

pub fn run(lab: &Lab) -> Result {
    lab.network.withhold_route()?;
    lab.network.add_address(DEAD_RESOLVER)?;
    lab.network.add_dnsmasq_option(&format!("--dhcp-option=option:dns-server,{DEAD_RESOLVER}"))?;
    lab.network.add_name(API_SERVER_NAME, HOST)?;
    let fstab = "/dev/vda1 / ext4 defaults 0 0\n/swapfile none swap sw 0 0\n";
    let template = make_template(
        lab,
        VmSpec::new("template").swap_file("/swapfile").file("/etc/fstab", fstab).pod_network(),
    )?;

    let config = lab.cluster.token()?.config().replace(API_SERVER, &format!("{API_SERVER_NAME}:6443"))
        + &format!("network: {{gateway: {HOST}, fallback_dns: {HOST}}}\n");
    let vm = lab.boot(
        VmSpec::new("worker-1").clone_of(&template).named_by_smbios().private_file(CONFIG_FILE, config),
    )?;
    let status = lab.wait_until_joined(&vm)?;
    for code in ["hostname-drift", "swap-enabled", "dns-unresolved", "no-default-route"] {
        ensure!(status.repaired(code), "{code} is not repaired: {status:#?}");
    }

    // Without the agent, so that what lasts is not just repaired again.
    vm.run("systemctl stop joinagent")?;
    for script in disturbances(lab.profile) {
        let leases = lab.network.leases_granted()?;
        vm.run(script)?;
        wait::until(
            &format!("a lease after `{script}`"),
            || lab.network.leases_granted(),
            |&now| now > leases,
        )?;
        repairs_hold(&vm)?;
        lab.note(&format!("the repairs outlast `{script}`"));
    }

    vm.reboot()?;
    let status = lab.wait_until_joined(&vm)?;
    // Before version 256, systemd-resolved cannot be told of a fallback in a way that lasts and can be taken back.
    let is_made_anew = |code: &&str| *code == "dns-unresolved" && lab.profile == Profile::Cloud;
    ensure!(
        status.warnings.is_empty() && status.repaired_codes().iter().all(is_made_anew),
        "after a reboot: {status:#?}"
    );
    repairs_hold(&vm)
}

/// A renewal of the lease, and a restart of the network manager.
fn disturbances(profile: Profile) -> [&'static str; 2] {
    match profile {
        Profile::Cloud | Profile::Current => ["networkctl renew ens4", "systemctl restart systemd-networkd"],
        // dhclient has no command for it, but asks for its lease again when it starts.
        Profile::Netinst => [
            "dhclient -x -pf /run/dhclient.ens4.pid ens4
             dhclient -4 -i -pf /run/dhclient.ens4.pid -lf /var/lib/dhcp/dhclient.ens4.leases ens4 >/dev/null 2>&1",
            "systemctl restart networking ifup@ens4",
        ],
        Profile::Enterprise => ["nmcli connection up ifname ens4", "systemctl restart NetworkManager"],
    }
}

fn repairs_hold(vm: &Vm) -> Result {
    // The client's scripts and hooks run after it has its lease.
    wait::until("the address", || vm.run("ip -4 address show ens4"), |shown| shown.contains("inet "))?;
    vm.run("while pgrep -f '[d]hclient-script' >/dev/null; do sleep 1; done")?;
    wait::until("the route", || vm.run("ip route show default"), |route| route.contains(HOST))?;
    wait::until("the server's name", || vm.resolves(API_SERVER_NAME), |&resolves| resolves)?;
    ensure_eq!((vm.host_name()?.as_str(), vm.swaps()?.len()), (vm.name(), 0));
    Ok(())
}
