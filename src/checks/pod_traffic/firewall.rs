//! Which firewall this machine has, and the rules that let the cluster's traffic through it.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::{IpNet, Ipv4Net};

use super::nftables::{Chain, Packet, Ruleset};
use crate::checks::prelude::*;
use crate::facts::pod_network::{PodTest, flannel_setting};
use crate::host::pod_probe::{Peer, Tunnel};

pub struct Traffic {
    /// One of its packets.
    pub packet: Packet,
    /// The cluster's addresses that it may come from.
    pub sources: Vec<IpNet>,
}

impl Traffic {
    /// From these nodes to a port of this machine. In a private network that they share, also from nodes to come.
    pub async fn inbound(
        facts: &Facts,
        protocol: &'static str,
        port: u16,
        nodes: &[Ipv4Addr],
    ) -> Option<Traffic> {
        let (view, source) = (facts.network().await.ok()?, *nodes.first()?);
        let subnet_of = |node: Ipv4Addr| {
            view.links.iter().find_map(|link| {
                Some((link, link.addresses.iter().find(|it| it.contains(&IpAddr::from(node)))?.trunc()))
            })
        };
        let widened = |node: &Ipv4Addr| {
            subnet_of(*node)
                .filter(|_| node.is_private() || node.is_documentation())
                .map_or(IpAddr::from(*node).into(), |(_, it)| it)
        };
        let mut sources = Vec::from_iter(nodes.iter().map(widened));
        sources.sort();
        sources.dedup();
        let routed = || {
            view.links.iter().find(|link| view.default_routes.iter().any(|it| it.link == Some(link.index)))
        };
        let link = subnet_of(source).map(|(link, _)| link).or_else(routed)?.name.clone();
        Some(Traffic { packet: Packet { hook: "input", protocol, port, source, link }, sources })
    }

    pub async fn tunnel(facts: &Facts, tunnel: &Tunnel) -> Option<Traffic> {
        Traffic::inbound(facts, "udp", tunnel.port, &[&[tunnel.remote], &tunnel.remotes[..]].concat()).await
    }

    /// From the pods of the whole cluster, or of this node where no wider range is known.
    pub async fn forwarded(facts: &Facts, test: &PodTest, peer: &Peer) -> Option<Traffic> {
        let own = test.plan.pod.as_ref()?.address;
        let range =
            match flannel_setting::<Ipv4Net>(&facts.files, "NETWORK") {
                Some(range) => Some(range.into()),
                None => facts.server().await.ok().and_then(|it| {
                    it.ranges.iter().copied().find(|it| it.contains(&IpAddr::from(peer.address)))
                }),
            };
        let packet = Packet {
            hook: "forward",
            protocol: "udp",
            port: 53,
            source: own.addr(),
            link: test.bridge.clone(),
        };
        Some(Traffic { packet, sources: vec![range.unwrap_or(own.trunc().into())] })
    }
}

impl std::fmt::Display for Traffic {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let sources = Vec::from_iter(self.sources.iter().map(IpNet::to_string)).join(", ");
        match self.packet.is_forwarded() {
            true => write!(f, "forwarding from {sources}"),
            false => write!(f, "{} {} from {sources}", self.packet.protocol.to_uppercase(), self.packet.port),
        }
    }
}

#[derive(PartialEq)]
pub enum Firewall {
    Ufw,
    Firewalld,
    Nftables(Chain),
}

pub fn has_ufw(files: &FileView) -> bool {
    files
        .peek("/etc/ufw/ufw.conf")
        .is_some_and(|it| it.lines().any(|line| line.replace('"', "").eq_ignore_ascii_case("ENABLED=yes")))
}

pub fn line(words: &[String]) -> String {
    shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default()
}

/// False only if the rules can be read, and lack the word.
pub async fn may_name(facts: &Facts, link: &str) -> bool {
    let ruleset = Ruleset::of_hook(&facts.files, "forward").await;
    ruleset.is_none_or(|it| it.mentions(link.trim_end_matches(|c: char| c.is_ascii_digit())))
}

impl Firewall {
    pub fn owning(chain: Chain) -> Firewall {
        if chain.table == "firewalld" { Firewall::Firewalld } else { Firewall::Nftables(chain) }
    }

    /// The one that is likeliest to drop a packet that is known to be dropped here.
    async fn dropping(facts: &Facts, packet: &Packet) -> Option<Firewall> {
        let ruleset = Ruleset::of_hook(&facts.files, packet.hook).await.unwrap_or_default();
        match ruleset.refusing(packet) {
            Some(chain) if !(chain.is_of_iptables() && has_ufw(&facts.files)) => {
                Some(Firewall::owning(chain))
            }
            _ if has_ufw(&facts.files) => Some(Firewall::Ufw),
            _ if facts.unit("firewalld.service").await.is_ok_and(|it| it.is_active()) => {
                Some(Firewall::Firewalld)
            }
            _ => ruleset.dropping_by_default(packet.hook).map(Firewall::Nftables),
        }
    }

