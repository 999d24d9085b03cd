//! Where Proxmox is, and how each side knows the other.

use std::path::{Path, PathBuf};

use super::Api;
use crate::config::Server;
use crate::control::read_up_to;
use crate::faults::Secret;
use crate::host::Files;
use crate::host::download::system_authorities;
use crate::kube::tls;

/// The variable that Terraform's Proxmox provider reads, too.
const TOKEN_VARIABLE: &str = "PROXMOX_VE_API_TOKEN";
const PORT: u16 = 8006;
const LARGEST_FILE: usize = 1 << 20;

#[derive(clap::Args)]
#[group(id = "proxmox-connection")]
pub struct Arguments {
    /// The Proxmox VE API, such as https://pve.example.com:8006
    #[arg(long, value_name = "URL", value_parser = server)]
    proxmox: Option<Server>,
    /// Holds the API token, as USER@REALM!NAME=SECRET [default: the variable PROXMOX_VE_API_TOKEN]
    #[arg(long, value_name = "FILE", requires = "proxmox")]
    proxmox_token_file: Option<PathBuf>,
    /// The CA of Proxmox's certificate, such as a copy of /etc/pve/pve-root-ca.pem [default: the system's CAs]
    #[arg(long, value_name = "FILE", requires = "proxmox")]
    proxmox_ca_file: Option<PathBuf>,
    /// Trust only the certificate with this SHA-256 fingerprint
    #[arg(long, value_name = "SHA256", requires = "proxmox", conflicts_with = "proxmox_ca_file")]
    #[arg(value_parser = fingerprint)]
    proxmox_fingerprint: Option<[u8; 32]>,
}

#[derive(Debug, thiserror::Error)]
pub enum ConnectionError {
    #[error("Proxmox needs an API token: give --proxmox-token-file, or set {TOKEN_VARIABLE}")]
    NoToken,
    #[error("{0} does not hold a Proxmox API token, which looks like USER@REALM!NAME=SECRET")]
    NotAToken(String),
    #[error("cannot read {0}: {1}")]
    File(String, std::io::Error),
    #[error("found no CA certificate in {0}; give --proxmox-ca-file or --proxmox-fingerprint")]
    NoAuthority(String),
    #[error("cannot set up TLS: {0}")]
    Tls(#[from] rustls::Error),
    #[error("cannot set up HTTPS: {0}")]
    Http(#[from] reqwest::Error),
}

fn server(text: &str) -> Result<Server, String> {
    let bare = text.trim_end_matches('/').trim_end_matches("/api2/json");
    let server = bare.parse::<Server>().map_err(|invalid| invalid.0)?;
    Ok(server.with_port(server.port.unwrap_or(PORT)))
}

fn fingerprint(text: &str) -> Result<[u8; 32], &'static str> {
    let bytes = hex::decode(text.trim().replace(':', "")).ok().and_then(|bytes| bytes.try_into().ok());
    bytes.ok_or("expected 64 hexadecimal digits, with or without colons")
}

fn signed_by(pem: &str, source: &str) -> Result<rustls::ClientConfig, ConnectionError> {
    let mut roots = rustls::RootCertStore::empty();
    if tls::add_roots(&mut roots, pem) == 0 {
        return Err(ConnectionError::NoAuthority(source.to_owned()));
    }
    Ok(tls::signed_by(roots)?)
}

impl Arguments {
    /// `None` without `--proxmox`.
    pub fn api(&self) -> Result<Option<Api>, ConnectionError> {
        let Some(server) = &self.proxmox else { return Ok(None) };
        let token = match &self.proxmox_token_file {
            Some(path) => token(&read(path)?, &path.display().to_string())?,
            None => token(&std::env::var(TOKEN_VARIABLE).or(Err(ConnectionError::NoToken))?, TOKEN_VARIABLE)?,
        };
        let tls = match (self.proxmox_fingerprint, &self.proxmox_ca_file) {
            (Some(fingerprint), _) => tls::pinned(fingerprint)?,
            (None, Some(path)) => signed_by(&read(path)?, &path.display().to_string())?,
            (None, None) => signed_by(&system_authorities(&Files::new("/".into())), "the system's store")?,
        };
        Ok(Some(Api::new(server.to_string(), token, tls)?))
    }
}

fn read(path: &Path) -> Result<String, ConnectionError> {
    let bytes = read_up_to(path, LARGEST_FILE);
    let bytes = bytes.map_err(|error| ConnectionError::File(path.display().to_string(), error))?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

fn token(text: &str, source: &str) -> Result<Secret, ConnectionError> {
    let parsed = text.parse::<Secret>().ok().and_then(|whole| {
        let token = whole.expose().trim_start_matches("PVEAPIToken=");
        let (owner, secret) = token.rsplit_once('=')?;
        // Remembered on its own too, so that it is masked wherever it turns up.
        let secret = Secret::new(secret);
        let is_whole = owner.contains('@') && owner.contains('!') && !secret.expose().is_empty();
        is_whole.then(|| Secret::new(token))
    });
    parsed.ok_or_else(|| ConnectionError::NotAToken(source.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_address_is_taken_as_people_and_terraform_write_it() {
        for text in ["pve", "pve:8006", "https://pve:8006/", "https://pve:8006/api2/json"] {
            assert_eq!(server(text).unwrap().to_string(), "https://pve:8006");
        }
        assert!(server("http://pve:8006").unwrap_err().contains("https"));
    }

    #[test]
    fn a_token_is_taken_as_saved_and_half_of_one_is_not_quoted() {
        for text in ["a@pve!b=the-secret\r\n", "\u{feff}'PVEAPIToken=a@pve!b=the-secret'"] {
            assert_eq!(token(text, "file").unwrap().expose(), "a@pve!b=the-secret");
        }
        let error = token("the-secret-alone", "file").unwrap_err().to_string();
        assert!(error.contains("USER@REALM!NAME=SECRET") && !error.contains("alone"), "{error}");
    }
}
