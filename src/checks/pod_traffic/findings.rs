//! A proven cause as a finding: what passed, what failed, and what cures it on this machine.

use super::cause::{Cause, POLICY};
use super::firewall::{self, Traffic};
use crate::checks::prelude::*;
use crate::facts::pod_network::PodTest;
use crate::host::packages;
use crate::host::pod_probe::{Peer, Replies, Reply, Tunnel};
use crate::host::programs::Program;

const OFFLOAD: &str = "tx-checksum-ip-generic";

fn told(Replies { udp, tcp, ping }: Replies) -> String {
    let word = |reply| match reply {
        Reply::Answered => "passes",
        Reply::Refused => "is refused",
        Reply::Silent => "gets no answer",
    };
    format!("UDP {}, TCP {}, ping {}", word(udp), word(tcp), word(ping))
}

/// A fault whose evidence begins with the replies.
fn seen(code: Code, summary: String, test: &PodTest, peer: &Peer) -> Fault {
    let from_host = (test.plan.pod.is_some() && !peer.replies.resolve())
        .then(|| format!("from the host: {}", told(peer.from_host)));
    Fault::new(code, summary)
        .evidence(format!("to the DNS pod {}, {}: {}", peer.address, super::origin(test), told(peer.replies)))
        .evidence_lines(from_host)
}

/// Rules that name the bridge would admit a real pod, and not a link that is routed past it.
async fn is_like_a_pod(facts: &Facts, test: &PodTest) -> bool {
    test.plan.pod.as_ref().is_some_and(|it| it.bridge.is_some())
        || !firewall::may_name(facts, &test.bridge).await
}