    pub fn name(&self) -> String {
        match self {
            Firewall::Ufw => "ufw".to_owned(),
            Firewall::Firewalld => "firewalld".to_owned(),
            Firewall::Nftables(chain) => format!("the chain {chain}"),
        }
    }

    /// Each as a command, and the one that removes it.
    async fn rules(&self, facts: &Facts, Traffic { packet, sources }: &Traffic) -> Vec<[String; 2]> {
        let zone = match self {
            Firewall::Firewalld if !packet.is_forwarded() => {
                let zone =
                    facts.current_output_of("firewall-cmd", &["--get-zone-of-interface", &packet.link]).await;
                zone.map(|it| format!(" --zone {}", it.trim())).unwrap_or_default()
            }
            _ => String::new(),
        };
        sources.iter().flat_map(|source| self.rules_for(packet, source, &zone)).collect()
    }

    fn rules_for(&self, packet: &Packet, source: &IpNet, zone: &str) -> Vec<[String; 2]> {
        let (Packet { protocol, port, .. }, is_forwarded) = (packet, packet.is_forwarded());
        let unless_forwarded = |text: String| if is_forwarded { String::new() } else { text };
        match self {
            Firewall::Ufw => {
                let route = if is_forwarded { " route" } else { "" };
                let to = unless_forwarded(format!(" to any port {port} proto {protocol}"));
                vec![["allow", "delete allow"].map(|verb| format!("ufw{route} {verb} from {source}{to}"))]
            }
            // A reload would also flush the rules of kube-proxy and the CNI, so each rule is added twice.
            Firewall::Firewalld => {
                let to = format!("port port={port} protocol={protocol}");
                let rule = |verb| match is_forwarded {
                    true => format!(" --zone trusted --{verb}-source {source}"),
                    false => format!(
                        "{zone} --{verb}-rich-rule 'rule family=ipv4 source address={source} {to} accept'"
                    ),
                };
                ["", " --permanent"]
                    .map(|when| ["add", "remove"].map(|verb| format!("firewall-cmd{when}{}", rule(verb))))
                    .into()
            }
            Firewall::Nftables(chain) if chain.is_of_iptables() => {
                let to = unless_forwarded(format!(" -p {protocol} --dport {port}"));
                vec![[format!("iptables -I {} -s {source}{to} -j ACCEPT", chain.name), String::new()]]
            }
            Firewall::Nftables(chain) => {
                let to = unless_forwarded(format!(" {protocol} dport {port}"));
                vec![[format!("nft insert rule {chain} ip saddr {source}{to} accept"), String::new()]]
            }
        }
    }

    /// Gives the fault this firewall's commands, and the finding the same as its repair.
    pub async fn opening(&self, facts: &Facts, fault: Fault, closed: &[Traffic]) -> Finding {
        let mut rules = Vec::new();
        for traffic in closed {
            rules.extend(self.rules(facts, traffic).await);
        }
        let what = Vec::from_iter(closed.iter().map(Traffic::to_string)).join(", and ");
        let is_lasting = !matches!(self, Firewall::Nftables(_));
        let remedy = match is_lasting {
            true => format!("Allow {what}, or have joinagent do it with `repairs: {{{}: true}}`", fault.code),
            false => format!("Allow {what}, and add the same to the file that loads these rules"),
        };
        let words = |line: &str| shlex::split(line).unwrap_or_default();
        let changes =
            rules.iter().map(|[add, remove]| Change::Set { run: words(add), undo: words(remove) }).collect();
        let fault = fault.remedy(remedy).commands(rules.iter().map(|[add, _]| add));
        Finding::fault(fault)
            .repaired_by(format!("allowed {what} in {}", self.name()), changes)
            .curable_if(is_lasting)
    }
}

/// `fault` shows that this machine drops all of `closed`. It becomes `firewall-blocks` if a firewall is found for the first.
pub async fn finding(facts: &Facts, fault: Fault, closed: impl IntoIterator<Item = Traffic>) -> Finding {
    let (mut found, mut its_own) = (None, Vec::new());
    for traffic in closed {
        let Some(firewall) = Firewall::dropping(facts, &traffic.packet).await else { break };
        if found.as_ref().is_none_or(|first| *first == firewall) {
            found = Some(firewall);
            its_own.push(traffic);
        }
    }
    let Some((firewall, first)) = found.zip(its_own.first()) else { return Finding::fault(fault) };
    let what = if first.packet.is_forwarded() {
        "the packets that pods send to other nodes"
    } else {
        "the pod network's tunnel"
    };
    let named =
        fault!(Code::FirewallBlocks, "{} drops {what}", firewall.name()).evidence_lines(fault.evidence);
    firewall.opening(facts, named, &its_own).await
}
