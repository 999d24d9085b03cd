//! Follows the first packet of a connection through nftables' rules. Where a rule is not understood, the packet
//! gets the benefit of the doubt.

use std::collections::BTreeSet;
use std::fmt;
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use serde_json::Value;

use crate::host::FileView;
use crate::host::programs::Program;

/// The kernel allows no deeper jumps.
const DEEPEST: usize = 16;
/// Statements that neither match nor decide.
const BYSTANDERS: [&str; 3] = ["counter", "log", "comment"];

pub struct Packet {
    pub hook: &'static str,
    pub protocol: &'static str,
    pub port: u16,
    pub source: Ipv4Addr,
    /// The one that it comes in by.
    pub link: String,
}

#[derive(Debug, PartialEq)]
pub struct Chain {
    family: String,
    pub table: String,
    pub name: String,
}

impl Chain {
    fn of(chain: &Value, name: &Value) -> Chain {
        let text = |it: &Value| it.as_str().unwrap_or_default().to_owned();
        Chain { family: text(&chain["family"]), table: text(&chain["table"]), name: text(name) }
    }

    /// Such a table must be changed only through iptables.
    pub fn is_of_iptables(&self) -> bool {
        self.family == "ip" && self.table == "filter" && matches!(self.name.as_str(), "INPUT" | "FORWARD")
    }
}

impl fmt::Display for Chain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            &shlex::try_join([&self.family, &self.table, &self.name].map(String::as_str)).unwrap_or_default(),
        )
    }
}

/// The objects that `nft --json` lists.
#[derive(Default)]
pub struct Ruleset(pub Vec<Value>);

async fn list(files: &FileView, what: &[&str]) -> Option<Ruleset> {
    let text = Program::new(files, "nft", &[&["--json", "list"], what].concat()).ok()?.stdout().await.ok()?;
    serde_json::from_value(serde_json::from_str::<Value>(&text).ok()?["nftables"].take()).ok().map(Ruleset)
}

/// Whether `right` covers `own`; `None` if that cannot be told.
fn covers(right: &Value, own: &Value) -> Option<bool> {
    let address = |it: &Value| it.as_str()?.parse::<Ipv4Addr>().ok();
    if let Some(items) = right["set"].as_array().or(right.as_array()) {
        let answers = Vec::from_iter(items.iter().map(|it| covers(it, own)));
        return if answers.contains(&Some(true)) {
            Some(true)
        } else {
            answers.into_iter().try_fold(false, |_, it| it)
        };
    }
    match right {
        Value::Number(_) => own.is_number().then(|| right == own),
        Value::String(text) if text.starts_with('@') || !own.is_string() => None,
        Value::String(text) => Some(
            text.strip_suffix('*')
                .map_or(right == own, |start| own.as_str().is_some_and(|it| it.starts_with(start))),
        ),
        _ if right["prefix"].is_object() => {
            let length = right["prefix"]["len"].as_u64()?.try_into().ok()?;
            Some(Ipv4Net::new(address(&right["prefix"]["addr"])?, length).ok()?.contains(&address(own)?))
        }
        _ => Some((right["range"][0].as_u64()?..=right["range"][1].as_u64()?).contains(&own.as_u64()?)),
    }
}

impl Packet {
    pub fn is_forwarded(&self) -> bool {
        self.hook == "forward"
    }

    /// The packet's value for the left side of a match. `Err` is the match's outcome without one.
    fn value(&self, left: &Value) -> Result<Value, Option<bool>> {
        let text = |kind: &str, key: &str| left[kind][key].as_str().unwrap_or_default();
        Ok(
            match (
                text("payload", "protocol"),
                text("payload", "field"),
                text("meta", "key"),
                text("ct", "key"),
            ) {
                (header, "dport", ..) if header == self.protocol || header == "th" => self.port.into(),
                ("ip", "saddr", ..) => self.source.to_string().into(),
                ("ip", "protocol", ..) | (_, _, "l4proto", _) => self.protocol.into(),
                (header @ ("tcp" | "udp" | "icmp" | "icmpv6" | "ip6"), ..) if header != self.protocol => {
                    return Err(Some(false));
                }
                (_, _, "iifname" | "iif", _) => self.link.as_str().into(),
                (_, _, "nfproto", _) => "ipv4".into(),
                (.., "state") => "new".into(),
                (.., "status") => "none".into(),
                _ => return Err(None),
            },
        )
    }

    fn matches(&self, test: &Value) -> Option<bool> {
        let is_covered = match self.value(&test["left"]) {
            Ok(own) => covers(&test["right"], &own)?,
            Err(outcome) => return outcome,
        };
        match test["op"].as_str()? {
            "==" | "in" => Some(is_covered),
            "!=" => Some(!is_covered),
            _ => None,
        }
    }

    /// Whether a rule applies, and its verdict.
    fn meets<'a>(&self, rule: &'a Value) -> (Option<bool>, Option<(&'a str, &'a Value)>) {
        let statement =
            |it: &'a Value| it.as_object()?.iter().next().map(|(kind, body)| (kind.as_str(), body));
        let (mut applies, mut verdict) = (Some(true), None);
        for (kind, body) in rule["expr"].as_array().into_iter().flatten().filter_map(statement) {
            match kind {
                "match" => match self.matches(body) {
                    Some(true) => {}
                    Some(false) => return (Some(false), None),
                    None => applies = None,
                },
                "accept" | "drop" | "reject" | "return" | "jump" | "goto" => verdict = Some((kind, body)),
                "vmap" => {
                    let own = self.value(&body["key"]).ok();
                    let hits = own.zip(body["data"]["set"].as_array()).and_then(|(own, pairs)| {
                        pairs
                            .iter()
                            .map(|it| Some(covers(&it[0], &own)?.then_some(&it[1])))
                            .collect::<Option<Vec<_>>>()
                    });
                    match hits {
                        Some(hits) => verdict = hits.into_iter().flatten().next().and_then(statement),
                        None => return (None, Some(("accept", body))),
                    }
                }
                _ if BYSTANDERS.contains(&kind) => {}
                _ => applies = None,
            }
        }
        (applies, verdict)
    }
}

