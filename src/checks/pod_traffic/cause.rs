//! What the probes prove. Whatever a dead DNS pod or a NetworkPolicy could also explain proves nothing.

use crate::host::pod_probe::{Peer, Probes, Reply, Tunnel};

#[derive(Debug, PartialEq)]
pub enum Cause<'a> {
    None(&'a Peer),
    Unknown(&'static str),
    /// Pods answer, and their Service does not.
    Service(&'a Peer),
    Mtu(&'a Peer),
    /// The host gets through, and does not forward for a pod.
    Forwarding(&'a Peer),
    /// The tunnel's packets reach the NIC, and not the device.
    TunnelFiltered(&'a Peer, &'a Tunnel),
    WrongInterface(&'a Peer, &'a Tunnel),
    TunnelLost(&'a Peer, &'a Tunnel),
    /// Only ping passes the tunnel.
    Checksums(&'a Peer, &'a Tunnel),
}

pub const POLICY: &str =
    "the DNS pods do not answer, but they may be down, or a NetworkPolicy may turn the test away";

pub fn of(probes: &Probes) -> Cause<'_> {
    let peers = &probes.peers;
    if let Some(peer) = peers.iter().find(|it| it.works()) {
        return if probes.service.is_none_or(|it| it == Reply::Answered) {
            Cause::None(peer)
        } else {
            Cause::Service(peer)
        };
    }
    if let Some(peer) = peers.iter().find(|it| it.replies.resolve()) {
        // A filter that lets only small pings through is no matter of size.
        return if peer.largest.is_some() {
            Cause::Mtu(peer)
        } else {
            Cause::Unknown("the DNS pods answer, but to no large ping, so the MTU cannot be tested")
        };
    }
    if let Some(peer) = peers.iter().find(|it| it.is_dropped_here && it.from_host.resolve()) {
        return Cause::Forwarding(peer);
    }
    let tunnels = || peers.iter().filter_map(|peer| Some((peer, peer.tunnel.as_ref()?)));
    let is_reached =
        |peer: &Peer| !peer.from_host.are_silent() || peer.tunnel.as_ref().is_some_and(|it| it.carries);
    if peers.iter().any(is_reached) {
        let hears_only_ping =
            |it: &Peer| (it.from_host.udp, it.from_host.tcp) == (Reply::Silent, Reply::Silent);
        let pinged = tunnels()
            .find(|(peer, _)| peer.from_host.ping == Reply::Answered)
            .filter(|_| peers.iter().all(hears_only_ping));
        return pinged.map_or(Cause::Unknown(POLICY), |(peer, tunnel)| Cause::Checksums(peer, tunnel));
    }
    if let Some((peer, tunnel)) = tunnels().find(|(_, it)| it.packets_arrive) {
        return Cause::TunnelFiltered(peer, tunnel);
    }
    match tunnels().find(|(_, it)| it.is_node_up) {
        Some((peer, tunnel)) if tunnel.local.is_some() && tunnel.local != tunnel.source => {
            Cause::WrongInterface(peer, tunnel)
        }
        Some((peer, tunnel)) => Cause::TunnelLost(peer, tunnel),
        None if tunnels().next().is_some() => {
            Cause::Unknown("the nodes of the DNS pods do not answer either, so they may be down")
        }
        None => Cause::Unknown(
            "the DNS pods do not answer, and without a VXLAN route to them a dead pod or a NetworkPolicy cannot be ruled out",
        ),
    }
}
