//! Pods get a resolver file that exists, and that names servers which a pod can reach.

use std::net::IpAddr;

use crate::checks::prelude::*;
use crate::host::dns::{RESOLV_CONF, RESOLVED_UPSTREAM, directive, server_lines};

/// k3s and RKE2 choose among the first two by themselves.
const CANDIDATES: [&str; 3] = [RESOLV_CONF, RESOLVED_UPSTREAM, "/run/NetworkManager/no-stub-resolv.conf"];

fn is_usable(facts: &Facts, path: &str) -> bool {
    let servers = facts.dns.servers(path);
    !servers.is_empty() && !servers.iter().any(IpAddr::is_loopback)
}

/// k3s and RKE2 pass over a whole file for one such line.
fn is_refused_by_rancher(line: &str) -> bool {
    directive(line, "nameserver").next().is_some_and(|server| match server.parse::<IpAddr>() {
        Ok(it) if it.is_loopback() || it.is_multicast() || it.is_unspecified() => true,
        Ok(IpAddr::V4(it)) => it.is_link_local() || it.is_broadcast(),
        Ok(IpAddr::V6(it)) => it.is_unicast_link_local(),
        Err(_) => true,
    })
}

fn would_be_picked(facts: &Facts, path: &str) -> bool {
    is_usable(facts, path)
        && !(facts.features.picks_resolver
            && facts.files.peek(path).unwrap_or_default().lines().any(is_refused_by_rancher))
}

fn replacement(facts: &Facts) -> Option<&'static str> {
    CANDIDATES.into_iter().find(|path| would_be_picked(facts, path))
}

/// With no file that will do: a copy of one without its odd servers, else the fallback servers.
fn own_text(facts: &Facts) -> String {
    let copy = |path: &&str| {
        let text = facts.files.peek(path).filter(|_| facts.features.picks_resolver)?;
        let kept: String =
            text.lines().filter(|line| !is_refused_by_rancher(line)).flat_map(|line| [line, "\n"]).collect();
        directive(&kept, "nameserver").next().is_some().then(|| kept.clone())
    };
    CANDIDATES.iter().find_map(copy).unwrap_or_else(|| server_lines(&facts.settings.network.fallback_dns))
}

pub async fn inputs(facts: &Facts) -> Option<Value> {
    let inherited = facts.distro.kubelet_defaults(facts).await.filter(|_| !facts.features.picks_resolver);
    let own = [
        facts.settings.node.kubelet.get("resolvConf"),
        facts.settings.cluster.extra_config.get("resolv-conf"),
    ];
    let is_known = inherited.is_some() || facts.features.picks_resolver;
    is_known.then(|| {
        json!([
            inherited.unwrap_or_default()["resolvConf"],
            own,
            facts.settings.network.fallback_dns,
            replacement(facts)
        ])
    })
}

pub async fn observe(facts: &Facts) -> Observation {
    let setting = facts.kubelet_setting("resolvConf").await.ok_or(Trouble::Undecided(UNKNOWN_KUBELET))?;
    let picks_resolver = facts.features.picks_resolver;
    let fault = match setting.as_str() {
        None if CANDIDATES[..2].iter().any(|path| would_be_picked(facts, path))
            && (picks_resolver || is_usable(facts, RESOLV_CONF)) =>
        {
            return Ok(Vec::new());
        }
        None if picks_resolver => fault!(
            Code::DnsLoop,
            "no resolver file suits pods, so {} would give them 8.8.8.8",
            facts.distribution
        ),
        Some(path) if path.is_empty() || is_usable(facts, path) => return Ok(Vec::new()),
        Some(path) if !facts.files.exists(path) => {
            fault!(Code::ResolvConfMissing, "the kubelet gives pods {path}, which does not exist here")
        }
        path => fault!(
            Code::DnsLoop,
            "the kubelet gives pods {}, which names no server that they can reach",
            path.unwrap_or(RESOLV_CONF)
        ),
    };
    // A choice that was made for this node is reported, not overruled.
    let is_inherited =
        !facts.settings.node.kubelet.contains_key("resolvConf") && (!picks_resolver || setting.is_null());
    let (text, own) = (own_text(facts), format!("{}/joinagent-resolv.conf", facts.features.config_dir));
    let file = replacement(facts).is_none().then(|| FileChange::new(&own, text.as_str(), PUBLIC).into());
    let path = replacement(facts).unwrap_or(&own);
    let settings = if picks_resolver {
        json!({"agent": {"resolv-conf": path}})
    } else {
        json!({"kubelet": {"resolvConf": path}})
    };
    let is_curable = is_inherited && (file.is_none() || !text.is_empty());
    let summary = format!("gave pods the resolver file {path}");
    Finding::warning(fault)
        .overridden_by(facts, summary, "pod-resolver", settings)
        .after(file)
        .curable_if(is_curable)
        .into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::testing::*;

    fn inheriting(scratch: &Scratch, path: &str) -> Facts {
        let told = ServerFacts { kubelet: Some(json!({"resolvConf": path})), ..Default::default() };
        scratch.facts(Kubeadm, "").knowing(told)
    }

    #[tokio::test]
    async fn an_inherited_path_gives_way_to_one_that_works() {
        for (path, code) in [(RESOLV_CONF, Code::DnsLoop), ("/elsewhere", Code::ResolvConfMissing)] {
            let scratch = Scratch::new();
            scratch.write(RESOLV_CONF, "nameserver 127.0.0.53\n");
            scratch.write(CANDIDATES[1], "nameserver 192.0.2.53\n");
            let mut facts = inheriting(&scratch, path);
            assert_repairs("pod resolver", code, &scratch, &mut facts).await;
            assert_eq!(facts.own_kubelet_config()["resolvConf"], CANDIDATES[1]);
        }
    }

    #[tokio::test]
    async fn k3s_gets_the_fallback_rather_than_a_public_resolver() {
        let scratch = Scratch::new();
        let mut facts = scratch.facts(K3s, "network: {fallback_dns: 192.0.2.53}");
        assert_repairs("pod resolver", Code::DnsLoop, &scratch, &mut facts).await;
        assert_eq!(
            scratch.read(facts.agent_setting("resolv-conf").as_str().unwrap()),
            "nameserver 192.0.2.53\n"
        );
    }

    #[tokio::test]
    async fn a_file_that_k3s_would_reject_for_one_server_is_copied_without_it() {
        for odd in ["fe80::1%eth0", "224.0.0.251", "dns.example.com"] {
            let scratch = Scratch::new();
            scratch.write(RESOLV_CONF, &format!("search lan\nnameserver 192.0.2.53\nnameserver {odd}\n"));
            let mut facts = scratch.facts(K3s, "");
            assert_repairs("pod resolver", Code::DnsLoop, &scratch, &mut facts).await;
            assert_eq!(
                scratch.read(facts.agent_setting("resolv-conf").as_str().unwrap()),
                "search lan\nnameserver 192.0.2.53\n"
            );
        }
    }
}