impl Ruleset {
    /// The tables that filter at a hook. The whole ruleset of a large cluster would take long to list.
    pub async fn of_hook(files: &FileView, hook: &str) -> Option<Ruleset> {
        let (chains, mut objects) = (list(files, &["chains"]).await?, Vec::new());
        for (family, table) in BTreeSet::from_iter(
            chains.base_chains(hook).filter_map(|it| it["family"].as_str().zip(it["table"].as_str())),
        ) {
            objects.extend(list(files, &["table", family, table]).await?.0);
        }
        Some(Ruleset(objects))
    }

    pub fn mentions(&self, text: &str) -> bool {
        self.0.iter().any(|it| it.to_string().contains(text))
    }

    fn base_chains(&self, hook: &str) -> impl Iterator<Item = &Value> {
        let filters = move |it: &&Value| {
            it["hook"] == hook && it["type"] == "filter" && (it["family"] == "ip" || it["family"] == "inet")
        };
        self.0.iter().map(|it| &it["chain"]).filter(filters).filter(|it| it["table"] != "kube-proxy")
    }

    pub fn dropping_by_default(&self, hook: &str) -> Option<Chain> {
        self.base_chains(hook).find(|it| it["policy"] == "drop").map(|it| Chain::of(it, &it["name"]))
    }

    /// A base chain that is certain to drop or reject the packet.
    pub fn refusing(&self, packet: &Packet) -> Option<Chain> {
        let refuses = |base: &&Value| {
            !self.admits(&Chain::of(base, &base["name"]), packet, 0).unwrap_or(base["policy"] != "drop")
        };
        self.base_chains(packet.hook).find(refuses).map(|it| Chain::of(it, &it["name"]))
    }

    /// `None` if the packet comes out of the chain undecided.
    fn admits(&self, chain: &Chain, packet: &Packet, depth: usize) -> Option<bool> {
        for rule in self.0.iter().map(|it| &it["rule"]).filter(|it| Chain::of(it, &it["chain"]) == *chain) {
            let (applies, Some((verdict, body))) = packet.meets(rule) else { continue };
            let outcome = match verdict {
                "jump" | "goto" if depth < DEEPEST => {
                    self.admits(&Chain::of(rule, &body["target"]), packet, depth + 1)
                }
                "drop" | "reject" => Some(false),
                "return" => None,
                _ => Some(true),
            };
            let leaves = matches!(verdict, "return" | "goto");
            match (applies.is_some(), outcome) {
                (true, Some(_)) | (false, Some(true)) => return outcome,
                (true, None) if leaves => return None,
                (false, None) if leaves => return Some(true),
                _ => {}
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Each rule is its chain and its statements. The chain `input` has the policy drop.
    fn refuses(rules: &[(&str, Value)]) -> bool {
        let base = json!({"chain": {"family": "inet", "table": "t", "name": "input", "type": "filter", "hook": "input", "policy": "drop"}});
        let rule = |(chain, statements): &(&str, Value)| json!({"rule": {"family": "inet", "table": "t", "chain": chain, "expr": statements}});
        let packet = Packet {
            hook: "input",
            protocol: "tcp",
            port: 10250,
            source: [192, 0, 2, 1].into(),
            link: "eth0".to_owned(),
        };
        Ruleset([base].into_iter().chain(rules.iter().map(rule)).collect()).refusing(&packet).is_some()
    }

    #[test]
    fn a_packet_is_refused_only_if_no_rule_could_admit_it() {
        let field = |protocol, field| json!({"payload": {"protocol": protocol, "field": field}});
        for (left, right, is_refused) in [
            (field("tcp", "dport"), json!(22), true),
            (field("udp", "dport"), json!(10250), true),
            (field("tcp", "dport"), json!({"set": [22, {"range": [10248, 10260]}]}), false),
            (field("ip", "saddr"), json!({"prefix": {"addr": "192.0.2.0", "len": 24}}), false),
            (field("ip", "saddr"), json!({"prefix": {"addr": "198.51.100.0", "len": 24}}), true),
            (field("ip", "saddr"), json!("@nodes"), false),
            (json!({"ct": {"key": "state"}}), json!(["established", "related"]), true),
            (json!({"meta": {"key": "iifname"}}), json!("lo"), true),
            (json!({"meta": {"key": "iifname"}}), json!("eth*"), false),
            (json!({"meta": {"key": "mark"}}), json!(1), false),
        ] {
            let rule = json!([{"match": {"op": "==", "left": left, "right": right}}, {"counter": {}}, {"accept": null}]);
            assert_eq!(refuses(&[("input", rule.clone())]), is_refused, "{rule}");
        }
    }

    #[test]
    fn a_jump_comes_back_and_a_goto_does_not() {
        let accept = || ("input", json!([{"accept": null}]));
        let to_zone = |verb: &str| ("input", json!([{verb: {"target": "zone"}}]));
        assert!(!refuses(&[to_zone("jump"), accept()]));
        assert!(refuses(&[to_zone("goto"), accept()]));
        assert!(refuses(&[to_zone("jump"), ("zone", json!([{"reject": null}])), accept()]));
    }
}