/// `Err` is why it proves nothing after all.
pub async fn of(facts: &Facts, test: &PodTest, cause: Cause<'_>) -> Result<Finding, &'static str> {
    let blocked = |summary: &str, peer| seen(Code::PodNetworkBlocked, summary.to_owned(), test, peer);
    let node_is_up = |tunnel: &Tunnel| {
        format!("its node answers on {}, and nothing comes back through {}", tunnel.remote, tunnel.link)
    };
    Ok(match cause {
        Cause::None(_) | Cause::Unknown(_) => return Err(POLICY),
        Cause::Service(peer) => {
            let fault = blocked("DNS pods answer, and their Service's address does not", peer)
                .evidence_lines(test.plan.service.map(|it| format!("to the Service {it}: UDP fails")));
            Finding::fault(
                fault
                    .remedy("Check that kube-proxy runs on this node, and read its log")
                    .see("kubectl -n kube-system get pods -o wide"),
            )
        }
        Cause::Mtu(peer) => {
            let largest = peer.largest.unwrap_or_default();
            let summary =
                format!("pods send packets of {} bytes, which are lost on the way to other nodes", peer.mtu);
            let remedy = format!(
                "Make the network between the nodes carry their NICs' MTU. Or lower that on every node by {}, and restart the pod network and its pods.",
                peer.mtu - largest
            );
            Finding::fault(
                seen(Code::PodMtuMismatch, summary, test, peer)
                    .evidence(format!(
                        "a ping of {} bytes gets no answer, and one of {largest} passes",
                        peer.mtu
                    ))
                    .remedy(remedy),
            )
        }
        Cause::Forwarding(peer)
            if facts.files.peek("/proc/sys/net/ipv4/ip_forward").as_deref() == Some("0") =>
        {
            let fault = blocked("this machine forwards nothing: net.ipv4.ip_forward is 0", peer);
            Finding::fault(
                fault
                    .remedy("Turn it on, and find what turned it off in /etc/sysctl.d")
                    .command("sysctl -w net.ipv4.ip_forward=1"),
            )
        }
        Cause::Forwarding(peer) => {
            if !is_like_a_pod(facts, test).await {
                return Err(
                    "this machine does not forward the test's packets, but its firewall may have rules for the bridge",
                );
            }
            let fault = blocked("this machine does not forward the packets of its pods", peer)
                .remedy("Allow the pods' range in the FORWARD chain, and check rp_filter.");
            firewall::finding(facts, fault, Traffic::forwarded(facts, test, peer).await).await
        }
        Cause::TunnelFiltered(peer, tunnel) => {
            let fault = blocked("this machine drops the tunnel's packets", peer)
                .evidence(format!(
                    "UDP {} from {} reaches the NIC, and {} receives nothing",
                    tunnel.port, tunnel.remote, tunnel.link
                ))
                .remedy(format!(
                    "Allow UDP {} from the other nodes in this machine's firewall, and check rp_filter.",
                    tunnel.port
                ));
            // One remedy is to end the fault, so it also covers a drop that this one hides.
            let mut closed = Vec::from_iter(Traffic::tunnel(facts, tunnel).await);
            if peer.is_dropped_here && is_like_a_pod(facts, test).await {
                closed.extend(Traffic::forwarded(facts, test, peer).await);
            }
            firewall::finding(facts, fault, closed).await
        }
        Cause::TunnelLost(peer, tunnel) => {
            let fault = blocked("the tunnel's packets are lost between the nodes", peer)
                .evidence(node_is_up(tunnel))
                .evidence(format!("no packet to UDP {} from there reaches the NIC", tunnel.port));
            Finding::fault(fault.remedy(format!("Allow UDP {} between the nodes, both ways: in the hypervisor's or the cloud's firewall, on the other node, and in this one's rules for outgoing traffic.", tunnel.port)))
        }
        Cause::WrongInterface(peer, tunnel) => {
            let [local, source] = [tunnel.local, tunnel.source].map(|it| it.unwrap_or(tunnel.remote));
            let view = facts.network().await.unwrap_or_default();
            let nic = view
                .address_in(std::net::IpAddr::from(source).into())
                .map_or("the NIC", |(link, _)| &link.name);
            let summary = format!(
                "{} is bound to {local}, and other nodes are reached from {source} on {nic}",
                tunnel.link
            );
            let remedy = match facts.distro.has_started_pod_network(facts) {
                Some(_) => format!(
                    "Set flannel-iface: {nic} in k3s's configuration, and restart its agent. In the template, node.ip does that."
                ),
                None => format!(
                    "Have the pod network use {nic} (for flannel, --iface={nic}), and restart its pod on this node."
                ),
            };
            Finding::fault(
                seen(Code::OverlayInterfaceWrong, summary, test, peer)
                    .evidence(node_is_up(tunnel))
                    .remedy(remedy),
            )
        }
        Cause::Checksums(peer, tunnel) => offload(facts, test, peer, &tunnel.link).await?,
    })
}

async fn offload(facts: &Facts, test: &PodTest, peer: &Peer, link: &str) -> Result<Finding, &'static str> {
    let features = async { Program::new(&facts.files, "ethtool", &["-k", link])?.stdout().await }.await;
    if facts.cache.is_offload_cleared.get()
        || features.as_ref().is_ok_and(|it| !it.contains(&format!("{OFFLOAD}: on")))
    {
        return Err(POLICY);
    }
    let switch = |state| Vec::from(["ethtool", "-K", link, OFFLOAD, state].map(str::to_owned));
    // The first file that matches is the only one in force, so it has to keep the MAC that flannel chose too.
    let (path, settings) = (
        "/etc/systemd/network/50-joinagent-vxlan.link",
        format!(
            "# Written by joinagent.\n[Match]\nOriginalName={link}\n\n[Link]\nMACAddressPolicy=none\nTransmitChecksumOffload=no\n"
        ),
    );
    let fault = seen(
        Code::VxlanChecksumOffload,
        format!("only ping passes {link}, as when checksum offload corrupts its packets"),
        test,
        peer,
    )
    .remedy("Turn it off, and keep it so with TransmitChecksumOffload=no in a .link file")
    .commands(packages::install_command(&facts.files, "ethtool").filter(|_| features.is_err()))
    .command(firewall::line(&switch("off")));
    let changes = vec![
        FileChange::new(path, settings, PUBLIC).into(),
        Change::Set { run: switch("off"), undo: switch("on") },
    ];
    Ok(Finding::fault(fault)
        .repaired_by(format!("turned checksum offload off on {link}, also for later boots"), changes)
        .curable_if(features.is_ok()))
}
