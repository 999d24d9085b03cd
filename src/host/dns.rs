//! Name lookups, done as the Go programs on a node do them: `/etc/hosts`, then each server in turn.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use hickory_resolver::Resolver;
use hickory_resolver::config::{LookupIpStrategy, NameServerConfig, ResolveHosts, ResolverConfig};
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::net::{DnsError, NetError};

use super::FileView;

pub const HOSTS: &str = "/etc/hosts";
pub const RESOLV_CONF: &str = "/etc/resolv.conf";
/// The servers behind systemd-resolved's stub.
pub const RESOLVED_UPSTREAM: &str = "/run/systemd/resolve/resolv.conf";
const QUERY_TIMEOUT: Duration = Duration::from_secs(2);
/// Two silent servers leave the third time to answer before a connection gives up.
const FAILOVER_TIMEOUT: Duration = Duration::from_millis(1500);
/// The C library reads no more.
pub const MOST_SERVERS: usize = 3;

#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    Addresses(Vec<IpAddr>),
    /// NXDOMAIN, or a name without addresses. It is final: no other server is asked.
    Denied,
    /// SERVFAIL, REFUSED and the like.
    Failed(String),
    Silent,
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Answer::Addresses(_) => f.write_str("resolves it"),
            Answer::Denied => f.write_str("denies that it exists (NXDOMAIN)"),
            Answer::Failed(code) => write!(f, "fails to look it up ({code})"),
            Answer::Silent => f.write_str("does not answer"),
        }
    }
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{name} does not resolve")]
pub struct Unresolved {
    pub name: String,
    pub answers: Vec<(IpAddr, Answer)>,
}

/// The values of the lines of a `resolv.conf` that start with `keyword`.
pub fn directive<'a>(text: &'a str, keyword: &'a str) -> impl Iterator<Item = &'a str> {
    text.lines().flat_map(move |line| {
        let mut words = line.split(['#', ';']).next().unwrap_or_default().split_whitespace();
        let matches = words.next() == Some(keyword);
        words.filter(move |_| matches)
    })
}

pub fn servers_in(text: &str) -> Vec<IpAddr> {
    directive(text, "nameserver").filter_map(|server| server.split('%').next()?.parse().ok()).collect()
}

pub fn server_lines(servers: &[IpAddr]) -> String {
    servers.iter().map(|server| format!("nameserver {server}\n")).collect()
}

#[derive(Clone)]
pub struct Dns {
    files: FileView,
    port: u16,
}

impl Dns {
    pub fn new(files: FileView, port: u16) -> Dns {
        Dns { files, port }
    }

    pub(super) fn reading(&self, files: FileView) -> Dns {
        Dns::new(files, self.port)
    }

    pub fn servers(&self, path: &str) -> Vec<IpAddr> {
        servers_in(&self.files.peek(path).unwrap_or_default())
    }

    pub async fn resolve(&self, name: &str) -> Result<Vec<IpAddr>, Unresolved> {
        let known: Vec<IpAddr> =
            name.parse().map_or_else(|_| self.in_hosts_file(name), |address| vec![address]);
        if !known.is_empty() {
            return Ok(known);
        }
        let mut answers = Vec::new();
        let servers = Vec::from_iter(self.servers(RESOLV_CONF).into_iter().take(MOST_SERVERS));
        for &server in &servers {
            let limit = if Some(&server) == servers.last() { Duration::MAX } else { FAILOVER_TIMEOUT };
            match tokio::time::timeout(limit, self.ask(server, name)).await.unwrap_or(Answer::Silent) {
                Answer::Addresses(addresses) => return Ok(addresses),
                answer => answers.push((server, answer)),
            }
            if answers.last().is_some_and(|(_, answer)| *answer == Answer::Denied) {
                break;
            }
        }
        Err(Unresolved { name: name.to_owned(), answers })
    }

    pub fn in_hosts_file(&self, name: &str) -> Vec<IpAddr> {
        let address = |line: &str| {
            let mut words = line.split('#').next()?.split_whitespace();
            words.next()?.parse().ok().filter(|_| words.any(|word| word.eq_ignore_ascii_case(name)))
        };
        self.files.peek(HOSTS).unwrap_or_default().lines().filter_map(address).collect()
    }

    /// One server's own answer, with the machine's search domains.
    pub async fn ask(&self, server: IpAddr, name: &str) -> Answer {
        let text = self.files.peek(RESOLV_CONF).unwrap_or_default();
        let search =
            directive(&text, "search").chain(directive(&text, "domain")).filter(|domain| *domain != ".");
        let mut target = NameServerConfig::udp_and_tcp(server);
        target.connections.iter_mut().for_each(|connection| connection.port = self.port);
        let config =
            ResolverConfig::from_parts(None, search.filter_map(|it| it.parse().ok()).collect(), vec![target]);
        let mut builder = Resolver::builder_with_config(config, TokioRuntimeProvider::default());
        let options = builder.options_mut();
        (options.timeout, options.attempts, options.cache_size) = (QUERY_TIMEOUT, 0, 1);
        (options.use_hosts_file, options.ip_strategy) = (ResolveHosts::Never, LookupIpStrategy::Ipv4AndIpv6);
        let lookup = async { builder.build()?.lookup_ip(name).await };
        match tokio::time::timeout(2 * QUERY_TIMEOUT, lookup).await {
            Ok(Ok(found)) => Answer::Addresses(found.iter().collect()),
            Ok(Err(NetError::Dns(DnsError::NoRecordsFound(_)))) => Answer::Denied,
            Ok(Err(NetError::Dns(DnsError::ResponseCode(code)))) => {
                Answer::Failed(format!("{code:?}").to_uppercase())
            }
            _ => Answer::Silent,
        }
    }
}

impl reqwest::dns::Resolve for Dns {
    fn resolve(&self, name: reqwest::dns::Name) -> reqwest::dns::Resolving {
        let dns = self.clone();
        Box::pin(async move {
            let addresses = Dns::resolve(&dns, name.as_str()).await?;
            Ok(Box::new(addresses.into_iter().map(|address| SocketAddr::new(address, 0)))
                as reqwest::dns::Addrs)
        })
    }
}
