//! Whom a test of the pod network asks, from where, and what it has seen.

use std::net::{IpAddr, Ipv4Addr};
use std::rc::Rc;
use std::time::Duration;

use ipnet::{IpNet, Ipv4Net};
use serde_json::Value;

use super::{Facts, credentials};
use crate::host::pod_probe::{Plan, Pod, Probes};
use crate::host::{FileView, kernel};
use crate::kube::{Client, KubeError, Node};
use crate::runtime::{CNI_CONF_DIR, cni_network, cni_plugins};

/// The pod network and kube-proxy may still be starting for this long after the Node has turned Ready.
pub const GRACE: Duration = Duration::from_secs(60);
const MOST_PEERS: usize = 3;
const SERVICES: &str = "/api/v1/namespaces/kube-system/services";

pub struct PodTest {
    pub plan: Plan,
    pub probes: Probes,
    /// The bridge that pods get, whether or not it exists yet.
    pub bridge: String,
}

/// `Err` says why no test could be made.
pub type PodTestResult = Result<Rc<PodTest>, String>;

pub fn is_in_grace(node: &Node) -> bool {
    let since = node.last_transition("Ready").and_then(|it| humantime::parse_rfc3339(it).ok());
    // A Node may stay Ready through a quick reboot.
    kernel::uptime() < GRACE || since.is_some_and(|it| it.elapsed().is_ok_and(|age| age < GRACE))
}

