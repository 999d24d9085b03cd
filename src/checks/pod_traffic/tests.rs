use std::time::SystemTime;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::verdict;
use crate::checks::testing::*;
use crate::host::network::Link;
use crate::host::pod_probe::Reply::{Answered, Refused, Silent};
use crate::host::pod_probe::{Peer, Probes, Replies, Tunnel};
use crate::kube::fake::Server;
use crate::status::PodNetworkResult::{Broken, Ok as Passed, Unknown};

const ALL_PASS: Replies = Replies { udp: Answered, tcp: Answered, ping: Answered };
const ONLY_PING: Replies = Replies { udp: Silent, tcp: Silent, ping: Answered };
const LONG_AGO: &str = "2020-01-01T00:00:00Z";
const UFW_TUNNEL: &str = "allow from 192.0.2.0/24 to any port 8472 proto udp";

struct Cluster {
    ready_since: String,
    dns_pods: Value,
    requests: Value,
}

impl Default for Cluster {
    fn default() -> Cluster {
        let dns_pods = json!([{"ip": "10.244.0.10", "nodeName": "peer"}]);
        Cluster { ready_since: LONG_AGO.to_owned(), dns_pods, requests: json!([]) }
    }
}

/// A Ready node under flannel, in that cluster.
async fn node_in(cluster: Cluster) -> Scratch {
    let (scratch, ca) = (Scratch::new(), Authority::new("ca", None));
    let server = Server::start(&ca.issue("127.0.0.1"), move |request| {
        let body = match request.path.rsplit('/').next().unwrap() {
            "worker-1" => {
                let ready =
                    json!({"type": "Ready", "status": "True", "lastTransitionTime": cluster.ready_since});
                json!({"status": {"conditions": [ready], "nodeInfo": {"bootID": "boot"}}})
            }
            "services" => {
                let metadata = json!({"name": "coredns", "labels": {"k8s-app": "kube-dns"}});
                json!({"items": [{"metadata": metadata, "spec": {"clusterIP": "10.96.0.10"}}]})
            }
            "coredns" => json!({"subsets": [{"addresses": cluster.dns_pods}]}),
            "kubernetes" => json!({"subsets": [{"addresses": [{"ip": "192.0.2.1"}]}]}),
            "kubelet-serving" => json!({"items": cluster.requests}),
            _ => return (404, String::new()),
        };
        (200, body.to_string())
    })
    .await;
    scratch.write("/etc/kubernetes/kubelet.conf", &ca.kubeconfig("worker-1", &server));
    scratch.write("/proc/sys/kernel/random/boot_id", "boot");
    scratch.write("/etc/cni/net.d/10-flannel.conflist", r#"{"plugins": [{"type": "flannel"}]}"#);
    scratch.write(
        "/run/flannel/subnet.env",
        "FLANNEL_NETWORK=10.244.0.0/16\nFLANNEL_SUBNET=10.244.1.1/24\nFLANNEL_MTU=1450\n",
    );
    let addresses = vec!["10.244.1.1/24".parse().unwrap()];
    let bridge = Link { index: 7, name: "cni0".to_owned(), is_up: true, mtu: 1450, addresses };
    scratch.fake.view.borrow_mut().links.push(bridge);
    scratch
}

async fn node_seeing(peers: Vec<Peer>) -> Scratch {
    let scratch = node_in(Cluster::default()).await;
    scratch.fake.probes.replace(Probes { peers, service: Some(Answered) });
    scratch
}

fn member(scratch: &Scratch, config: &str) -> Facts {
    let mut facts = scratch.facts(Kubeadm, config);
    facts.lifecycle = Lifecycle::Member(Default::default());
    facts
}

fn answering(replies: Replies) -> Peer {
    Peer { from_host: replies, ..Peer::new([10, 244, 0, 10].into(), replies, 1450, replies.ping) }
}

/// A silent pod on a node that is up, behind a tunnel that is as `change` leaves it.
fn behind(change: fn(&mut Tunnel)) -> Peer {
    let (own, remote) = (Some([192, 0, 2, 5].into()), [192, 0, 2, 20].into());
    let mut tunnel = Tunnel {
        link: "flannel.1".to_owned(),
        port: 8472,
        local: own,
        remote,
        source: own,
        remotes: vec![remote],
        is_node_up: true,
        carries: false,
        packets_arrive: false,
    };
    change(&mut tunnel);
    Peer { tunnel: Some(tunnel), ..answering(Replies::default()) }
}

fn only_pinged() -> Peer {
    Peer { replies: ONLY_PING, from_host: ONLY_PING, ..behind(|it| it.carries = true) }
}

fn with_ufw(scratch: &Scratch) {
    scratch.write("/etc/ufw/ufw.conf", "ENABLED=yes\n");
    scratch.write("/etc/default/ufw", "DEFAULT_INPUT_POLICY=\"DROP\"\n");
    scratch.program("ufw", "echo \"$*\" >>ufw-calls");
}

#[tokio::test]
async fn each_cause_has_its_code_and_evidence() {
    let narrow = Peer { full_size: Silent, largest: Some(1350), ..answering(ALL_PASS) };
    let unforwarded = Peer { from_host: ALL_PASS, is_dropped_here: true, ..behind(|it| it.carries = true) };
    for (peer, code, text) in [
        (behind(|_| {}), Code::PodNetworkBlocked, "lost between the nodes"),
        (behind(|it| it.packets_arrive = true), Code::PodNetworkBlocked, "drops the tunnel's packets"),
        (unforwarded, Code::PodNetworkBlocked, "does not forward"),
        (
            behind(|it| it.local = Some([10, 0, 2, 15].into())),
            Code::OverlayInterfaceWrong,
            "192.0.2.5 on eth0",
        ),
        (narrow, Code::PodMtuMismatch, "1450 bytes"),
        (only_pinged(), Code::VxlanChecksumOffload, "only ping passes flannel.1"),
    ] {
        let scratch = node_seeing(vec![peer]).await;
        let found = verdict(&member(&scratch, "")).await;
        let fault = found.finding.unwrap().fault;
        assert_eq!((found.status.result, fault.code), (Broken, code), "{text}");
        assert!(fault.summary.contains(text) && fault.evidence[0].contains("UDP "), "{fault:#?}");
    }
}

#[tokio::test]
async fn what_another_cause_could_explain_is_no_alarm() {
    let dead_node = || behind(|it| it.is_node_up = false);
    for (case, peers, result) in [
        ("one dead peer", vec![behind(|_| {}), answering(ALL_PASS)], Passed),
        ("a policy that opens only port 53", vec![answering(Replies { ping: Silent, ..ALL_PASS })], Passed),
        ("a policy that admits only pods", vec![behind(|it| it.carries = true)], Unknown),
        (
            "a pod that is down",
            vec![answering(Replies { udp: Refused, tcp: Refused, ping: Answered })],
            Unknown,
        ),
        ("a node that is down", vec![dead_node()], Unknown),
        ("one tunnel that works", vec![behind(|_| {}), behind(|it| it.carries = true)], Unknown),
        ("no tunnel", vec![answering(Replies::default())], Unknown),
        ("large pings filtered", vec![Peer { full_size: Silent, ..answering(ALL_PASS) }], Unknown),
    ] {
        let scratch = node_seeing(peers).await;
        let found = verdict(&member(&scratch, "")).await;
        assert_eq!((found.status.result, found.finding.is_none()), (result, true), "{case}");
    }
}

#[tokio::test]
async fn nothing_is_sent_without_an_ipv4_dns_pod_elsewhere() {
    for pod in [
        json!({"ip": "10.244.1.2", "nodeName": "worker-1"}),
        json!({"ip": "2001:db8::2", "nodeName": "peer"}),
    ] {
        let scratch = node_in(Cluster { dns_pods: json!([pod]), ..Cluster::default() }).await;
        let found = verdict(&member(&scratch, "")).await;
        assert_eq!((found.status.result, found.is_pending, scratch.fake.plan.take()), (Unknown, false, None));
    }
}

#[tokio::test]
async fn a_failure_in_the_grace_period_is_only_pending() {
    let ready_since = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    let scratch = node_in(Cluster { ready_since, ..Cluster::default() }).await;
    scratch.fake.probes.borrow_mut().peers.push(behind(|_| {}));
    let found = verdict(&member(&scratch, "")).await;
    assert_eq!((found.status.result, found.is_pending), (Unknown, true));
}

#[tokio::test]
async fn the_test_takes_no_pods_address_and_no_path_that_it_does_not_know() {
    let scratch = node_seeing(vec![answering(ALL_PASS)]).await;
    for (file, text) in [("last_reserved_ip.0", "10.244.1.9"), ("10.244.1.9", ""), ("10.244.1.8", "")] {
        scratch.write(&format!("/var/lib/cni/networks/cbr0/{file}"), text);
    }
    verdict(&member(&scratch, "")).await;
    let pod = scratch.fake.plan.take().unwrap().pod.unwrap();
    assert_eq!((pod.address.to_string().as_str(), pod.bridge, pod.mtu), ("10.244.1.7/24", Some(7), 1450));

    scratch.write("/etc/cni/net.d/05-calico.conflist", r#"{"plugins": [{"type": "calico"}]}"#);
    let reason = verdict(&member(&scratch, "")).await.status.reason;
    assert!(reason.contains("from the host") && scratch.fake.plan.take().unwrap().pod.is_none(), "{reason}");
}

#[tokio::test]
async fn the_firewall_is_opened_only_on_request_and_closed_again() {
    let scratch =
        node_seeing(vec![Peer { is_dropped_here: true, ..behind(|it| it.packets_arrive = true) }]).await;
    with_ufw(&scratch);
    let fault = check("pod firewall", &member(&scratch, "")).await.warnings.remove(0);
    let rules = [UFW_TUNNEL, "route allow from 10.244.0.0/16"];
    assert_eq!(
        (fault.code, fault.commands),
        (Code::FirewallBlocks, rules.map(|it| format!("ufw {it}")).into())
    );
    assert!(!scratch.host.files.exists("/ufw-calls"));

    check("pod firewall", &member(&scratch, "repairs: {firewall-blocks: true}")).await;
    assert_eq!(Vec::from_iter(scratch.read("/ufw-calls").lines()), rules);
    scratch.write("/ufw-calls", "");
    check("pod firewall", &member(&scratch, "")).await;
    assert_eq!(
        scratch.read("/ufw-calls"),
        format!("route delete allow from 10.244.0.0/16\ndelete {UFW_TUNNEL}\n")
    );
}

#[tokio::test]
async fn a_public_subnet_is_not_taken_for_the_cluster() {
    let peer =
        behind(|it| (it.packets_arrive, it.remote, it.remotes) = (true, [100, 64, 0, 20].into(), Vec::new()));
    let scratch = node_seeing(vec![peer]).await;
    scratch.fake.view.borrow_mut().links[0].addresses = vec!["100.64.0.5/16".parse().unwrap()];
    with_ufw(&scratch);
    let fault = check("pod firewall", &member(&scratch, "")).await.warnings.remove(0);
    assert_eq!(fault.commands, ["ufw allow from 100.64.0.20/32 to any port 8472 proto udp"]);
}

#[tokio::test]
async fn offload_is_switched_on_again_when_that_has_not_helped() {
    let scratch = node_seeing(vec![only_pinged()]).await;
    scratch.program("ethtool", "[ $1 = -k ] && echo 'tx-checksum-ip-generic: on' || echo $4 >>switched");
    let report = check("checksum offload", &member(&scratch, "")).await;
    assert!(report.repairs.is_empty() && report.warnings.is_empty(), "{report:#?}");
    assert_eq!((scratch.read("/switched").as_str(), scratch.tree("/etc/systemd").len()), ("off\non\n", 0));
}

#[tokio::test]
async fn ufw_closes_the_kubelets_port_unless_a_rule_has_it() {
    for (rule, is_closed) in [
        ("allow tcp 22 0.0.0.0/0 any 0.0.0.0/0 in", true),
        ("allow tcp 10250 0.0.0.0/0 any 198.51.100.0/24 in", true),
        ("allow tcp 10250 0.0.0.0/0 any 0.0.0.0/0 out", true),
        ("allow tcp 10250 0.0.0.0/0 any 0.0.0.0/0 in", false),
        ("allow tcp 80,10248:10260 0.0.0.0/0 any 192.0.2.1 in", false),
        ("allow any any 0.0.0.0/0 any 192.0.2.0/24 in_eth0", false),
    ] {
        let scratch = node_in(Cluster::default()).await;
        with_ufw(&scratch);
        scratch.write("/etc/ufw/user.rules", &format!("### tuple ### {rule}\n"));
        let (_, warnings) = seen("kubelet port", &member(&scratch, "")).await;
        assert_eq!(warnings, Vec::from_iter(is_closed.then_some(Code::KubeletPortBlocked)), "{rule}");
    }
}

#[tokio::test]
async fn only_this_nodes_latest_request_counts() {
    let request = |name: &str, node: &str, conditions: &[&str]| {
        let mut subject = rcgen::CertificateParams::default();
        subject.distinguished_name.push(rcgen::DnType::CommonName, format!("system:node:{node}"));
        let pem = subject.serialize_request(&rcgen::KeyPair::generate().unwrap()).unwrap().pem().unwrap();
        let conditions = Vec::from_iter(conditions.iter().map(|it| json!({"type": it})));
        json!({"metadata": {"name": name, "creationTimestamp": name}, "spec": {"request": BASE64_STANDARD.encode(pem)},
            "status": {"conditions": conditions}})
    };
    let found = async |requests: Value| {
        let scratch = node_in(Cluster { requests, ..Cluster::default() }).await;
        let facts = member(&scratch, "node: {kubelet: {serverTLSBootstrap: true}}");
        check("serving certificate", &facts).await.warnings.pop().map(|it| (it.code, it.commands.concat()))
    };
    let pending = json!([request("a", "worker-1", &[]), request("b", "worker-10", &["Approved"])]);
    assert_eq!(found(pending).await, Some((Code::CsrUnapproved, "kubectl certificate approve a".to_owned())));
    assert_eq!(
        found(json!([request("a", "worker-1", &["Denied"])])).await,
        Some((Code::CsrUnapproved, String::new()))
    );
    assert_eq!(
        found(json!([request("a", "worker-1", &[]), request("b", "worker-1", &["Approved"])])).await,
        None
    );
}
