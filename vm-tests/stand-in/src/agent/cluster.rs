//! What the agent does with its certificates: it dials the advertised servers, and annotates its Node.

use std::fs;
use std::time::Duration;

use serde_json::{Map, Value, json};
use tokio::time::sleep;

use super::handshake::{self, Node};
use super::log;
use super::options::Options;
use crate::client::{Client, host_of};
use crate::{Error, Result};

pub async fn advertised_hosts(options: &Options, token: &str) -> Vec<String> {
    let fetch = async || -> Result<Option<Vec<String>>> {
        Ok(serde_json::from_str(&handshake::open_session(options, token).await?.get("apiservers").await?)?)
    };
    log::info("Getting list of apiserver endpoints from server");
    loop {
        match fetch().await {
            Ok(Some(addresses)) if !addresses.is_empty() => {
                log::info(format!("Got apiserver addresses from supervisor: [{}]", addresses.join(" ")));
                return addresses.iter().map(|address| host_of(address).into()).collect();
            }
            Ok(_) => log::info("Waiting for supervisor to provide apiserver addresses"),
            Err(error) => log::info(format!("Failed to retrieve list of apiservers from server: {error}")),
        }
        sleep(Duration::from_secs(5)).await;
    }
}

pub fn client(options: &Options, address: &str) -> Result<Client> {
    let ca = fs::read_to_string(options.agent_path("server-ca.crt"))?;
    Client::new(address, Some(&ca), handshake::kubelet_identity(options).as_deref())
}

/// Goes straight to `address`, past the local proxy, until it answers.
pub async fn connect(options: &Options, address: &str) -> Result<()> {
    let (client, path) = (client(options, address)?, format!("/v1-{}/connect", options.program));
    let url = format!("wss://{address}{path}");
    loop {
        log::line("info", "Connecting to proxy", &[("url", &url)]);
        let error = match client.get(&path).await {
            Ok(reply) if reply.status.is_success() => break,
            Ok(_) => "websocket: bad handshake".into(),
            Err(error) => error.to_string(),
        };
        log::line("error", "Failed to connect to proxy. Empty dialer response", &[("error", &error)]);
        log::line("error", "Remotedialer proxy error; reconnecting...", &[("error", &error), ("url", &url)]);
        sleep(Duration::from_secs(1)).await;
    }
    log::line("info", "Remotedialer connected to proxy", &[("url", &url)]);
    Ok(())
}

/// Waits for the kubelet to register the Node. Labels, unlike taints, are set again at every start.
pub async fn annotate(options: &Options, node: &Node) -> Result<()> {
    let labels = options.all("node-label").map(|label| label.split_once('=').unwrap_or((label, "")));
    let labels: Map<_, _> = labels.map(|(key, value)| (key.to_owned(), Value::from(value))).collect();
    let patch = json!({"metadata": {"labels": labels, "annotations": {
        format!("{}.io/hostname", options.program): node.name,
        format!("{}.io/internal-ip", options.program): node.addresses,
    }}});
    let (client, path) = (client(options, node.cluster.local_api())?, format!("/api/v1/nodes/{}", node.name));
    loop {
        let error = match client.call("PATCH", &path, &patch).await {
            Ok(reply) if reply.status.is_success() => break,
            Ok(reply) if reply.status == hyper::StatusCode::NOT_FOUND => None,
            Ok(reply) => Some(Error::Worded(reply.body)),
            Err(error) => Some(error),
        };
        if let Some(error) = error {
            log::info(format!("Failed to set annotations and labels on node {}: {error}", node.name));
        }
        sleep(Duration::from_secs(2)).await;
    }
    log::info(format!("Annotations and labels have been set successfully on node: {}", node.name));
    Ok(())
}
