//! HTTP to the world outside the cluster: through the proxy, trusting the system's CAs.

use std::fs::File;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use ring::digest::{Context, SHA256};

use super::{FileView, Host, HostError};
use crate::kube::{body_up_to, tls};

const LARGEST_DOWNLOAD: u64 = 2 << 30;
const LARGEST_TEXT: usize = 1 << 20;
const CA_BUNDLES: [&str; 5] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

#[derive(Debug, thiserror::Error)]
pub enum DownloadError {
    #[error("the server answered {0}")]
    Status(reqwest::StatusCode),
    #[error("{0}")]
    Transport(String),
    #[error("{0} holds no PEM certificate")]
    NoCertificate(String),
    #[error("the file is larger than allowed")]
    TooLarge,
    #[error(transparent)]
    Host(#[from] HostError),
}

impl From<reqwest::Error> for DownloadError {
    fn from(error: reqwest::Error) -> Self {
        let error = error.without_url();
        let chain = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
        DownloadError::Transport(chain.last().map(ToString::to_string).unwrap_or_default())
    }
}

/// As PEM; empty if the system has none.
pub fn system_authorities(files: &FileView) -> String {
    CA_BUNDLES.iter().find_map(|path| files.peek(path)).unwrap_or_default()
}

#[derive(Default)]
pub struct Route<'a> {
    pub http_proxy: Option<&'a str>,
    pub https_proxy: Option<&'a str>,
    pub no_proxy: String,
    pub ca_files: Vec<&'a str>,
}

impl Route<'_> {
    /// A client that goes this way. Redirects and time limits are the caller's.
    pub fn client(&self, host: &Host) -> Result<reqwest::ClientBuilder, DownloadError> {
        let mut roots = rustls::RootCertStore::empty();
        tls::add_roots(&mut roots, &system_authorities(&host.files));
        for path in &self.ca_files {
            if tls::add_roots(&mut roots, &host.files.require(path)?) == 0 {
                return Err(DownloadError::NoCertificate((*path).to_owned()));
            }
        }
        let tls = tls::signed_by(roots).map_err(|error| DownloadError::Transport(error.to_string()))?;
        let mut builder = reqwest::Client::builder()
            .tls_backend_preconfigured(tls)
            .dns_resolver(Arc::new(host.dns.clone()))
            .user_agent(concat!("joinagent/", env!("CARGO_PKG_VERSION")));
        for proxy in [self.http_proxy.map(reqwest::Proxy::http), self.https_proxy.map(reqwest::Proxy::https)]
            .into_iter()
            .flatten()
        {
            builder = builder.proxy(proxy?.no_proxy(reqwest::NoProxy::from_string(&self.no_proxy)));
        }
        Ok(builder)
    }
}

pub struct Downloader(reqwest::Client);

impl Downloader {
    pub fn new(host: &Host, route: &Route<'_>) -> Result<Downloader, DownloadError> {
        let no_downgrade = reqwest::redirect::Policy::custom(|attempt| match attempt.previous() {
            previous if previous.len() > 10 => attempt.error("too many redirects"),
            [first, ..] if first.scheme() == "https" && attempt.url().scheme() != "https" => {
                attempt.error("redirected to plain http")
            }
            _ => attempt.follow(),
        });
        let builder = route
            .client(host)?
            .redirect(no_downgrade)
            .connect_timeout(Duration::from_secs(10))
            .read_timeout(Duration::from_secs(30));
        Ok(Downloader(builder.build()?))
    }

    async fn get(&self, url: &str) -> Result<reqwest::Response, DownloadError> {
        let response = self.0.get(url).send().await?;
        if response.status().is_success() {
            Ok(response)
        } else {
            Err(DownloadError::Status(response.status()))
        }
    }

    pub async fn text(&self, url: &str) -> Result<String, DownloadError> {
        let bytes = body_up_to(self.get(url).await?, LARGEST_TEXT).await?.ok_or(DownloadError::TooLarge)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// Streams `url` to `path` and returns its SHA-256. `progress` gets bytes so far and in all.
    pub async fn save(
        &self,
        url: &str,
        host: &Host,
        path: &str,
        progress: impl Fn(u64, Option<u64>),
    ) -> Result<String, DownloadError> {
        let mut response = self.get(url).await?;
        let (total, mut received, mut digest) = (response.content_length(), 0, Context::new(&SHA256));
        let mut file = File::create(host.files.locate(path)).map_err(HostError::file("create", path))?;
        while let Some(chunk) = response.chunk().await? {
            received += chunk.len() as u64;
            if received > LARGEST_DOWNLOAD {
                return Err(DownloadError::TooLarge);
            }
            digest.update(&chunk);
            file.write_all(&chunk).map_err(HostError::file("write", path))?;
            progress(received, total);
        }
        let path = path.to_owned();
        host.files.off_thread(move |_| file.sync_all().map_err(HostError::file("write", &path))).await?;
        Ok(hex::encode(digest.finish()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bundle_is_found_where_fedora_44_alone_has_it() {
        let scratch = crate::host::fake::Scratch::new();
        scratch.write("/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", "the bundle");
        assert_eq!(system_authorities(&scratch.host.files), "the bundle");
    }
}
