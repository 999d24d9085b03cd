//! The endpoint's certificate, which is read again when it has been renewed.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

use crate::control::read_up_to;
use crate::kube::tls::provider;

const LARGEST_FILE: usize = 1 << 20;
const RECHECK: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("cannot read {0}: {1}")]
    Unreadable(PathBuf, io::Error),
    #[error("{0} holds no PEM certificate")]
    NoCertificate(PathBuf),
    #[error("{0} holds no unencrypted PEM private key")]
    NoKey(PathBuf),
    #[error("the certificate and the key cannot be used together: {0}")]
    Unusable(#[from] rustls::Error),
}

fn read_pem(path: &Path) -> Result<Vec<u8>, TlsError> {
    let pem = read_up_to(path, LARGEST_FILE).map_err(|error| TlsError::Unreadable(path.into(), error))?;
    Ok(pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&pem).to_vec())
}

fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&read_pem(path)?).collect();
    chain.ok().filter(|chain| !chain.is_empty()).ok_or_else(|| TlsError::NoCertificate(path.into()))
}

pub struct Tls {
    certificate: PathBuf,
    key: PathBuf,
    chain: Vec<CertificateDer<'static>>,
    acceptor: TlsAcceptor,
    checked: Instant,
    last_complaint: String,
}

impl Tls {
    pub fn load(certificate: &Path, key: &Path) -> Result<Tls, TlsError> {
        let chain = read_certificates(certificate)?;
        let secret =
            PrivateKeyDer::from_pem_slice(&read_pem(key)?).map_err(|_| TlsError::NoKey(key.into()))?;
        let config = rustls::ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain.clone(), secret)?;
        Ok(Tls {
            certificate: certificate.into(),
            key: key.into(),
            chain,
            acceptor: Arc::new(config).into(),
            checked: Instant::now(),
            last_complaint: String::new(),
        })
    }

    /// While a renewal is half written or broken, the last good certificate stays in use.
    pub fn acceptor(&mut self) -> TlsAcceptor {
        if self.checked.elapsed() >= RECHECK {
            self.checked = Instant::now();
            match Tls::load(&self.certificate, &self.key) {
                Ok(renewed) if renewed.chain != self.chain => {
                    tracing::info!("took up the new certificate in {}", self.certificate.display());
                    *self = renewed;
                }
                Err(error) if error.to_string() != self.last_complaint => {
                    tracing::warn!("keeping the last good certificate: {error}");
                    self.last_complaint = error.to_string();
                }
                _ => {}
            }
        }
        self.acceptor.clone()
    }
}
