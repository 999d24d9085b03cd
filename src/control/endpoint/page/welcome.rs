//! What the page shows before any machine has reported: the configuration that leads here.

use std::net::SocketAddr;
use std::path::PathBuf;

use axum::http::{HeaderMap, header};
use maud::{Markup, html};
use url::Url;

use super::panel::copyable;
use crate::config::is_loopback;

/// How the endpoint was started.
pub struct Setup {
    pub listen: SocketAddr,
    pub is_tls: bool,
    pub node_token_file: PathBuf,
    pub has_groups: bool,
}

impl Setup {
    /// As the browser sees it, which may be through a proxy.
    pub fn is_https(&self, headers: &HeaderMap) -> bool {
        self.is_tls || headers.get("x-forwarded-proto").is_some_and(|scheme| scheme == "https")
    }

    fn url(&self, headers: &HeaderMap) -> String {
        let scheme = if self.is_https(headers) { "https" } else { "http" };
        let host =
            headers.get("x-forwarded-host").or(headers.get(header::HOST)).and_then(|it| it.to_str().ok());
        let url = host.and_then(|host| Url::parse(&format!("{scheme}://{host}")).ok());
        url.map_or_else(|| format!("{scheme}://{}", self.listen), |it| it.origin().ascii_serialization())
    }

    pub fn welcome(&self, headers: &HeaderMap) -> Markup {
        let (url, is_https) = (self.url(headers), self.is_https(headers));
        let lines = [
            (self.has_groups, "cluster: {from_control: true}"),
            (true, "control:"),
            (true, &format!("  url: {}", serde_json::Value::from(url.as_str()))),
            (!self.has_groups, "  token_file: /etc/joinagent/control-token"),
            (is_https, "  ca_file: /etc/joinagent/control-ca.pem"),
            (!is_https && !is_loopback(&url), "  allow_plain_http: true"),
        ];
        html! {
        .empty {
        h2 { "No machine has reported yet" }
        p { "Put this in the template as " code { "/etc/joinagent/config.d/control.yaml" } ", and its clones appear here as they boot." }
        (copyable(&Vec::from_iter(lines.iter().filter(|it| it.0).map(|it| it.1))))
        @if !self.has_groups {
        p { "The token is in " code { (self.node_token_file.display()) } " on the endpoint's machine." }
        }
        @if is_https {
        p { code { "ca_file" } " is the CA of this page's certificate. Leave it out if the template trusts that already." }
        }
        @if is_loopback(&url) && self.listen.ip().is_loopback() {
        p.notice #loopback { "The endpoint listens on loopback, where no VM reaches it. Start it with " code { "--listen 0.0.0.0:8470" } " and a certificate." }
        } @else if is_loopback(&url) {
        p.notice #loopback { "No VM reaches this address. In " code { "url" } ", write the one by which VMs reach the endpoint." }
        }
        }
        }
    }
}
