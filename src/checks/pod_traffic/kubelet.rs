//! The cluster can reach the kubelet. Pods work without, so these only warn.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;

use super::firewall::{Firewall, Traffic, has_ufw};
use super::nftables::Ruleset;
use crate::checks::prelude::*;
use crate::config::Verify;
use crate::facts::pod_network::{endpoints, is_in_grace};
use crate::kube::{Client, Node, UnapprovedRequest};

const PORT: u16 = 10250;

async fn ready_node(facts: &Facts) -> Result<&(Node, Client), Trouble> {
    if facts.settings.verify == Verify::Off {
        return Err(Trouble::Skipped("verify is off"));
    }
    facts.ready_node().await.ok_or(Trouble::Skipped("the Node is not known to be Ready"))
}

/// ufw's rules go through iptables' own matches, which nft does not spell out. Its files do.
fn ufw_refuses(files: &FileView, source: Ipv4Addr) -> bool {
    let text = |path| files.peek(path).unwrap_or_default();
    let has_port = |ports: &str| {
        ports == "any"
            || ports.split(',').any(|it| {
                let (first, last) = it.split_once(':').unwrap_or((it, it));
                first.parse().is_ok_and(|first: u16| first <= PORT)
                    && last.parse().is_ok_and(|last: u16| PORT <= last)
            })
    };
    let has_source =
        |it: &str| it.parse::<Ipv4Net>().map_or(it == source.to_string(), |range| range.contains(&source));
    let admits = |line: &str| match Vec::from_iter(line.split(' '))[..] {
        ["###", "tuple", "###", action, "tcp" | "any", ports, _, _, from, ..] => {
            (action.starts_with("allow") || action.starts_with("limit"))
                && has_port(ports)
                && has_source(from)
                && !line.ends_with(" out")
        }
        _ => false,
    };
    let is_closed = text("/etc/default/ufw")
        .lines()
        .any(|it| it.starts_with("DEFAULT_INPUT_POLICY=") && !it.contains("ACCEPT"));
    has_ufw(files)
        && is_closed
        && !text("/etc/ufw/user.rules").lines().any(admits)
        && !text("/etc/ufw/before.rules").contains(&PORT.to_string())
}

pub async fn port_inputs(facts: &Facts) -> Option<Value> {
    Some(facts.settings.allows_repair(Code::KubeletPortBlocked).into())
}

/// No packet from inside shows this, so the rules are read.
pub async fn port(facts: &Facts) -> Observation {
    let (_, client) = ready_node(facts).await?;
    let unknown = || Trouble::Skipped("the API servers' addresses are not known");
    let servers = Vec::from_iter(
        endpoints(client, "default", "kubernetes")
            .await
            .map_err(|_| unknown())?
            .into_iter()
            .map(|(it, _)| it),
    );
    let traffic = Traffic::inbound(facts, "tcp", PORT, &servers).await.ok_or_else(unknown)?;
    let source = traffic.packet.source;
    let firewall = match ufw_refuses(&facts.files, source) {
        true => Some(Firewall::Ufw),
        false => Ruleset::of_hook(&facts.files, "input")
            .await
            .and_then(|it| it.refusing(&traffic.packet))
            .map(Firewall::owning),
    };
    let Some(firewall) = firewall else { return Ok(Vec::new()) };
    let lost = if facts.features.embeds_runtime { "metrics" } else { "logs, exec and metrics" };
    let fault = fault!(
        Code::KubeletPortBlocked,
        "{} keeps the cluster from the kubelet's port, so {lost} fail",
        firewall.name()
    )
    .evidence(format!("the kubelet reaches the API server, and no rule admits TCP {PORT} from {source}"));
    firewall.opening(facts, fault, &[traffic]).await.blocking_if(false).into()
}

/// `kind` is `client` or `serving`.
pub fn unapproved(kind: &str, UnapprovedRequest { name, is_denied }: UnapprovedRequest) -> Fault {
    let fault = fault!(
        Code::CsrUnapproved,
        "the kubelet's request for a {kind} certificate {}",
        if is_denied { "was denied" } else { "awaits approval" }
    )
    .evidence(format!("the API server has taken the request {name}, and has issued nothing for it"));
    if is_denied {
        let remedy = "Remove what made the approver refuse it, and restart the kubelet, which then asks again. The reason is in";
        return fault.remedy(remedy).see(format!("kubectl get csr {name} -o yaml"));
    }
    let remedy = "Install an approver for such requests or, once you have checked this one";
    fault.remedy(remedy).command(format!("kubectl certificate approve {name}"))
}

pub async fn serving_certificate(facts: &Facts) -> Observation {
    let (node, client) = ready_node(facts).await?;
    let is_awaited = !facts.files.exists("/var/lib/kubelet/pki/kubelet-server-current.pem")
        && facts.kubelet_setting("serverTLSBootstrap").await == Some(true.into());
    if !is_awaited || is_in_grace(node) {
        return Ok(Vec::new());
    }
    let request = client.unapproved_request("kubelet-serving", &facts.node_name).await;
    let request = request.map_err(|_| Trouble::Skipped("the certificate requests cannot be listed"))?;
    Ok(Vec::from_iter(request.map(|it| Finding::warning(unapproved("serving", it)))))
}
