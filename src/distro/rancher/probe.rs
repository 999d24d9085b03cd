//! What the agent will meet, found out before it starts. The agent itself would hang, and blame
//! its local proxy. No kubelet certificate is asked for: that would claim the name.

use std::time::Duration;

use futures_util::future::join_all;
use serde_json::Value;

use super::TLS_NAME;
use super::token::{Token, hash_bundle, with_token_remedy};
use crate::config::{Distribution, Server};
use crate::distro::ServerFacts;
use crate::facts::{Facts, connection_fault, credentials, unreachable_advertised};
use crate::faults::{Code, Fault, Secret, fault};
use crate::kube::{Client, Credentials, KubeError, Trust};

const DIAL_TIMEOUT: Duration = Duration::from_secs(3);
const MOST_SERVERS: usize = 16;
/// A server that has just begun to listen refuses good tokens for a moment.
const SECOND_OPINION: Duration = Duration::from_secs(2);

pub async fn probe(facts: &Facts, token: &Secret) -> Result<ServerFacts, Fault> {
    let (endpoint, program) = (facts.endpoint()?, facts.distribution);
    let token = Token::parse(token).map_err(|fault| with_token_remedy(fault, program))?;
    let (trust, unpinned) = trust(facts, endpoint, &token).await?;
    let supervisor = client(facts, endpoint, &trust, token.credentials())?;
    check_token(facts, endpoint, &supervisor, &token).await?;

    let paths = ["config", "apiservers", &format!("client-{program}-controller.crt")]
        .map(|it| format!("/v1-{program}/{it}"));
    let (config, listed, controller) = tokio::join!(
        supervisor.json::<Value>(&paths[0]),
        supervisor.json::<Option<Vec<String>>>(&paths[1]),
        supervisor.bytes(&paths[2])
    );
    let config = match config {
        Ok(config) => config,
        Err(error) => return Err(connection_fault(facts, endpoint, &error).await),
    };
    let port =
        |key: &str| config[key].as_u64().and_then(|port| u16::try_from(port).ok()).filter(|&port| port != 0);
    let advertised = servers_in(listed.ok().flatten());
    let mut told = ServerFacts {
        ranges: ranges_in(&config),
        tunnel_module: match config["FlannelBackend"].as_str() {
            Some("vxlan") => Some("vxlan"),
            Some("wireguard-native") => Some("wireguard"),
            _ => None,
        },
        warnings: unpinned.into_iter().chain(dial_advertised(facts, endpoint, &advertised).await?).collect(),
        advertised,
        ..ServerFacts::default()
    };

    // Every agent may have this certificate, which reads Nodes. Without it, the name's holder and
    // the version stay unknown.
    let reader = controller.ok().map(|pem| Credentials::Certificate(pem.into()));
    let reader = reader.or(token.is_bootstrap.then(|| token.credentials()));
    let front = if port("HTTPSPort") == port("SupervisorPort")
        || program == Distribution::K3s && port("SupervisorPort").is_none()
    {
        endpoint.clone()
    } else {
        endpoint.with_port(port("HTTPSPort").unwrap_or(6443))
    };
    let servers = [&front].into_iter().chain(told.advertised.first());
    for api in Vec::from_iter(servers.filter_map(|it| client(facts, it, &trust, reader.clone()?).ok())) {
        if let Ok(version) = api.version().await {
            (told.version, told.node_reader) = (Some(version), Some(api));
            break;
        }
    }
    let other = if program == Distribution::K3s { Distribution::Rke2 } else { Distribution::K3s };
    match told.version.as_ref().filter(|version| version.contains(&format!("+{other}"))) {
        Some(version) => Err(fault!(
            Code::ServerEndpointWrong,
            "{} runs {other} ({version}), not {program}",
            endpoint.authority()
        )
        .remedy("Correct cluster.server or cluster.distribution, then")
        .see("joinagent config check")),
        None => Ok(told),
    }
}

/// The supervisor admits a node's certificate too. A member's token may have expired long ago.
pub async fn probe_as_node(facts: &Facts) -> Option<ServerFacts> {
    let supervisor = credentials::own(facts)?.client(facts, facts.endpoint().ok()?).ok()?;
    let [config, listed] = ["config", "apiservers"].map(|it| format!("/v1-{}/{it}", facts.distribution));
    let (config, listed) = tokio::try_join!(supervisor.json(&config), supervisor.json(&listed)).ok()?;
    Some(ServerFacts { ranges: ranges_in(&config), advertised: servers_in(listed), ..ServerFacts::default() })
}

fn servers_in(listed: Option<Vec<String>>) -> Vec<Server> {
    listed.iter().flatten().take(MOST_SERVERS).filter_map(|address| address.parse().ok()).collect()
}

fn ranges_in(config: &Value) -> Vec<ipnet::IpNet> {
    let lists = ["ClusterIPRanges", "ServiceIPRanges"].iter().flat_map(|key| config[key].as_array());
    lists.flatten().filter_map(range_of).collect()
}

fn client(facts: &Facts, server: &Server, trust: &Trust, credentials: Credentials) -> Result<Client, Fault> {
    facts.connect(server, trust, credentials).map_err(|error| Fault::new(Code::Unknown, error.to_string()))
}

