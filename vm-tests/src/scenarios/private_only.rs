//! No NIC at first, then no route and no resolver. The configured ones are added, and last.

use crate::network::{BRIDGE, HOST, ip};
use crate::rancher::{SERVER, Server};
use crate::{Lab, Result, Vm, ensure, ensure_eq, wait};

/// Outside the guests' subnet, as on Hetzner.
const GATEWAY: &str = "198.51.100.1";
const SERVER_NAME: &str = "k3s.lab.test";

pub fn run(lab: &Lab) -> Result {
    let server = Server::k3s(lab)?;
    let (releases, artifact) = server.publish_release()?;
    lab.network.withhold_route()?;
    lab.network.withhold_dns()?;
    lab.network.add_name(SERVER_NAME, &SERVER.to_string())?;
    ip(&format!("address add {GATEWAY}/32 dev {BRIDGE}"))?;
    let config = format!(
        "{}  distribution: k3s
node: {{ip: 192.0.2.0/24}}
network: {{fallback_dns: [{HOST}], ca_files: [/etc/releases-ca.pem]}}
install: {{version: server, url: '{}'}}
",
        server.config().replace(&SERVER.to_string(), SERVER_NAME),
        releases.https_url
    );
    let clone =
        server.bare_clone("private-1").config(&config).file("/etc/releases-ca.pem", releases.ca.as_str());
    let vm = lab.boot(clone.late_nic())?;

    vm.wait_for_fault("interface-missing")?;
    vm.plug_nic()?;
    let fault = vm.wait_for_fault("no-default-route")?;
    ensure!(fault.remedy.contains("gateway"), "the remedy is {}", fault.remedy);
    ensure_eq!(vm.run("ip route show default")?, "");

    vm.write("/etc/joinagent/config.d/zz-gateway.yaml", format!("network: {{gateway: {GATEWAY}}}\n"))?;
    let status = lab.wait_until_joined(&vm)?;
    ensure!(
        status.repaired("no-default-route") && status.repaired("dns-unresolved"),
        "{:#?}",
        status.repairs
    );
    ensure_eq!(vm.run("sha256sum </usr/local/bin/k3s | cut -d' ' -f1")?, artifact.sha256);
    let address = lab.cluster.node(vm.name())?.0["status"]["addresses"][0]["address"].clone();
    ensure_eq!(address, vm.run("hostname -I | cut -d' ' -f1")?);

    // Without the agent, so that what lasts is not just repaired again.
    vm.run("systemctl disable --now joinagent; ip route flush default; networkctl reconfigure $(ls /sys/class/net | grep ^e)")?;
    has_route(&vm)?;
    vm.reboot()?;
    has_route(&vm)?;
    wait::until("the server's name", || vm.run(&format!("getent hosts {SERVER_NAME}")), |_| true)?;
    vm.run("systemctl start joinagent")?;
    let status = lab.wait_until_joined(&vm)?;
    ensure!(status.repairs.is_empty() && status.warnings.is_empty(), "after the reboot: {status:#?}");
    Ok(())
}

fn has_route(vm: &Vm) -> Result {
    wait::until("the route", || vm.run("ip route show default"), |route| route.contains(GATEWAY)).map(drop)
}
