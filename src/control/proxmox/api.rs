//! One request, and the shapes in which Proxmox says no.

use std::sync::Arc;
use std::time::Duration;

use hyper::ext::ReasonPhrase;
use rustls::CertificateError;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::faults::{Secret, printable};
use crate::host::FileView;
use crate::host::dns::Dns;
use crate::kube::{KubeError, body_up_to};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Proxmox gives a guest agent 3 s for a ping and 5 s for each command, and a file takes three.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
const LARGEST_BODY: usize = 32 << 20;

#[derive(Clone, Debug, thiserror::Error)]
pub enum ProxmoxError {
    #[error("Proxmox cannot be reached: {0}")]
    Unreachable(KubeError),
    #[error("Proxmox's certificate is not the one that --proxmox-fingerprint names")]
    OtherCertificate,
    #[error("Proxmox's certificate was refused ({0}); give --proxmox-ca-file or --proxmox-fingerprint")]
    Untrusted(CertificateError),
    #[error("Proxmox refuses the API token ({0}); check it with: pveum user token list USER@REALM")]
    Token(String),
    #[error(
        "the Proxmox API token lacks a privilege: {0}; grant it with: pveum acl modify /vms --tokens TOKEN --roles ROLE"
    )]
    Privilege(String),
    #[error("Proxmox answered {code}: {message}")]
    Status { code: u16, message: String },
    #[error("the answer to {0} is not one of the Proxmox API, or is larger than 32 MiB")]
    Malformed(String),
}

impl ProxmoxError {
    /// Whether only a change to the call or to the token's rights can help.
    pub fn is_final(&self) -> bool {
        !matches!(self, Self::Unreachable(_) | Self::Status { code: 408 | 429 | 500.., .. })
    }
}

impl From<reqwest::Error> for ProxmoxError {
    fn from(error: reqwest::Error) -> ProxmoxError {
        match KubeError::from(error) {
            KubeError::Certificate(CertificateError::ApplicationVerificationFailure) => {
                Self::OtherCertificate
            }
            KubeError::Certificate(why) => Self::Untrusted(why),
            other => Self::Unreachable(other),
        }
    }
}

#[derive(Clone)]
pub struct Api {
    http: reqwest::Client,
    base: String,
    token: Secret,
}

impl Api {
    pub(super) fn new(base: String, token: Secret, tls: rustls::ClientConfig) -> reqwest::Result<Api> {
        let http = reqwest::Client::builder()
            .tls_backend_preconfigured(tls)
            .dns_resolver(Arc::new(Dns::new(FileView::new("/".into()), 53)))
            .user_agent(concat!("joinagent-control/", env!("CARGO_PKG_VERSION")))
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(REQUEST_TIMEOUT)
            // pveproxy closes a connection that has been idle for 5 s.
            .pool_idle_timeout(Duration::from_secs(3))
            .build()?;
        Ok(Api { http, base, token })
    }

    pub fn base(&self) -> &str {
        &self.base
    }

    /// The `data` of the answer.
    pub(super) async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, ProxmoxError> {
        #[derive(serde::Deserialize)]
        struct Answer<T> {
            data: T,
        }
        let malformed = || ProxmoxError::Malformed(path.to_owned());
        let request = self.http.get(format!("{}/api2/json{path}", self.base));
        let response =
            request.header("authorization", format!("PVEAPIToken={}", self.token.expose())).send().await?;
        let status = response.status();
        let reason = match response.extensions().get::<ReasonPhrase>() {
            Some(phrase) => String::from_utf8_lossy(phrase.as_bytes()).into_owned(),
            None => status.canonical_reason().unwrap_or_default().to_owned(),
        };
        let body = body_up_to(response, LARGEST_BODY).await?.ok_or_else(malformed)?;
        if !status.is_success() {
            return Err(refusal(status.as_u16(), &reason, &body));
        }
        serde_json::from_slice::<Answer<T>>(&body).map(|answer| answer.data).map_err(|_| malformed())
    }
}

/// Before pve-http-server 5.2, the message is in the reason phrase alone.
fn refusal(code: u16, reason: &str, body: &[u8]) -> ProxmoxError {
    let body: Value = serde_json::from_slice(body).unwrap_or_default();
    let details = body["errors"].as_object().into_iter().flatten().filter_map(|(_, text)| text.as_str());
    let parts: Vec<&str> =
        [body["message"].as_str().unwrap_or(reason)].into_iter().chain(details).map(str::trim).collect();
    let message = printable(&parts.join(" "), 400);
    match code {
        401 => ProxmoxError::Token(message),
        403 => ProxmoxError::Privilege(message),
        _ => ProxmoxError::Status { code, message },
    }
}
