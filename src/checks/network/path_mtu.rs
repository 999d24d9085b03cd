//! Full-size packets reach this machine from the server.
//!
//! A black hole looks like a slow server, and filters often drop ping. So the proof is a TLS
//! handshake that stalls with full-size segments and completes with smaller ones.

use std::net::SocketAddr;
use std::time::Duration;

use futures_util::future::join_all;
use nix::sys::socket::{setsockopt, sockopt::TcpMaxSeg};
use tokio::net::TcpSocket;

use super::route::network_file;
use crate::checks::prelude::*;
use crate::host::network::Link;
use crate::kube;

/// What tunnels and clouds commonly leave, largest first.
const SIZES: [u32; 7] = [1492, 1450, 1420, 1400, 1380, 1350, 1280];
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(3);

/// `None` if even the connection fails; else the local address and whether the handshake ended.
async fn handshake(server: SocketAddr, mtu: Option<u32>) -> Option<(SocketAddr, bool)> {
    let (socket, headers) =
        if server.is_ipv4() { (TcpSocket::new_v4().ok()?, 40) } else { (TcpSocket::new_v6().ok()?, 60) };
    mtu.map(|mtu| setsockopt(&socket, TcpMaxSeg, &(mtu - headers))).transpose().ok()?;
    let stream = tokio::time::timeout(HANDSHAKE_TIMEOUT, socket.connect(server)).await.ok()?.ok()?;
    Some((
        stream.local_addr().ok()?,
        tokio::time::timeout(HANDSHAKE_TIMEOUT, kube::shake_hands(stream, server.ip())).await.is_ok(),
    ))
}

/// The link towards the server, and the largest size that passes, if full size does not.
async fn black_hole(facts: &Facts) -> Option<(Link, u32)> {
    facts.server().await.err().filter(|fault| {
        fault.code == Code::ServerUnreachable
            && fault.evidence.contains(&kube::KubeError::TimedOut.to_string())
    })?;
    let endpoint = facts.endpoint().ok()?;
    let server = SocketAddr::new(*facts.dns.resolve(&endpoint.host).await.ok()?.first()?, endpoint.port());
    let (local, false) = handshake(server, None).await? else { return None };
    let link = facts.network().await.ok()?.address_in(local.ip().into())?.0.clone();
    // Full size is tried again beside the others, in case the server was only busy.
    let sizes: Vec<Option<u32>> =
        [None].into_iter().chain(SIZES.into_iter().filter(|&size| size < link.mtu).map(Some)).collect();
    let results = join_all(sizes.iter().map(|&size| handshake(server, size))).await;
    let largest = sizes.into_iter().zip(results).find(|(_, result)| matches!(result, Some((_, true))))?.0?;
    Some((link, largest))
}

pub async fn observe(facts: &Facts) -> Observation {
    if facts.lifecycle.has_registered() || !facts.settings.names_a_cluster() {
        return Err(Trouble::Skipped("it applies only before the join, with a server configured"));
    }
    let Some((link, largest)) = black_hole(facts).await else { return Ok(Vec::new()) };
    let Link { name, mtu, .. } = &link;
    let fault = fault!(
        Code::MtuBlackhole,
        "packets of {mtu} bytes from the server are lost, and {largest} bytes pass"
    )
    .evidence(format!("a TLS handshake over {name} stalls, and completes with smaller segments"))
    .remedy("Lower the MTU, lastingly in the network's configuration, or now")
    .command(format!("ip link set dev {name} mtu {largest}"));
    let setting = format!("# Written by joinagent.\n[Link]\nMTUBytes={largest}\n\n[DHCPv4]\nUseMTU=no\n");
    let drop_in = network_file(&facts.files, &link).map(|name| {
        FileChange::new(format!("/etc/systemd/network/{name}.d/50-joinagent-mtu.conf"), setting, PUBLIC)
    });
    let lasts = if drop_in.is_some() { "also for later boots" } else { "until the next boot" };
    let summary = format!("lowered the MTU of {name} to {largest}, {lasts}");
    Finding::fault(fault)
        .repaired_by(summary, vec![Change::Mtu { link, mtu: largest }])
        .after(drop_in.map(Change::from))
        .into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::testing::*;

    /// The server plays the black hole: it stalls whoever offers large segments.
    #[tokio::test]
    async fn the_mtu_is_lowered_on_request_to_the_largest_that_passes() {
        let scratch = Scratch::new();
        scratch.fake.view.borrow_mut().links[0].addresses = vec!["127.0.0.1/8".parse().unwrap()];
        scratch.write("/run/systemd/netif/links/2", "NETWORK_FILE=/etc/systemd/network/a.network\n");
        let lowered = scratch.host.files.locate("/etc/systemd/network/a.network.d/50-joinagent-mtu.conf");
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let config = format!("cluster: {{server: '{}'}}", listener.local_addr().unwrap());
        tokio::spawn(async move {
            let mut stalled = Vec::new();
            while let Ok((stream, _)) = listener.accept().await {
                if nix::sys::socket::getsockopt(&stream, TcpMaxSeg).unwrap() > 1360 && !lowered.exists() {
                    stalled.push(stream);
                }
            }
        });
        let timed_out = Fault::new(Code::ServerUnreachable, "").evidence(kube::KubeError::TimedOut);
        let mut facts = scratch.facts(K3s, &config).failing(timed_out);
        assert_repairs("path MTU", Code::MtuBlackhole, &scratch, &mut facts).await;
        assert_eq!(scratch.requests(), ["mtu 1400 on 2"]);
    }
}
