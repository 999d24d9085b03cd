//! Faults of name, address, path and trust, caused one after another on the way to a kubeadm cluster.

use crate::cluster::{API_SERVER, API_SERVER_NAME, Token};
use crate::network::{BRIDGE, HOST, ip};
use crate::tour::Tour;
use crate::vm::CONFIG_FILE;
use crate::{Lab, Result, VmSpec, ensure, ensure_eq, fail};

const FALLBACK: &str = "192.0.2.53";

/// A script that configures the details of a join command.
fn pasted(line: &str) -> Result<String> {
    let Some(token) = Token::from_join_command(line) else { fail!("this is no join command: {line}") };
    Ok(Tour::configuring(&token.config()))
}

pub fn run(lab: &Lab) -> Result {
    let token = lab.cluster.token()?;
    lab.network.add_name("alias.lab.test", HOST)?;
    let _fallback = lab.network.other_resolver(FALLBACK, "git.lab.test", HOST)?;
    let clone =
        VmSpec::new("path-1").private_file(CONFIG_FILE, token.config()).file("/etc/hostname", "path-1\n");
    let tour = Tour::start(lab, clone)?;
    let host_name = |name: &str| format!("printf {name} >/proc/sys/kernel/hostname");

    tour.misconfigured("config-invalid", "50-tour.yaml:2: node.lables", "node:\n  lables: {}")?;
    tour.fault("hostname-invalid", "gpu_node", &host_name("gpu_node"), &host_name("path-1"))?;
    tour.remedy("node-ip-wrong", "192.0.2.99", &Tour::configuring("node: {ip: 192.0.2.99}"))?;
    tour.change("rm /etc/joinagent/config.d/zz-ip.yaml")?;

    tour.provoke("token-malformed", "kubeadm's form", &Tour::configuring("cluster: {token: half-a-token}"))?;
    tour.cure("token-malformed", &pasted(&lab.follow_remedy(&tour.vm, "token-malformed")?)?)?;
    tour.provoke(
        "token-rejected",
        "secret half",
        &Tour::configuring(&format!("cluster: {{token: {}.aaaaaaaaaaaaaaaa}}", token.id)),
    )?;
    let new = lab.follow_remedy(&tour.vm, "token-rejected")?;
    tour.cure("token-rejected", &Tour::configuring(&format!("cluster: {{token: {new}}}")))?;
    tour.provoke(
        "ca-mismatch",
        &token.ca_hash,
        &Tour::configuring(&format!("cluster: {{ca_hashes: 'sha256:{}'}}", "ab".repeat(32))),
    )?;
    tour.cure("ca-mismatch", &pasted(&lab.follow_remedy(&tour.vm, "ca-mismatch")?)?)?;

    tour.misconfigured("tls-name-mismatch", "alias.lab.test", "cluster: {server: 'alias.lab.test:6443'}")?;
    tour.misconfigured(
        "dns-unresolved",
        &format!("{HOST} denies"),
        &format!("cluster: {{server: {API_SERVER_NAME}}}"),
    )?;
    tour.fault(
        "clock-skew",
        "2001",
        "date +%s >/run/now; date -s 2001-01-01",
        "date -s @$(($(cat /run/now) + 30))",
    )?;
    ensure_eq!(tour.vm.run("systemctl is-active systemd-timesyncd")?, "active");

    lab.cluster.advertise("192.0.2.77:6443")?;
    let fault = tour.vm.wait_for_fault("advertised-address-unreachable")?;
    ensure!(fault.mentions(API_SERVER) && fault.mentions("192.0.2.77"), "not both addresses: {fault:#?}");
    lab.cluster.advertise(API_SERVER)?;
    tour.wait_at_gate()?;

    tour.repair(
        "proxy-interference",
        "HTTPS_PROXY",
        "systemctl set-environment HTTPS_PROXY=http://192.0.2.1:1",
    )?;
    let plain_file = format!("rm /etc/resolv.conf; echo nameserver {HOST} >/etc/resolv.conf");
    let needs_fallback =
        Tour::configuring(&format!("network: {{must_resolve: git.lab.test, fallback_dns: {FALLBACK}}}"));
    tour.repair("dns-unresolved", "git.lab.test", &format!("{plain_file}\n{needs_fallback}"))?;
    ensure_eq!(tour.vm.read("/etc/resolv.conf")?, format!("nameserver {HOST}\n"));
    ensure_eq!(tour.vm.pinned_names()?, [format!("{HOST}\tgit.lab.test")]);

    // Otherwise the guest would get several segments as one packet.
    ip(&format!("link set {BRIDGE} gso_max_segs 1"))?;
    let filter = "add table ip hole; add chain ip hole in { type filter hook input priority 0; }; add rule ip hole in ip length > 1400 drop";
    tour.remedy("mtu-blackhole", "1400 bytes pass", &format!("nft '{filter}'"))?;
    tour.repair(
        "mtu-blackhole",
        "1400 bytes pass",
        "ip link set dev $(ls /sys/class/net | grep ^e) mtu 1500",
    )?;

    let dual_stack = Tour::configuring("node: {ip: [192.0.2.0/24, '2001:db8::/64']}");
    tour.change(&format!(
        "ip address add 2001:db8::5/64 dev $(ls /sys/class/net | grep ^e) nodad\n{dual_stack}"
    ))?;
    tour.open_gate()?;
    lab.wait_until_joined(&tour.vm)?;
    ensure_eq!(lab.cluster.node(tour.vm.name())?.0["status"]["addresses"][1]["address"], "2001:db8::5");
    // The settings that asked for the line have given way to those for dual-stack.
    ensure_eq!(tour.vm.pinned_names()?, [""; 0]);
    Ok(())
}
