//! Every name that the node needs resolves.

use std::net::IpAddr;

use futures_util::future::join_all;

use super::resolver_fallback::{self, site_servers};
use crate::checks::prelude::*;
use crate::checks::runtime::proxy::exempts;
use crate::config::{Server, WebUrl};
use crate::host::dns::{Answer, Unresolved};

/// `is_joining` adds those that only a join needs.
fn needed_names(facts: &Facts, is_joining: bool) -> Vec<String> {
    let settings = &facts.settings;
    let proxy = &settings.network.proxy;
    let mut outside: Vec<String> = Vec::new();
    for (name, registry) in &settings.registries {
        // A registry behind mirrors need not be reachable itself.
        let own = name.0.parse::<Server>().ok().filter(|_| registry.mirrors.is_empty() && name.0 != "*");
        outside.extend(registry.mirrors.iter().map(WebUrl::host).chain(own.map(|it| it.host)));
    }
    if settings.install.version.is_some() && is_joining && facts.program(facts.features.kubelet).is_none() {
        outside.push(settings.install.url.as_ref().map_or_else(|| "github.com".to_owned(), WebUrl::host));
    }
    if settings.control.name_lookup.0 && settings.node.name.is_none() && is_joining {
        outside.extend(settings.control.url.iter().map(WebUrl::host));
    }
    // The proxy resolves what goes through it.
    outside.retain(|name| !proxy.is_set() || proxy.no_proxy.iter().any(|entry| exempts(&entry.0, name)));

    let mut names: Vec<String> = settings.cluster.server.iter().map(|server| server.host.clone()).collect();
    names.extend(settings.network.must_resolve.iter().map(ToString::to_string));
    names.extend(proxy.http.iter().chain(&proxy.https).map(WebUrl::host).chain(outside));
    names.retain(|name| name.parse::<IpAddr>().is_err() && name != "localhost");
    names.sort();
    names.dedup();
    names
}

async fn answers(facts: &Facts, servers: &[IpAddr], name: &str) -> Vec<(IpAddr, Answer)> {
    join_all(servers.iter().map(async |&server| (server, facts.dns.ask(server, name).await))).await
}

/// The servers that resolve it, and the first one's addresses.
fn resolving(answers: &[(IpAddr, Answer)]) -> (Vec<IpAddr>, Vec<IpAddr>) {
    let (mut servers, mut addresses) = (Vec::new(), None);
    for (server, answer) in answers {
        if let Answer::Addresses(found) = answer {
            servers.push(*server);
            addresses.get_or_insert_with(|| found.clone());
        }
    }
    (servers, addresses.unwrap_or_default())
}

async fn judge(facts: &Facts, failure: Unresolved) -> Result<Finding, Trouble> {
    let (name, configured) = (&failure.name, &facts.settings.network.fallback_dns);
    // A local stub hides which of its servers said what.
    let (mut site, mut unasked) = (failure.answers, site_servers(facts));
    site.retain(|(server, _)| unasked.contains(server));
    unasked.retain(|server| !site.iter().any(|(asked, _)| asked == server));
    let (others, fallbacks) = tokio::join!(answers(facts, &unasked, name), answers(facts, configured, name));
    site.extend(others);
    let mut evidence: Vec<String> =
        site.iter().map(|(server, answer)| format!("{server} {answer}")).collect();
    if site.is_empty() {
        evidence.push("the machine knows no name server other than its own".to_owned());
    }
    evidence.extend(fallbacks.iter().map(|(server, answer)| format!("the fallback {server} {answer}")));
    evidence.extend(
        name.ends_with(".local")
            .then(|| "a .local name is meant for mDNS, which Kubernetes does not use".to_owned()),
    );
    let mut fault = fault!(Code::DnsUnresolved, "{name} does not resolve").evidence_lines(evidence);
    if configured.is_empty() {
        fault = fault
            .remedy("Correct the name, or name a server that knows it")
            .see("echo 'network: {fallback_dns: [ADDRESS]}' > /etc/joinagent/config.d/zz-dns.yaml");
    } else {
        fault = fault.remedy("Correct the name, or have one of these servers know it.");
    }
    let (servers, addresses) = resolving(&fallbacks);
    // A site's server that knows the name is only slow to be reached.
    if servers.is_empty()
        || (!resolving(&site).0.is_empty() && site.iter().all(|(_, it)| *it != Answer::Denied))
    {
        return Ok(Finding::fault(fault));
    }
    let (summary, changes) = resolver_fallback::cure(facts, name, &site, &servers, &addresses).await?;
    if facts.settings.allows_repair(Code::DnsUnresolved) {
        fault = fault
            .remedy("Correct the machine's name servers, or put the fallback to use")
            .command("joinagent doctor --repair");
    }
    Ok(Finding::fault(fault).repaired_by(summary, changes))
}

/// How the site answers for a name, and whether a listed address has moved. `None` while nothing answers.
async fn standing(facts: &Facts, name: &str) -> Option<(bool, bool, bool)> {
    let (site, fallback) = (site_servers(facts), &facts.settings.network.fallback_dns);
    let (site, fallbacks) = tokio::join!(answers(facts, &site, name), answers(facts, fallback, name));
    let is_silent = |answers: &[(IpAddr, Answer)]| answers.iter().all(|(_, it)| *it == Answer::Silent);
    let (listed, current) = (resolver_fallback::listed(&facts.files, name), resolving(&fallbacks).1);
    let has_moved =
        !listed.is_empty() && !current.is_empty() && !listed.iter().any(|it| current.contains(it));
    (!is_silent(&site) || !is_silent(&fallbacks))
        .then(|| (is_silent(&site), resolving(&site).0.is_empty(), has_moved))
}

pub async fn inputs(facts: &Facts) -> Option<Value> {
    let (names, fallback) = (needed_names(facts, true), &facts.settings.network.fallback_dns);
    if fallback.is_empty() {
        return Some(Value::Null);
    }
    let standings: Option<Vec<_>> =
        join_all(names.iter().map(|name| standing(facts, name))).await.into_iter().collect();
    Some(json!([fallback, names, standings?]))
}

pub async fn observe(facts: &Facts) -> Observation {
    let names = needed_names(facts, !facts.lifecycle.has_started());
    let failures =
        join_all(names.iter().map(|name| facts.dns.resolve(name))).await.into_iter().filter_map(Result::err);
    join_all(failures.map(|failure| judge(facts, failure))).await.into_iter().collect()
}
