//! The way to a pod, as flannel and Calico lay it out: a route to the other node's end of a VXLAN device, a neighbour
//! entry with that end's MAC, and a forwarding entry with the node's address.

use std::net::{Ipv4Addr, UdpSocket};

use futures_util::{StreamExt, TryStreamExt};
use rtnetlink::packet_route::AddressFamily;
use rtnetlink::packet_route::link::{InfoData, InfoVxlan, LinkAttribute, LinkInfo, LinkMessage};
use rtnetlink::packet_route::neighbour::{NeighbourAddress, NeighbourAttribute};
use rtnetlink::packet_route::route::{RouteAddress, RouteAttribute};
use rtnetlink::{Handle, LinkGetRequest, RouteMessageBuilder};

use super::Tunnel;

/// The value in the first of some netlink attributes that has this shape.
macro_rules! find {
    ($attributes:expr, $shape:pat => $value:expr) => {
        $attributes.iter().find_map(|it| if let $shape = it { Some($value) } else { None })
    };
}

pub struct Route {
    pub far_end: Ipv4Addr,
    link: LinkMessage,
}

fn received(link: &LinkMessage) -> Option<u64> {
    find!(link.attributes, LinkAttribute::Stats64(it) => it.rx_packets)
}

impl Route {
    pub async fn has_received_since(&self, netlink: &Handle) -> bool {
        let now = link(netlink.link().get().match_index(self.link.header.index)).await;
        now.as_ref().and_then(received) != received(&self.link)
    }
}

pub async fn link(request: LinkGetRequest) -> Option<LinkMessage> {
    request.execute().next().await?.ok()
}

/// The link, and the gateway if there is one.
async fn route_to(netlink: &Handle, address: Ipv4Addr) -> Option<(LinkMessage, Option<Ipv4Addr>)> {
    let wanted = RouteMessageBuilder::<Ipv4Addr>::new().destination_prefix(address, 32).build();
    let route = netlink.route().get(wanted).execute().next().await?.ok()?;
    let index = find!(route.attributes, RouteAttribute::Oif(it) => *it)?;
    Some((
        link(netlink.link().get().match_index(index)).await?,
        find!(route.attributes, RouteAttribute::Gateway(RouteAddress::Inet(it)) => *it),
    ))
}

pub async fn mtu_towards(netlink: &Handle, address: Ipv4Addr) -> u32 {
    let route = route_to(netlink, address).await;
    route
        .and_then(|(link, _)| find!(link.attributes, LinkAttribute::Mtu(it) => *it))
        .unwrap_or(1280)
        .min(9000)
}

/// A link's neighbours or forwarding entries, each as its address and its MAC.
async fn entries(netlink: &Handle, family: AddressFamily, link: u32) -> Vec<(Ipv4Addr, Vec<u8>)> {
    let all: Vec<_> = netlink
        .neighbours()
        .get()
        .set_address_family(family)
        .execute()
        .try_collect()
        .await
        .unwrap_or_default();
    let pairs = all.iter().filter(|it| it.header.ifindex == link).filter_map(|entry| {
        let address = match find!(entry.attributes, NeighbourAttribute::Destination(it) => it)? {
            NeighbourAddress::Inet(it) => *it,
            NeighbourAddress::Other(bytes) => <[u8; 4]>::try_from(&bytes[..]).ok()?.into(),
            _ => return None,
        };
        Some((address, find!(entry.attributes, NeighbourAttribute::LinkLayerAddress(it) => it.clone())?))
    });
    pairs.collect()
}

/// Connecting a UDP socket sends nothing.
fn source_towards(address: Ipv4Addr) -> Option<Ipv4Addr> {
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).ok()?;
    socket.connect((address, 1)).ok()?;
    match socket.local_addr().ok()? {
        std::net::SocketAddr::V4(own) => Some(*own.ip()),
        _ => None,
    }
}

/// Nothing has been seen of the tunnel yet.
pub async fn towards(netlink: &Handle, pod: Ipv4Addr) -> Option<(Tunnel, Route)> {
    let (link, Some(far_end)) = route_to(netlink, pod).await? else { return None };
    let info = find!(link.attributes, LinkAttribute::LinkInfo(it) => it)?;
    let vxlan = find!(info, LinkInfo::Data(InfoData::Vxlan(it)) => it)?;
    let neighbours = entries(netlink, AddressFamily::Inet, link.header.index).await;
    let forwarding = entries(netlink, AddressFamily::Bridge, link.header.index).await;
    let (_, mac) = neighbours.iter().find(|(address, _)| *address == far_end)?;
    let &(remote, _) = forwarding.iter().find(|(_, it)| it == mac)?;
    let tunnel = Tunnel {
        link: find!(link.attributes, LinkAttribute::IfName(it) => it.clone())?,
        port: find!(vxlan, InfoVxlan::Port(it) => *it)?,
        local: find!(vxlan, InfoVxlan::Local(it) => *it),
        remote,
        source: source_towards(remote),
        remotes: forwarding.iter().map(|(address, _)| *address).collect(),
        is_node_up: false,
        carries: false,
        packets_arrive: false,
    };
    Some((tunnel, Route { far_end, link }))
}
