//! Links, addresses and routes, over netlink.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use async_trait::async_trait;
use futures_util::stream::LocalBoxStream;
use futures_util::{StreamExt, TryStreamExt};
use ipnet::IpNet;
use rtnetlink::packet_route::address::{AddressAttribute, AddressHeaderFlags, AddressMessage, AddressScope};
use rtnetlink::packet_route::link::{LinkAttribute, LinkFlags, LinkMessage};
use rtnetlink::packet_route::route::{RouteAddress, RouteAttribute, RouteHeader, RouteMessage, RouteType};
use rtnetlink::{Handle, LinkUnspec, MulticastGroup, RouteMessageBuilder};

use super::HostError;
use super::pod_probe::{self, Plan, Probes};

/// Worse than any DHCP client's, so that a route which arrives later wins.
pub const OUR_ROUTE_METRIC: u32 = 20_000;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Link {
    pub index: u32,
    pub name: String,
    pub is_up: bool,
    pub mtu: u32,
    /// Only those that other machines could reach.
    pub addresses: Vec<IpNet>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct DefaultRoute {
    pub is_ipv4: bool,
    pub link: Option<u32>,
    /// The gateway, if joinagent added the route.
    pub ours_via: Option<IpAddr>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct View {
    /// Without loopback.
    pub links: Vec<Link>,
    pub default_routes: Vec<DefaultRoute>,
}

impl View {
    pub fn address_in(&self, subnet: IpNet) -> Option<(&Link, IpAddr)> {
        let usable = self.links.iter().filter(|link| link.is_up);
        usable
            .flat_map(|link| link.addresses.iter().map(move |it| (link, it.addr())))
            .find(|(_, it)| subnet.contains(it))
    }

    pub fn link_named(&self, name: &str) -> Option<&Link> {
        self.links.iter().find(|link| link.name == name)
    }

    /// A line for each link, as evidence.
    pub fn describe(&self) -> Vec<String> {
        let line = |link: &Link| match (link.is_up, link.addresses.is_empty()) {
            (false, _) => format!("{} is down", link.name),
            (true, true) => format!("{} has no address", link.name),
            (true, false) => format!(
                "{} has {}",
                link.name,
                link.addresses.iter().map(IpNet::to_string).collect::<Vec<_>>().join(", ")
            ),
        };
        if self.links.is_empty() {
            vec!["there is no interface but loopback".to_owned()]
        } else {
            self.links.iter().map(line).collect()
        }
    }
}

#[async_trait(?Send)]
pub trait Network {
    async fn view(&self) -> Result<View, HostError>;
    async fn add_default_route(&self, gateway: IpAddr, link: &Link) -> Result<(), HostError>;
    /// Removes a route that `add_default_route` made.
    async fn remove_default_route(&self, gateway: IpAddr) -> Result<(), HostError>;
    async fn set_mtu(&self, link: u32, mtu: u32) -> Result<(), HostError>;
    async fn delete_link(&self, link: u32) -> Result<(), HostError>;
    /// Takes up to a few seconds, and leaves nothing behind.
    async fn probe_pods(&self, plan: &Plan) -> Result<Probes, HostError>;
    /// Yields when a link, an address or a route changes.
    fn changes(&self) -> Result<LocalBoxStream<'static, ()>, HostError>;
}

pub struct Netlink {
    pub is_live: bool,
}

pub(super) fn failure<E: ToString>(action: &'static str) -> impl FnOnce(E) -> HostError {
    move |cause| HostError::Netlink { action, cause: cause.to_string() }
}

impl Netlink {
    fn require_live(&self) -> Result<(), HostError> {
        self.is_live
            .then_some(())
            .ok_or_else(|| failure("see the network")("this is not the running system's root"))
    }

    /// The socket closes when the handle is dropped.
    fn open(&self) -> Result<Handle, HostError> {
        self.require_live()?;
        let (connection, handle, _) = rtnetlink::new_connection().map_err(failure("connect"))?;
        tokio::spawn(connection);
        Ok(handle)
    }
}

fn link_of(message: &LinkMessage, addresses: &[AddressMessage]) -> Link {
    let index = message.header.index;
    let addresses =
        addresses.iter().filter(|address| address.header.index == index).filter_map(address_of).collect();
    let mut link =
        Link { index, is_up: message.header.flags.contains(LinkFlags::Up), addresses, ..Link::default() };
    for attribute in &message.attributes {
        match attribute {
            LinkAttribute::IfName(name) => link.name.clone_from(name),
            LinkAttribute::Mtu(mtu) => link.mtu = *mtu,
            _ => {}
        }
    }
    link
}

fn address_of(message: &AddressMessage) -> Option<IpNet> {
    let header = &message.header;
    if !matches!(header.scope, AddressScope::Universe | AddressScope::Site)
        || header.flags.contains(AddressHeaderFlags::Tentative)
    {
        return None;
    }
    // On a point-to-point link, `Address` is the peer's and `Local` is ours.
    let ranked = message.attributes.iter().filter_map(|attribute| match attribute {
        AddressAttribute::Local(address) => Some((0, *address)),
        AddressAttribute::Address(address) => Some((1, *address)),
        _ => None,
    });
    IpNet::new(ranked.min()?.1, header.prefix_len).ok()
}

fn default_route_of(message: &RouteMessage, is_ipv4: bool) -> Option<DefaultRoute> {
    let header = &message.header;
    let link = message
        .attributes
        .iter()
        .find_map(|it| if let RouteAttribute::Oif(link) = it { Some(*link) } else { None });
    let gateway = message.attributes.iter().find_map(|it| match it {
        RouteAttribute::Gateway(RouteAddress::Inet(address)) => Some(IpAddr::from(*address)),
        RouteAttribute::Gateway(RouteAddress::Inet6(address)) => Some(IpAddr::from(*address)),
        _ => None,
    });
    let ours_via =
        gateway.filter(|_| message.attributes.contains(&RouteAttribute::Priority(OUR_ROUTE_METRIC)));
    let is_default = header.destination_prefix_length == 0 && header.kind == RouteType::Unicast;
    (is_default && header.table == RouteHeader::RT_TABLE_MAIN).then_some(DefaultRoute {
        is_ipv4,
        link,
        ours_via,
    })
}

fn empty_route(is_ipv4: bool) -> RouteMessage {
    if is_ipv4 {
        RouteMessageBuilder::<Ipv4Addr>::new().build()
    } else {
        RouteMessageBuilder::<Ipv6Addr>::new().build()
    }
}

fn our_route(gateway: IpAddr) -> RouteMessage {
    let mut route = empty_route(gateway.is_ipv4());
    route
        .attributes
        .extend([RouteAttribute::Gateway(gateway.into()), RouteAttribute::Priority(OUR_ROUTE_METRIC)]);
    route
}

#[async_trait(?Send)]
impl Network for Netlink {
    async fn view(&self) -> Result<View, HostError> {
        let handle = self.open()?;
        let addresses: Vec<_> =
            handle.address().get().execute().try_collect().await.map_err(failure("list addresses"))?;
        let mut view = View::default();
        let mut links = handle.link().get().execute();
        while let Some(link) = links.try_next().await.map_err(failure("list links"))? {
            view.links.extend(
                (!link.header.flags.contains(LinkFlags::Loopback)).then(|| link_of(&link, &addresses)),
            );
        }
        for is_ipv4 in [true, false] {
            let wanted = empty_route(is_ipv4);
            let family = wanted.header.address_family;
            let mut routes = handle.route().get(wanted).execute();
            while let Some(route) = routes.try_next().await.map_err(failure("list routes"))? {
                // A kernel without IPv6 answers with every other family.
                view.default_routes.extend(
                    default_route_of(&route, is_ipv4).filter(|_| route.header.address_family == family),
                );
            }
        }
        Ok(view)
    }

    async fn add_default_route(&self, gateway: IpAddr, link: &Link) -> Result<(), HostError> {
        let mut route = our_route(gateway);
        route.attributes.push(RouteAttribute::Oif(link.index));
        if !link.addresses.iter().any(|subnet| subnet.contains(&gateway)) {
            route.header.flags.insert(rtnetlink::packet_route::route::RouteFlags::Onlink);
        }
        self.open()?.route().add(route).execute().await.map_err(failure("add the default route"))
    }

    async fn remove_default_route(&self, gateway: IpAddr) -> Result<(), HostError> {
        let mut route = our_route(gateway);
        // A network manager may have put it back since, under its own protocol.
        route.header.protocol = rtnetlink::packet_route::route::RouteProtocol::Unspec;
        self.open()?.route().del(route).execute().await.map_err(failure("remove the default route"))
    }

    async fn set_mtu(&self, link: u32, mtu: u32) -> Result<(), HostError> {
        let change = LinkUnspec::new_with_index(link).mtu(mtu).build();
        self.open()?.link().set(change).execute().await.map_err(failure("set the MTU"))
    }

    async fn delete_link(&self, link: u32) -> Result<(), HostError> {
        self.open()?.link().del(link).execute().await.map_err(failure("delete a link"))
    }

    async fn probe_pods(&self, plan: &Plan) -> Result<Probes, HostError> {
        pod_probe::run(&self.open()?, plan).await
    }

    fn changes(&self) -> Result<LocalBoxStream<'static, ()>, HostError> {
        use MulticastGroup::{Ipv4Ifaddr, Ipv4Route, Ipv6Ifaddr, Ipv6Route, Link};
        self.require_live()?;
        let groups = [Link, Ipv4Ifaddr, Ipv4Route, Ipv6Ifaddr, Ipv6Route];
        let (connection, _, messages) =
            rtnetlink::new_multicast_connection(&groups).map_err(failure("watch the network"))?;
        tokio::spawn(connection);
        Ok(messages.map(drop).boxed_local())
    }
}
