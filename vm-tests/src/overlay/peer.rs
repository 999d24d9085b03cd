//! The second node: a namespace on the lab's bridge with its end of the tunnel, and behind it another for the DNS pod.

use std::cell::RefCell;
use std::process::Command;

use super::{GUEST_MAC, PEER};
use crate::network::{BRIDGE, ip};
use crate::process::{Daemon, command, run, run_with_input, write};
use crate::{Lab, Result};

/// The one name that CoreDNS knows, and its address.
pub const RECORD: (&str, &str) = ("judge.lab.test.", "198.51.100.7");
/// Its port on the lab's bridge.
const PORT: &str = "peer0";

pub struct Peer {
    coredns: RefCell<Option<Daemon>>,
}

fn inside(namespace: &str) -> Command {
    let mut nsenter = command("nsenter");
    nsenter.arg(format!("--net=/run/netns/{namespace}"));
    nsenter
}

fn ip_in(namespace: &str, commands: &str) -> Result {
    run_with_input(inside(namespace).args(["ip", "-batch", "-"]), &format!("{commands}\n")).map(drop)
}

impl Peer {
    pub(super) fn start(lab: &Lab, network: &str) -> Result<Self> {
        ip(&format!(
            "netns add peer
             netns add dns
             link add {PORT} type veth peer name eth0 netns peer
             link set {PORT} master {BRIDGE} up
             link add cni0 netns peer mtu 1450 type veth peer name eth0 netns dns mtu 1450"
        ))?;
        ip_in("peer", &format!(
            "address add 192.0.2.{PEER}/24 dev eth0
             link set eth0 up
             link add flannel.1 address 02:00:00:00:00:{PEER} mtu 1450 type vxlan id 1 local 192.0.2.{PEER} dev eth0 dstport 8472 nolearning
             address add {network}.{PEER}.0/32 dev flannel.1
             link set flannel.1 up
             address add {network}.{PEER}.1/24 dev cni0
             link set cni0 up"
        ))?;
        run(inside("peer").args(["sh", "-c", "echo 1 >/proc/sys/net/ipv4/ip_forward"]))?;
        ip_in(
            "dns",
            &format!(
                "address add {network}.{PEER}.10/24 dev eth0\nlink set eth0 up\nroute add default via {network}.{PEER}.1"
            ),
        )?;
        let peer = Self { coredns: RefCell::default() };
        peer.start_dns(lab)?;
        Ok(peer)
    }

    pub fn start_dns(&self, lab: &Lab) -> Result {
        let (corefile, (name, address)) = (lab.scratch.join("Corefile"), RECORD);
        write(&corefile, format!(". {{\n  hosts /dev/null {{\n    {address} {name}\n  }}\n}}\n"))?;
        let mut coredns = inside("dns");
        coredns.arg(lab.assets.kubernetes.program("coredns")).arg("-conf").arg(corefile);
        self.coredns.replace(Some(lab.serve("coredns", &mut coredns)?));
        Ok(())
    }

    pub fn stop_dns(&self) {
        self.coredns.take();
    }

    /// `subnet` is the first three parts of the guest's pods' addresses.
    pub(super) fn add_route(&self, subnet: &str) -> Result {
        ip_in(
            "peer",
            &format!(
                "neighbour add {subnet}.0 lladdr {GUEST_MAC} dev flannel.1 nud permanent
             route add {subnet}.0/24 via {subnet}.0 dev flannel.1 onlink"
            ),
        )
    }

    /// As when the guest's flannel publishes this address.
    pub fn send_tunnel_to(&self, address: &str) -> Result {
        run(inside("peer").args([
            "bridge",
            "fdb",
            "replace",
            GUEST_MAC,
            "dev",
            "flannel.1",
            "dst",
            address,
            "self",
            "permanent",
        ]))
        .map(drop)
    }

    /// A firewall outside the guest.
    pub fn drop_tunnel(&self, drops: bool) -> Result {
        ip_in("peer", &format!("rule {} ipproto udp dport 8472 blackhole", if drops { "add" } else { "del" }))
    }

    /// The MTU of the way there. Like a switch, it drops larger frames without a word.
    pub fn set_path_mtu(&self, mtu: u32) -> Result {
        ip(&format!("link set {PORT} mtu {mtu}"))
    }

    /// Runs `ip` commands in the DNS pod.
    pub fn ip_in_dns_pod(&self, commands: &str) -> Result {
        ip_in("dns", commands)
    }
}
