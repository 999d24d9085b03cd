//! Hazards in a template's network settings.

use super::hazards;
use crate::host::fake::Scratch;

#[test]
fn what_ties_a_disk_to_one_address_is_found_and_no_look_alike() {
    let (netplan, interfaces) = ("/etc/netplan/00-installer-config.yaml", "/etc/network/interfaces");
    let (keyfile, ifcfg) = (
        "/etc/NetworkManager/system-connections/a.nmconnection",
        "/etc/sysconfig/network-scripts/ifcfg-eth0",
    );
    let pinned = "network: {ethernets: {eth0: {dhcp4: true, match: {macaddress: '52:54:00:00:00:01'}}}}";
    let generated =
        format!("# This file is generated from information provided by the datasource.\n{pinned}");
    for (path, text, expected) in [
        (netplan, "network: {ethernets: {eth0: {addresses: [192.0.2.5/24]}}}", "static-address"),
        (netplan, "network: {ethernets: {eth0: {dhcp4: true, nameservers: {addresses: [192.0.2.1]}}}}", ""),
        (netplan, pinned, "mac-pinned"),
        ("/etc/netplan/50-cloud-init.yaml", &generated, ""),
        (interfaces, "auto ens18\r\niface ens18 inet static\r\n\taddress 192.0.2.5/24\r\n", "static-address"),
        (interfaces, "iface lo inet loopback\n#iface ens18 inet static\niface ens18 inet dhcp", ""),
        ("/etc/systemd/network/a.network", "[Network]\nAddress = 192.0.2.5/24", "static-address"),
        ("/etc/systemd/network/a.network", "[Match]\nMACAddress=52:54:00:00:00:01", "mac-pinned"),
        ("/etc/systemd/network/a.network.bak", "[Network]\nAddress=192.0.2.5/24", ""),
        (keyfile, "[ipv4]\naddress1=192.0.2.5/24,192.0.2.1\nmethod=manual", "static-address"),
        (keyfile, "[ethernet]\nmac-address=52:54:00:00:00:01\nmac-address-blacklist=", "mac-pinned"),
        (ifcfg, "IPADDR=192.0.2.5", "static-address"),
        (ifcfg, "HWADDR=\nBOOTPROTO=dhcp", ""),
        ("/etc/sysconfig/network-scripts/ifcfg-lo", "IPADDR=127.0.0.1", ""),
        ("/var/lib/dhcp/dhclient.ens18.leases", "lease {}", "dhcp-lease"),
        ("/var/lib/NetworkManager/internal-1-eth0.lease", "ADDRESS=192.0.2.5", "dhcp-lease"),
        (
            "/etc/iscsi/initiatorname.iscsi",
            "## comment\nInitiatorName=iqn.1993-08.org.debian:01:1",
            "iscsi-name",
        ),
        ("/etc/iscsi/initiatorname.iscsi", "GenerateName=yes", ""),
    ] {
        let scratch = Scratch::new();
        scratch.write("/etc/cloud/cloud.cfg", "");
        let kinds = || {
            Vec::from_iter(
                hazards::find(&scratch.host.files).unwrap().iter().map(|it| serde_json::json!(it.kind)),
            )
        };
        let before = kinds();
        scratch.write(path, text);
        let new = Vec::from_iter(kinds().into_iter().filter(|it| !before.contains(it)));
        assert_eq!(new, Vec::from_iter(Some(expected).filter(|it| !it.is_empty())), "{path}: {text}");
    }
}
