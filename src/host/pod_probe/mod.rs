//! Sends packets to the cluster's DNS pods as a pod would, and notes what becomes of them. It judges nothing.

mod namespace;
mod packets;
mod tunnel;

use std::net::Ipv4Addr;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use ipnet::Ipv4Net;
use rtnetlink::Handle;

use super::HostError;
use namespace::Origin;
use packets::{Capture, DNS, ping, query};

/// What tunnels and clouds commonly take off a packet's size.
const OVERHEADS: [u32; 7] = [8, 30, 50, 80, 100, 170, 250];
const KUBELET_PORT: u16 = 10250;

/// The pod that is played.
#[derive(Clone, Debug, PartialEq)]
pub struct Pod {
    pub address: Ipv4Net,
    pub gateway: Ipv4Addr,
    /// Without one, its link is routed.
    pub bridge: Option<u32>,
    pub mtu: u32,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    /// `None` probes from the host.
    pub pod: Option<Pod>,
    pub peers: Vec<Ipv4Addr>,
    pub service: Option<Ipv4Addr>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Reply {
    Answered,
    /// By a reset, or by ICMP's "port unreachable".
    Refused,
    #[default]
    Silent,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Replies {
    pub udp: Reply,
    pub tcp: Reply,
    pub ping: Reply,
}

impl Replies {
    pub fn resolve(self) -> bool {
        self.udp == Reply::Answered && self.tcp == Reply::Answered
    }

    pub fn are_silent(self) -> bool {
        self == Replies::default()
    }
}

/// The VXLAN device that leads to a peer, and what was seen of it.
#[derive(Clone, Debug, PartialEq)]
pub struct Tunnel {
    pub link: String,
    pub port: u16,
    /// The address that it is bound to.
    pub local: Option<Ipv4Addr>,
    /// The other node's address.
    pub remote: Ipv4Addr,
    /// This machine's address on the way there.
    pub source: Option<Ipv4Addr>,
    /// Every node that it leads to.
    pub remotes: Vec<Ipv4Addr>,
    /// The other node answers on its own address.
    pub is_node_up: bool,
    /// The tunnel's other end answers, or the device has received something meanwhile.
    pub carries: bool,
    /// The other node's VXLAN packets reach the NIC.
    pub packets_arrive: bool,
}

/// A DNS pod on another node. What follows `full_size` is looked into only where something fails.
#[derive(Clone, Debug, PartialEq)]
pub struct Peer {
    pub address: Ipv4Addr,
    pub replies: Replies,
    pub mtu: u32,
    pub full_size: Reply,
    pub largest: Option<u32>,
    pub from_host: Replies,
    /// This machine did not pass on the pod's query, or the answer to it.
    pub is_dropped_here: bool,
    pub tunnel: Option<Tunnel>,
}

impl Peer {
    pub fn new(address: Ipv4Addr, replies: Replies, mtu: u32, full_size: Reply) -> Peer {
        Peer {
            address,
            replies,
            mtu,
            full_size,
            largest: None,
            from_host: Replies::default(),
            is_dropped_here: false,
            tunnel: None,
        }
    }

    /// Where even a small ping is refused, size cannot be tested.
    pub fn loses_full_size(&self) -> bool {
        self.replies.ping == Reply::Answered && self.full_size != Reply::Answered
    }

    pub fn works(&self) -> bool {
        self.replies.resolve() && !self.loses_full_size()
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Probes {
    pub peers: Vec<Peer>,
    /// Of the DNS Service's address, if the plan has one.
    pub service: Option<Reply>,
}

async fn replies(origin: &Origin, address: Ipv4Addr) -> Result<Replies, HostError> {
    let (udp, tcp, ping) = tokio::try_join!(
        query(origin, address),
        packets::connect(origin, address, DNS),
        ping(origin, address, 64)
    )?;
    Ok(Replies { udp, tcp, ping })
}

pub(super) async fn run(netlink: &Handle, plan: &Plan) -> Result<Probes, HostError> {
    let origin = &Origin::new(netlink, plan.pod.as_ref()).await?;
    let ask = async |&address: &Ipv4Addr| {
        let mtu = match &plan.pod {
            Some(pod) => pod.mtu,
            None => tunnel::mtu_towards(netlink, address).await,
        };
        let (replies, full_size) = tokio::try_join!(replies(origin, address), ping(origin, address, mtu))?;
        Ok::<_, HostError>(Peer::new(address, replies, mtu, full_size))
    };
    // One that works is proof enough, so a dead one is not waited for.
    let peers = async {
        let (mut asked, mut peers) =
            (FuturesUnordered::from_iter(plan.peers.iter().map(ask)), Vec::<Peer>::new());
        while !peers.iter().any(Peer::works)
            && let Some(peer) = asked.next().await
        {
            peers.push(peer?);
        }
        Ok(peers)
    };
    let service = async {
        match plan.service {
            Some(address) => query(origin, address).await.map(Some),
            None => Ok(None),
        }
    };
    let (mut peers, service) = tokio::try_join!(peers, service)?;
    if !peers.iter().any(Peer::works) {
        let closer = join_all(peers.iter_mut().map(|peer| look_closer(netlink, origin, plan, peer))).await;
        closer.into_iter().collect::<Result<(), _>>()?;
    }
    peers.sort_by_key(|peer| peer.address);
    Ok(Probes { peers, service })
}

async fn look_closer(
    netlink: &Handle,
    origin: &Origin,
    plan: &Plan,
    peer: &mut Peer,
) -> Result<(), HostError> {
    let (address, host) = (peer.address, &Origin::Host);
    if peer.replies.resolve() {
        let sizes = OVERHEADS.map(|overhead| peer.mtu.saturating_sub(overhead));
        let answers = join_all(sizes.map(|size| ping(origin, address, size))).await;
        peer.largest = sizes
            .into_iter()
            .zip(answers)
            .find(|(_, it)| matches!(it, Ok(Reply::Answered)))
            .map(|(size, _)| size);
        return Ok(());
    }
    let found = tunnel::towards(netlink, address).await;
    let ends = async {
        let Some((tunnel, route)) = &found else { return Ok(Default::default()) };
        tokio::try_join!(
            ping(host, route.far_end, 64),
            ping(host, tunnel.remote, 64),
            packets::connect(host, tunnel.remote, KUBELET_PORT)
        )
    };
    // A capture sees packets before any firewall does.
    let sources = Vec::from_iter(
        [address]
            .into_iter()
            .chain(plan.pod.as_ref().map(|it| it.address.addr()))
            .chain(found.as_ref().map(|(it, _)| it.remote)),
    );
    let capture = Capture::start()?;
    let (seen, from_host, again, (far_end, node_ping, node_port)) =
        tokio::try_join!(capture.from(&sources), replies(host, address), query(origin, address), ends)?;
    peer.from_host = from_host;
    if let Some(own) = plan.pod.as_ref().map(|it| it.address.addr()) {
        let between = |source, destination| {
            seen.iter().filter(move |it| (it.source, it.destination) == (source, destination))
        };
        let was_forwarded = between(own, address).any(|it| it.is_forwarded);
        let is_lost = between(own, address).next().is_some()
            && (!was_forwarded || between(address, own).next().is_some());
        peer.is_dropped_here = is_lost && again != Reply::Answered;
    }
    if let Some((tunnel, route)) = found {
        peer.tunnel = Some(Tunnel {
            is_node_up: node_ping == Reply::Answered || node_port != Reply::Silent,
            carries: far_end == Reply::Answered || route.has_received_since(netlink).await,
            packets_arrive: seen.iter().any(|it| it.source == tunnel.remote && it.port == tunnel.port),
            ..tunnel
        });
    }
    Ok(())
}
