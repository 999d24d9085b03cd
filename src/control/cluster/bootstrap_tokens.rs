//! Makes and deletes bootstrap tokens, and finds the CA pin that goes with one.

use std::time::Duration;

use reqwest::Method;
use serde_json::json;

use super::access::system_dns;
use super::holders::if_present;
use crate::config::{Distribution, Server};
use crate::control::Refusal;
use crate::distro::{self, rancher::token::hash_bundle};
use crate::kube::{Certificate, Client, Credentials, Trust};

const SECRETS: &str = "/api/v1/namespaces/kube-system/secrets";
/// The admission policy lets the endpoint delete no token without it.
const LABEL: &str = "joinagent.io/bootstrap-token";

pub struct BootstrapToken {
    pub id: String,
    pub secret: String,
}

/// `length` lower-case letters and digits, from 16 bytes that look random.
pub fn token_text(bytes: [u8; 16], length: u32) -> String {
    let number = u128::from_be_bytes(bytes);
    (0..length).filter_map(|place| char::from_digit((number / 36u128.pow(place) % 36) as u32, 36)).collect()
}

/// Replaces any earlier one with that id. It expires by the API server's clock, with or without the endpoint.
pub async fn create(
    client: &Client,
    token: &BootstrapToken,
    node: &str,
    distribution: Distribution,
    lifetime: Duration,
) -> Result<(), Refusal> {
    let now = client
        .date()
        .await
        .ok_or_else(|| Refusal::unavailable("the Kubernetes API does not tell its time"))?;
    let data = json!({
        "token-id": token.id,
        "token-secret": token.secret,
        "expiration": humantime::format_rfc3339_seconds(now + lifetime).to_string(),
        "usage-bootstrap-authentication": "true",
        "usage-bootstrap-signing": "true",
        "auth-extra-groups": format!("system:bootstrappers:{distribution}:default-node-token"),
        "description": format!("Made by joinagent-control for {node}"),
    });
    let metadata = json!({"name": format!("bootstrap-token-{}", token.id), "labels": {LABEL: "true"}});
    let secret = json!({"metadata": metadata, "type": "bootstrap.kubernetes.io/token", "stringData": data});
    let mut answer = client.send_json(Method::POST, SECRETS, &secret).await;
    if answer.as_ref().is_err_and(|error| error.status() == Some(409)) {
        delete(client, &token.id).await?;
        answer = client.send_json(Method::POST, SECRETS, &secret).await;
    }
    Ok(answer.map(drop)?)
}

pub async fn delete(client: &Client, id: &str) -> Result<(), Refusal> {
    let path = format!("{SECRETS}/bootstrap-token-{id}");
    Ok(if_present(client.send_json(Method::DELETE, &path, &json!({})).await).map(drop)?)
}

pub async fn distribution(client: &Client) -> Result<Distribution, Refusal> {
    let version = client.version().await?;
    Ok(Distribution::ALL
        .into_iter()
        .find(|it| version.contains(&format!("+{it}")))
        .unwrap_or(Distribution::Kubeadm))
}

/// The pin of k3s and RKE2 covers the very bytes that `server` serves. `roots` have to vouch for that server.
pub async fn supervisor_pin(
    server: &Server,
    distribution: Distribution,
    roots: Vec<Certificate>,
) -> Result<String, Refusal> {
    let trust = Trust::Authorities { roots, name: distro::of(distribution).features().tls_name };
    let bundle = Client::new(&server.to_string(), &trust, Credentials::Anonymous, system_dns())?
        .bytes("/cacerts")
        .await;
    let bundle = bundle.map_err(|error| {
        Refusal::unavailable(format!("the endpoint cannot fetch the CA of {server}: {error}"))
    })?;
    Ok(hash_bundle(&bundle).0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_has_the_form_that_kubernetes_demands() {
        for byte in [0, 1, 0x7f, 0xff] {
            let token = format!("{}.{}", token_text([byte; 16], 6), token_text([byte; 16], 16));
            assert!(distro::split_token(&token).is_some(), "{token}");
        }
    }
}
