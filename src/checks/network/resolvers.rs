//! Every name that the node needs resolves.

use std::net::IpAddr;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::join_all;

use super::resolver_fallback::{self, Fallback, Resolver};
use crate::checks::runtime::proxy::exempts;
use crate::checks::{Check, Finding, Mode, Observation};
use crate::cluster::{Job, Phase};
use crate::config::{Server, WebUrl};
use crate::faults::{Code, Fault};
use crate::host::dns::{Answer, Unresolved};

pub struct Resolvers;

fn needed_names(job: &Job) -> Vec<String> {
    let settings = &job.settings;
    let proxy = &settings.network.proxy;
    let mut outside: Vec<String> = Vec::new();
    for (name, registry) in &settings.registries {
        // A registry behind mirrors need not be reachable itself.
        let own = name.0.parse::<Server>().ok().filter(|_| registry.mirrors.is_empty() && name.0 != "*");
        outside.extend(registry.mirrors.iter().map(WebUrl::host).chain(own.map(|it| it.host)));
    }
    if settings.install.version.is_some()
        && job.phase == Phase::Before
        && job.program(&job.distribution.to_string()).is_none()
    {
        outside.push(settings.install.url.as_ref().map_or_else(|| "github.com".to_owned(), WebUrl::host));
    }
    if settings.control.name_lookup.0 && settings.node.name.is_none() && job.phase == Phase::Before {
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

async fn unresolved(job: &Job) -> Vec<Unresolved> {
    join_all(needed_names(job).iter().map(|name| job.host.dns.resolve(name)))
        .await
        .into_iter()
        .filter_map(Result::err)
        .collect()
}

async fn answers(job: &Job, servers: &[IpAddr], name: &str) -> Vec<(IpAddr, Answer)> {
    join_all(servers.iter().map(async |&server| (server, job.host.dns.ask(server, name).await))).await
}

fn resolving(answers: &[(IpAddr, Answer)]) -> Vec<IpAddr> {
    answers
        .iter()
        .filter(|(_, answer)| matches!(answer, Answer::Addresses(_)))
        .map(|(server, _)| *server)
        .collect()
}

async fn judge(job: &Job, failure: Unresolved) -> Finding {
    let (name, configured) = (&failure.name, &job.settings.network.fallback_dns);
    // A local stub hides which of its servers said what.
    let upstream = Resolver::detect(&job.host).upstream(&job.host);
    let unasked: Vec<IpAddr> = upstream
        .into_iter()
        .filter(|server| !failure.answers.iter().any(|(asked, _)| asked == server))
        .collect();
    let (others, fallbacks) = tokio::join!(answers(job, &unasked, name), answers(job, configured, name));
    let own = failure
        .answers
        .iter()
        .filter(|(server, _)| !server.is_loopback() || others.is_empty())
        .chain(&others);
    let mut evidence: Vec<String> = own.map(|(server, answer)| format!("{server} {answer}")).collect();
    if unasked.is_empty() && failure.answers.iter().all(|(server, _)| server.is_loopback()) {
        evidence.push("the machine knows no name server other than its own".to_owned());
    }
    evidence.extend(fallbacks.iter().map(|(server, answer)| format!("the fallback {server} {answer}")));
    evidence.extend(
        name.ends_with(".local")
            .then(|| "a .local name is meant for mDNS, which Kubernetes does not use".to_owned()),
    );
    let mut fault =
        Fault::new(Code::DnsUnresolved, format!("{name} does not resolve")).evidence_lines(evidence);
    if configured.is_empty() {
        fault = fault
            .remedy("Correct the name, or name a server that knows it")
            .command("echo 'network: {fallback_dns: [ADDRESS]}' > /etc/joinagent/config.d/dns.yaml");
    }
    Finding::fault(fault).repairable_if(!resolving(&fallbacks).is_empty())
}

#[async_trait(?Send)]
impl Check for Resolvers {
    async fn observe(&self, job: &Job, _: Mode) -> Observation {
        Ok(join_all(unresolved(job).await.into_iter().map(|failure| judge(job, failure))).await)
    }

    async fn repair(&self, job: &Job, fault: &Fault) -> Result<String, Fault> {
        let failing: Vec<String> = unresolved(job).await.into_iter().map(|failure| failure.name).collect();
        let mut fallback = Fallback::default();
        for name in &failing {
            let servers = resolving(&answers(job, &job.settings.network.fallback_dns, name).await);
            if !servers.is_empty() && fallback.servers.is_empty() {
                fallback.servers = servers;
                fallback.names.push(name.clone());
            } else if fallback.servers.first().is_some_and(|first| servers.contains(first)) {
                fallback.servers.retain(|server| servers.contains(server));
                fallback.names.push(name.clone());
            }
        }
        let first = *fallback.servers.first().ok_or_else(|| fault.clone())?;
        for name in needed_names(job).into_iter().filter(|name| !failing.contains(name)) {
            if job.host.dns.in_hosts_file(&name).is_empty()
                && job.host.dns.ask(first, &name).await == Answer::Denied
            {
                fallback.would_break.push(name);
            }
        }
        let summary = resolver_fallback::apply(job, &fallback).await?;
        // The resolver takes the change in its own time.
        let settled = async {
            while !join_all(fallback.names.iter().map(|name| job.host.dns.resolve(name)))
                .await
                .iter()
                .all(Result::is_ok)
            {
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        };
        let _ = tokio::time::timeout(Duration::from_secs(3), settled).await;
        Ok(summary)
    }
}
