//! A real pod network: kernel VXLAN and kube-proxy in the guest, and CoreDNS behind a second node that is a namespace.

mod judge;
mod peer;

use serde_json::json;
use stand_in::Program;

use crate::vm::POD_NETWORK_FILE;
use crate::{Lab, Result, Vm, VmSpec, wait};
pub use judge::Judge;
pub use peer::Peer;

pub const DNS_SERVICE: &str = "10.96.0.10";
/// The last part of the peer's address, and the third of its pods'.
pub const PEER: u8 = 20;
/// A node that the overlay knows, and that has been switched off.
pub const DEAD_PEER: u8 = 21;
const GUEST_MAC: &str = "02:00:00:00:01:00";

const FLANNEL_UNIT: &str = "[Unit]\nConditionPathExists=/etc/lab-flannel\nAfter=kubelet.service\nStartLimitIntervalSec=0\n\
    [Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=/usr/local/bin/lab-flannel\n[Install]\nWantedBy=multi-user.target\n";

pub struct Overlay<'lab> {
    lab: &'lab Lab,
    pub peer: Peer,
    /// `None` is kubeadm.
    program: Option<Program>,
    /// The first half of every pod's address.
    pub network: &'static str,
}

impl<'lab> Overlay<'lab> {
    pub fn start(lab: &'lab Lab, program: Option<Program>) -> Result<Self> {
        // The stand-in's server hands out ranges itself.
        let network = if program.is_some() { "10.42" } else { "10.244" };
        if program.is_none() {
            lab.cluster.allocate_pod_ranges(&format!("{network}.0.0/16"))?;
        }
        let overlay = Self { lab, peer: Peer::start(lab, network)?, program, network };
        let spec = json!({"clusterIP": DNS_SERVICE, "ports": dns_ports()});
        lab.cluster.create(
            &json!({"apiVersion": "v1", "kind": "Service", "metadata": overlay.service(), "spec": spec}),
        )?;
        overlay.list_dns_pods(&[PEER])?;
        Ok(overlay)
    }

    fn service(&self) -> serde_json::Value {
        let name = if self.program == Some(Program::Rke2) { "rke2-coredns-rke2-coredns" } else { "kube-dns" };
        json!({"name": name, "namespace": "kube-system", "labels": {"k8s-app": "kube-dns"}})
    }

    /// Makes a pod on each of these peers the DNS Service's Endpoints.
    pub fn list_dns_pods(&self, peers: &[u8]) -> Result {
        let pod = |peer| (format!("{}.{peer}.10", self.network), format!("peer-{peer}"));
        self.list_endpoints(&Vec::from_iter(peers.iter().map(pod)))
    }

    /// Each is an address, and its node's name.
    pub fn list_endpoints(&self, pods: &[(String, String)]) -> Result {
        let subset = |(ip, node): &(String, String)| json!({"addresses": [{"ip": ip, "nodeName": node}], "ports": dns_ports()});
        let subsets = Vec::from_iter(pods.iter().map(subset));
        self.lab.cluster.apply(
            &json!({"apiVersion": "v1", "kind": "Endpoints", "metadata": self.service(), "subsets": subsets}),
        )
    }

    /// Adds what the add-ons' images would hold. None of it runs before [`Overlay::connect`].
    pub fn equip(&self, clone: VmSpec) -> Result<VmSpec> {
        let kube_proxy = format!(
            "[Unit]\nConditionPathExists=/etc/lab-flannel\nAfter=lab-flannel.service\n[Service]\nRestart=always\n\
             ExecStart=/usr/local/bin/kube-proxy --kubeconfig /etc/kube-proxy.conf --hostname-override {} \
             --cluster-cidr {}.0.0/16 --conntrack-max-per-core 0\n[Install]\nWantedBy=multi-user.target\n",
            clone.name, self.network
        );
        Ok(clone
            .without(POD_NETWORK_FILE)
            .script("/usr/local/bin/lab-flannel", include_str!("flannel.sh"))
            .unit("lab-flannel.service", FLANNEL_UNIT)
            .program("/usr/local/bin/kube-proxy", self.lab.assets.kubernetes.program("kube-proxy"))
            .private_file("/etc/kube-proxy.conf", crate::process::read(&self.lab.cluster.kubeconfig())?)
            .unit("kube-proxy.service", &kube_proxy))
    }

    /// Waits for the Node and its range, and then starts the add-ons, as their DaemonSets would.
    pub fn connect(&self, vm: &Vm) -> Result {
        let has_range = |node: &crate::cluster::Node| node.0["spec"]["podCIDR"].is_string();
        let node = wait::until("the Node's range", || self.lab.cluster.node(vm.name()), has_range)?.0;
        let subnet = node["spec"]["podCIDR"].as_str().unwrap_or_default().trim_end_matches(".0/24");
        let folder = if self.program == Some(Program::K3s) {
            // The stand-in's own file must not come after the lab's.
            wait::until("the stand-in's flannel", || vm.read("/run/flannel/subnet.env"), |_| true)?;
            "/var/lib/rancher/k3s/agent/etc/cni/net.d"
        } else {
            "/etc/cni/net.d"
        };
        let network = self.network;
        vm.write("/etc/lab-flannel", format!("IFACE=ens4\nMAC={GUEST_MAC}\nNETWORK={network}\nSUBNET={subnet}\nPEERS='{PEER} {DEAD_PEER}'\nCNI_FOLDER={folder}\n"))?;
        self.peer.add_route(subnet)?;
        self.peer.send_tunnel_to(node["status"]["addresses"][0]["address"].as_str().unwrap_or_default())?;
        vm.run("systemctl start lab-flannel kube-proxy").map(drop)
    }
}

fn dns_ports() -> serde_json::Value {
    json!([{"name": "dns", "port": 53, "protocol": "UDP"}, {"name": "dns-tcp", "port": 53, "protocol": "TCP"}])
}
