//! A release of early 2024, in a dual-stack cluster, on a machine whose IPv6 route and one resolver come from its router.

use stand_in::Program;
use stand_in::supervisor::Switches;

use crate::network::{BRIDGE, HOST, ip};
use crate::rancher::{Server, Variant};
use crate::vm::CONFIG_FILE;
use crate::{Lab, Result, ensure_eq, wait};

const SETTINGS: &str =
    "  extra_config: {data-dir: /srv/k3s}\nnode: {kubelet: {evictionHard: {memory.available: 300Mi}}}\n";

pub fn run(lab: &Lab) -> Result {
    ip(&format!("address add 2001:db8::1/64 dev {BRIDGE} nodad"))?;
    // Otherwise the lab's answers to neighbour discovery would say that it is no router.
    crate::process::write(format!("/proc/sys/net/ipv6/conf/{BRIDGE}/forwarding").as_ref(), "1")?;
    lab.network.add_dnsmasq_option(&format!("--interface={BRIDGE}"))?;
    lab.network.add_dnsmasq_option("--dhcp-range=2001:db8::,ra-only")?;
    let switches = Switches { dual_stack: true, ..Switches::older() };
    let server = Server::start(
        lab,
        Program::K3s,
        Variant { version: Some("v1.29.1"), switches, ..Variant::default() },
    )?;
    let clone = server
        .installed_clone("old-1")?
        .file("/etc/dhcp/dhclient-exit-hooks.d/rdnss", "echo nameserver fe80::1%ens4 >>/etc/resolv.conf\n");
    let vm = lab.boot(clone.config(""))?;
    let ipv6_route = || vm.run("ip -6 route show default");
    wait::until("the router's advertisement", ipv6_route, |route| !route.is_empty())?;
    vm.write(CONFIG_FILE, server.config() + SETTINGS)?;
    lab.wait_until_joined(&vm)?;

    let memory = |kind: &str| -> Result<u64> {
        let quantity = lab.cluster.node(vm.name())?.0["status"][kind]["memory"].take();
        Ok(serde_json::from_str(quantity.as_str().unwrap_or_default().trim_end_matches("Ki"))?)
    };
    let pods_resolvers = "cat $(ps -o args= -C kubelet | grep -oP '(?<=--resolv-conf=)\\S+')";
    // Compared at once, so that a failure shows them all.
    let found = (
        (memory("capacity")? - memory("allocatable")?) / 1024,
        vm.run("ls -d /srv/k3s/data /var/lib/rancher/k3s/data 2>/dev/null || true")?,
        vm.run(pods_resolvers)?,
        ipv6_route()?.starts_with("default via fe80::"),
    );
    ensure_eq!(found, (300, "/srv/k3s/data".to_owned(), format!("nameserver {HOST}"), true));
    Ok(())
}
