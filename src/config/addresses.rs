//! Servers, URLs and addresses, as people write them.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;
use url::Url;

use super::values::{Invalid, text_value};
use crate::faults::{MASK, Secret};

/// The cluster's join endpoint.
#[derive(Clone, Debug, PartialEq)]
pub struct Server {
    /// A name or an address, without brackets.
    pub host: String,
    pub port: Option<u16>,
}

impl FromStr for Server {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if let Ok(address) = text.parse::<IpAddr>() {
            return Ok(Server { host: address.to_string(), port: None });
        }
        let (scheme, rest) = text.split_once("://").unwrap_or(("", text));
        if !scheme.is_empty() && !scheme.eq_ignore_ascii_case("https") {
            return Err(Invalid("the server must be reached over https://"));
        }
        let url = Url::parse(&format!("https://{rest}")).ok();
        let url = url
            .filter(|url| {
                url.path() == "/"
                    && url.username().is_empty()
                    && url.query().is_none()
                    && url.port() != Some(0)
            })
            .ok_or(Invalid("expected https://HOST:PORT or HOST:PORT, with no path"))?;
        let implies_443 = !scheme.is_empty() || rest.trim_end_matches('/').ends_with(":443");
        Ok(Server { host: host_of(&url), port: url.port().or(implies_443.then_some(443)) })
    }
}

fn host_of(url: &Url) -> String {
    url.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned()
}

impl Server {
    pub fn port(&self) -> u16 {
        self.port.unwrap_or(6443)
    }

    pub fn with_port(&self, port: u16) -> Server {
        Server { host: self.host.clone(), port: Some(port) }
    }

    /// `host:port`
    pub fn authority(&self) -> String {
        let (open, close) = if self.host.contains(':') { ("[", "]") } else { ("", "") };
        format!("{open}{}{close}:{}", self.host, self.port())
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "https://{}", self.authority())
    }
}
text_value!(Server, {"type": "string"});

/// An HTTP or HTTPS address. It shows without its password.
#[derive(Clone, PartialEq)]
pub struct WebUrl(Url);

impl FromStr for WebUrl {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or(Invalid("expected a URL that starts with https:// or http://"))?;
        credential(&url).map(Secret::new);
        Ok(WebUrl(url))
    }
}

/// A user name without a password is how tokens are put in URLs.
fn credential(url: &Url) -> Option<&str> {
    url.password().or(Some(url.username())).filter(|text| !text.is_empty())
}

impl WebUrl {
    pub fn expose(&self) -> &str {
        self.0.as_str().trim_end_matches('/')
    }

    pub fn is_https(&self) -> bool {
        self.0.scheme() == "https"
    }

    pub fn host(&self) -> String {
        host_of(&self.0)
    }

    /// The host, with the port where it is not the scheme's own: how registries are named.
    pub fn authority(&self) -> &str {
        &self.0[url::Position::BeforeHost..url::Position::AfterPort]
    }

    pub fn path(&self) -> &str {
        self.0.path().trim_end_matches('/')
    }
}

impl fmt::Display for WebUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match credential(&self.0) {
            Some(secret) => {
                f.write_str(&self.expose().replacen(&format!("{secret}@"), &format!("{MASK}@"), 1))
            }
            None => f.write_str(self.expose()),
        }
    }
}

impl fmt::Debug for WebUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
text_value!(WebUrl, {"type": "string", "format": "uri"});

/// An address, or the subnet to pick one from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AddressChoice(pub IpNet);

impl AddressChoice {
    pub fn is_exact(&self) -> bool {
        self.0.prefix_len() == self.0.max_prefix_len()
    }
}

impl FromStr for AddressChoice {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let choice = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        choice
            .map(AddressChoice)
            .map_err(|_| Invalid("expected an IP address, or a subnet such as 10.0.0.0/16"))
    }
}

impl fmt::Display for AddressChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_exact() { self.0.addr().fmt(f) } else { self.0.fmt(f) }
    }
}
text_value!(AddressChoice, {"type": "string"});

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_shown_without_its_password_or_token() {
        let shown = |text: &str| text.parse::<WebUrl>().unwrap().to_string();
        assert_eq!(shown("https://me:url-password-1@mirror/v2"), format!("https://me:{MASK}@mirror/v2"));
        assert_eq!(shown("https://url-token-1@mirror/v2"), format!("https://{MASK}@mirror/v2"));
        assert_eq!(shown("https://mirror/a@b"), "https://mirror/a@b");
    }
}