/// The CA to trust, and a warning if the token does not pin it.
async fn trust(facts: &Facts, endpoint: &Server, token: &Token) -> Result<(Trust, Option<Fault>), Fault> {
    let address = endpoint.authority();
    let bundle =
        match client(facts, endpoint, &Trust::Unverified, Credentials::Anonymous)?.bytes("/cacerts").await {
            Ok(bundle) => bundle,
            Err(error) if matches!(error.status(), Some(300..429)) => {
                return Err(wrong_endpoint(facts, endpoint, &format!("asked for /cacerts, {error}")).await);
            }
            Err(error) => return Err(connection_fault(facts, endpoint, &error).await),
        };
    let (hash, roots) = hash_bundle(&bundle);
    if roots.is_empty() {
        return Err(wrong_endpoint(facts, endpoint, "its /cacerts holds no certificate").await);
    }
    let with_remedy = |fault| with_token_remedy(fault, facts.distribution);
    if let Some(pinned) = token.ca_hash.as_ref().filter(|pinned| **pinned != hash) {
        let fault =
            fault!(Code::CaMismatch, "the CA of {address} is not the one in the token; no token was sent");
        return Err(with_remedy(
            fault.evidence_lines([format!("the token pins {pinned}"), format!("the server has {hash}")]),
        ));
    }
    let unpinned =
        fault!(Code::TokenMalformed, "the token has no CA hash, so {address} is trusted unchecked");
    Ok((
        Trust::Authorities { roots, name: Some(TLS_NAME) },
        token.ca_hash.is_none().then(|| with_remedy(unpinned)),
    ))
}

async fn wrong_endpoint(facts: &Facts, endpoint: &Server, evidence: &str) -> Fault {
    let summary = format!("{} is not where {} agents register", endpoint.authority(), facts.distribution);
    let fault = Fault::new(Code::ServerEndpointWrong, summary).evidence(evidence);
    let usual = endpoint.with_port(facts.distribution.default_port());
    if facts.distribution != Distribution::Rke2 || usual == *endpoint {
        return fault;
    }
    let answers = async {
        client(facts, &usual, &Trust::Unverified, Credentials::Anonymous).ok()?.bytes("/cacerts").await.ok()
    };
    fault
        .evidence_lines(answers.await.map(|_| format!("{} does answer as a supervisor", usual.authority())))
        .remedy(format!("RKE2 agents register on port 9345. Set cluster.server to: {usual}"))
}

async fn check_token(
    facts: &Facts,
    endpoint: &Server,
    supervisor: &Client,
    token: &Token,
) -> Result<(), Fault> {
    let path = format!("/v1-{}/readyz", facts.distribution);
    let mut answer = supervisor.bytes(&path).await;
    if answer.as_ref().is_err_and(|error| matches!(error.status(), Some(401 | 403))) {
        tokio::time::sleep(SECOND_OPINION).await;
        answer = supervisor.bytes(&path).await;
    }
    match answer {
        // Servers from before 2021 lack this route; the next request then tests the token.
        Ok(_) | Err(KubeError::Status { code: 404, .. }) => Ok(()),
        Err(error @ KubeError::Status { code: code @ (401 | 403), .. }) => {
            let fault = fault!(Code::TokenRejected, "{} does not accept the token", endpoint.authority())
                .evidence(error);
            // Bootstrap tokens are unknown until the API server behind it has started.
            Err(with_token_remedy(fault, facts.distribution).retryable(token.is_bootstrap && code == 403))
        }
        Err(error) => Err(connection_fault(facts, endpoint, &error).await),
    }
}

/// The agent opens a tunnel to every server. With one left it joins, so the rest are a warning.
async fn dial_advertised(
    facts: &Facts,
    endpoint: &Server,
    advertised: &[Server],
) -> Result<Option<Fault>, Fault> {
    let dial = async |server: &Server| {
        let supervisor =
            (facts.distribution == Distribution::Rke2).then(|| server.with_port(endpoint.port()));
        for target in supervisor.into_iter().chain([server.clone()]) {
            let address = std::net::SocketAddr::new(target.host.parse().ok()?, target.port());
            match tokio::time::timeout(DIAL_TIMEOUT, tokio::net::TcpStream::connect(address)).await {
                Ok(Ok(_)) => {}
                Ok(Err(error)) => return Some((target, error.to_string())),
                Err(_) => return Some((target, KubeError::TimedOut.to_string())),
            }
        }
        None
    };
    let failures: Vec<(Server, String)> =
        join_all(advertised.iter().map(dial)).await.into_iter().flatten().collect();
    if failures.is_empty() {
        return Ok(None);
    }
    let (program, reached) = (facts.distribution, &endpoint.host);
    let fault = unreachable_advertised(endpoint, &failures).remedy(format!("Route to that address or, on the server, set advertise-address (or node-external-ip) and restart it. In /etc/rancher/{program}/config.yaml: advertise-address: {reached}"));
    if failures.len() == advertised.len() { Err(fault) } else { Ok(Some(fault)) }
}

/// Go writes a network as an address and a base64 mask.
fn range_of(network: &Value) -> Option<ipnet::IpNet> {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let prefix: u32 =
        BASE64_STANDARD.decode(network["Mask"].as_str()?).ok()?.iter().map(|byte| byte.count_ones()).sum();
    ipnet::IpNet::new(network["IP"].as_str()?.parse().ok()?, u8::try_from(prefix).ok()?).ok()
}