/// A value of the file in which flannel tells its CNI plugin of the network.
pub fn flannel_setting<T: std::str::FromStr>(files: &FileView, key: &str) -> Option<T> {
    let text = files.peek("/run/flannel/subnet.env")?;
    text.lines()
        .find_map(|line| line.strip_prefix("FLANNEL_")?.strip_prefix(key)?.strip_prefix('=')?.parse().ok())
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn ipv4(value: &Value) -> Option<Ipv4Addr> {
    value.as_str()?.parse().ok()
}

/// Those that are ready. A kubelet may get Endpoints only by name, and EndpointSlices not at all.
pub async fn endpoints(
    client: &Client,
    namespace: &str,
    name: &str,
) -> Result<Vec<(Ipv4Addr, String)>, KubeError> {
    let found: Value = client.json(&format!("/api/v1/namespaces/{namespace}/endpoints/{name}")).await?;
    let addresses = items(&found["subsets"]).flat_map(|it| items(&it["addresses"]));
    Ok(addresses
        .filter_map(|it| Some((ipv4(&it["ip"])?, it["nodeName"].as_str().unwrap_or_default().to_owned())))
        .collect())
}

/// host-local hands addresses out in turn, so the free one before its last is the one that it will come to latest.
fn spare_address(files: &FileView, gateway: Ipv4Net) -> Option<Ipv4Addr> {
    let networks = files.list("/var/lib/cni/networks");
    let mut marks = networks
        .iter()
        .filter_map(|dir| files.peek(&format!("{dir}/last_reserved_ip.0"))?.parse::<Ipv4Addr>().ok());
    let last = marks.find(|it| gateway.contains(it)).unwrap_or(gateway.addr());
    let is_free = |it: &Ipv4Addr| {
        ![gateway.addr(), last].contains(it)
            && !networks.iter().any(|dir| files.exists(&format!("{dir}/{it}")))
    };
    let before = ipnet::Ipv4AddrRange::new(gateway.hosts().next()?, last);
    before.rev().chain(gateway.hosts().rev()).find(is_free)
}

impl Facts {
    /// The Node and the client that saw it, while it is Ready in this boot.
    pub async fn ready_node(&self) -> Option<&(Node, Client)> {
        let look = async {
            let lookup = credentials::own(self)?.look(self).await.ok()?;
            lookup
                .node
                .filter(|it| it.is("Ready") && it.boot_id() == kernel::boot_id(&self.files))
                .map(|it| (it, lookup.client))
        };
        self.ready_node.get_or_init(|| look).await.as_ref()
    }

    /// The checks of one pass share a test.
    pub async fn pod_test(&self) -> PodTestResult {
        let mut known = self.pod_test.lock().await;
        if let Some(result) = &*known {
            return result.clone();
        }
        known.insert(self.test_pods().await).clone()
    }

    /// For when the machine has been changed.
    pub async fn forget_pod_test(&self) {
        self.pod_test.lock().await.take();
    }

    async fn test_pods(&self) -> PodTestResult {
        let (_, client) = self.ready_node().await.ok_or("the Node is not known to be Ready")?;
        let (service, peers) = self.dns_pods(client).await?;
        let view = self.network().await.map_err(|it| it.to_string())?;
        let (files, built_in) = (&self.files, self.distro.has_started_pod_network(self) == Some(true));
        let plugins = cni_plugins(files, CNI_CONF_DIR).unwrap_or_default();
        let network = cni_network(files, CNI_CONF_DIR).filter(|_| !built_in).unwrap_or_default();
        let first = network["plugins"].get(0).unwrap_or(&network);
        let bridge = first["bridge"].as_str().or(first["delegate"]["bridge"].as_str()).unwrap_or("cni0");
        // Other plugins route and filter each pod's link by rules of their own, which a stranger's would lack.
        let is_bridged = built_in
            || (plugins.first().is_some_and(|it| it == "flannel" || it == "bridge")
                && plugins.iter().all(|it| it != "whereabouts" && it != "dhcp"));
        let link = view.link_named(bridge);
        let of_link = link.and_then(|link| {
            link.addresses.iter().find_map(|it| if let IpNet::V4(it) = it { Some(*it) } else { None })
        });
        let pod = of_link.or_else(|| flannel_setting(files, "SUBNET")).filter(|_| is_bridged).and_then(
            |gateway: Ipv4Net| {
                Some(Pod {
                    address: Ipv4Net::new(spare_address(files, gateway)?, gateway.prefix_len()).ok()?,
                    gateway: gateway.addr(),
                    bridge: of_link.and(link).map(|it| it.index),
                    mtu: first["mtu"]
                        .as_u64()
                        .and_then(|it| it.try_into().ok())
                        .or(flannel_setting(files, "MTU"))
                        .or(link.map(|it| it.mtu))?,
                })
            },
        );
        // NodeLocal DNS answers for the Service on this very machine. Cilium may serve it only to real pods.
        let is_local = view.link_named("nodelocaldns").is_some()
            || view.address_in(IpAddr::from(service).into()).is_some_and(|(it, _)| it.name != "kube-ipvs0");
        let plan = Plan { service: (!is_local && pod.is_some()).then_some(service), pod, peers };
        let probes = self.host.network.probe_pods(&plan).await.map_err(|it| it.to_string())?;
        Ok(PodTest { plan, probes, bridge: bridge.to_owned() }.into())
    }

    /// The DNS Service's address, and its pods on other nodes.
    async fn dns_pods(&self, client: &Client) -> Result<(Ipv4Addr, Vec<Ipv4Addr>), String> {
        let unreadable = |error: KubeError| format!("the cluster's DNS Service cannot be read: {error}");
        let (list, handed_out) =
            tokio::join!(client.json::<Value>(SERVICES), self.kubelet_setting("clusterDNS"));
        let (list, handed_out) = (list.map_err(unreadable)?, handed_out.unwrap_or_default());
        let is_handed_out =
            |it: &&Value| items(&handed_out).any(|address| *address == it["spec"]["clusterIP"]);
        let is_labelled = |it: &&Value| {
            it["metadata"]["labels"]["k8s-app"] == "kube-dns" && it["spec"]["clusterIP"] != "None"
        };
        let service = items(&list["items"])
            .find(is_handed_out)
            .or_else(|| items(&list["items"]).find(is_labelled))
            .ok_or("the cluster has no DNS Service")?;
        let address = ipv4(&service["spec"]["clusterIP"])
            .ok_or("the DNS Service has no IPv4 address, and IPv6 is not tested")?;
        let mut pods =
            endpoints(client, "kube-system", service["metadata"]["name"].as_str().unwrap_or_default())
                .await
                .map_err(unreadable)?;
        pods.retain(|(_, node)| *node != self.node_name);
        pods.sort_by(|a, b| a.1.cmp(&b.1));
        pods.dedup_by(|a, b| a.1 == b.1 && !a.1.is_empty());
        let peers = Vec::from_iter(pods.into_iter().take(MOST_PEERS).map(|(address, _)| address));
        if peers.is_empty() {
            Err("no DNS pod with an IPv4 address is ready on another node".to_owned())
        } else {
            Ok((address, peers))
        }
    }
}
