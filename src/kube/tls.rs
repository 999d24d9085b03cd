//! Which servers to trust, and what certificates say. Every TLS client of both programs is set up here.

use std::sync::Arc;

use ring::digest::{SHA256, digest};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WantsClientCert, verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, ConfigBuilder, DigitallySignedStruct, RootCertStore, SignatureScheme,
};
use x509_parser::prelude::{FromDer, X509Certificate};

use super::KubeError;

#[derive(Clone, Debug, PartialEq)]
pub struct Certificate(CertificateDer<'static>);

/// The well-formed certificates in a PEM text.
pub fn certificates(pem: &[u8]) -> Vec<Certificate> {
    CertificateDer::pem_slice_iter(pem)
        .flatten()
        .map(Certificate)
        .filter(|it| it.parsed().is_some())
        .collect()
}

fn sha256(bytes: &[u8]) -> String {
    hex::encode(digest(&SHA256, bytes))
}

impl Certificate {
    fn parsed(&self) -> Option<X509Certificate<'_>> {
        X509Certificate::from_der(&self.0).ok().map(|(_, parsed)| parsed)
    }

    pub fn sha256(&self) -> String {
        sha256(&self.0)
    }

    pub fn public_key_sha256(&self) -> String {
        self.parsed().map(|parsed| sha256(parsed.public_key().raw)).unwrap_or_default()
    }

    pub fn common_name(&self) -> Option<String> {
        self.parsed()?.subject().iter_common_name().next()?.as_str().ok().map(str::to_owned)
    }

    /// The end of its validity, in seconds since 1970.
    pub fn not_after(&self) -> i64 {
        self.parsed().map_or(0, |parsed| parsed.validity().not_after.timestamp())
    }

    /// Checks the signature, not just the names.
    pub fn is_signed_by(&self, issuer: &Certificate) -> bool {
        self.parsed().zip(issuer.parsed()).is_some_and(|(this, issuer)| {
            this.issuer() == issuer.subject() && this.verify_signature(Some(issuer.public_key())).is_ok()
        })
    }
}

#[derive(Clone, Debug)]
pub enum Trust {
    /// For fetching a CA that is then checked against a pin. Such a client sends no credentials.
    Unverified,
    /// `name` is what the certificate must be valid for, if not the host that is dialled.
    Authorities { roots: Vec<Certificate>, name: Option<&'static str> },
}

#[derive(Debug)]
enum Rule {
    Any,
    SignedBy { roots: RootCertStore, name: Option<ServerName<'static>> },
    Fingerprint([u8; 32]),
}

#[derive(Debug)]
struct Verifier {
    rule: Rule,
    algorithms: WebPkiSupportedAlgorithms,
}

pub fn provider() -> Arc<CryptoProvider> {
    #[expect(deprecated, reason = "ring keeps the binary small; it lacks only post-quantum key exchange")]
    Arc::new(crypto::ring::default_provider())
}

fn builder(rule: Rule) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>, rustls::Error> {
    let provider = provider();
    let verifier = Verifier { rule, algorithms: provider.signature_verification_algorithms };
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)))
}

/// Says how many it found in the text.
pub fn add_roots(roots: &mut RootCertStore, pem: &str) -> usize {
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem.as_bytes()).flatten()).0
}

pub fn signed_by(roots: RootCertStore) -> Result<ClientConfig, rustls::Error> {
    Ok(builder(Rule::SignedBy { roots, name: None })?.with_no_client_auth())
}

/// Trusts the one certificate with this SHA-256, whatever its names and dates.
pub fn pinned(fingerprint: [u8; 32]) -> Result<ClientConfig, rustls::Error> {
    Ok(builder(Rule::Fingerprint(fingerprint))?.with_no_client_auth())
}

pub(super) fn config(trust: &Trust, identity_pem: Option<&[u8]>) -> Result<ClientConfig, KubeError> {
    let rule = match trust {
        Trust::Unverified => Rule::Any,
        Trust::Authorities { roots: authorities, name } => {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(authorities.iter().map(|root| root.0.clone()));
            let name = name.map(ServerName::try_from).transpose();
            let name = name.map_err(|error| KubeError::malformed("the server's name", error))?;
            Rule::SignedBy { roots, name }
        }
    };
    let builder = builder(rule).map_err(|error| KubeError::malformed("TLS", error))?;
    let Some(pem) = identity_pem else { return Ok(builder.with_no_client_auth()) };
    let key = PrivateKeyDer::from_pem_slice(pem)
        .map_err(|_| KubeError::malformed("the client key", "it is missing or damaged"))?;
    let chain = certificates(pem).into_iter().map(|certificate| certificate.0).collect();
    builder
        .with_client_auth_cert(chain, key)
        .map_err(|error| KubeError::malformed("the client certificate", error))
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        dialled: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        match &self.rule {
            Rule::Any => {}
            Rule::SignedBy { roots, name } => {
                let (leaf, algorithms) = (ParsedCertificate::try_from(leaf)?, self.algorithms.all);
                verify_server_cert_signed_by_trust_anchor(&leaf, roots, intermediates, now, algorithms)?;
                verify_server_name(&leaf, name.as_ref().unwrap_or(dialled))?;
            }
            Rule::Fingerprint(pin) if digest(&SHA256, leaf).as_ref() == pin => {}
            Rule::Fingerprint(_) => return Err(CertificateError::ApplicationVerificationFailure.into()),
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, leaf, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, leaf, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// Ends when the handshake does, for good or ill. It sends nothing else.
pub async fn shake_hands(stream: tokio::net::TcpStream, server: std::net::IpAddr) {
    if let Ok(config) = config(&Trust::Unverified, None) {
        let _ = tokio_rustls::TlsConnector::from(Arc::new(config)).connect(server.into(), stream).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kube::fake::{Authority, Leaf, Server};

    async fn accepts(config: Result<ClientConfig, rustls::Error>, leaf: &Leaf) -> bool {
        let address = Server::start(leaf, |_| (200, "")).await.address;
        let stream = tokio::net::TcpStream::connect(address).await.unwrap();
        let connector = tokio_rustls::TlsConnector::from(Arc::new(config.unwrap()));
        connector.connect(address.ip().into(), stream).await.is_ok()
    }

    #[tokio::test]
    async fn a_ca_vouches_only_for_its_own_valid_certificates_of_the_dialled_name() {
        let (ca, mut roots) = (Authority::new("ca", None), RootCertStore::empty());
        assert!(!accepts(signed_by(roots.clone()), &ca.issue("127.0.0.1")).await);
        assert_eq!(add_roots(&mut roots, &ca.pem()), 1);
        assert!(accepts(signed_by(roots.clone()), &ca.issue("127.0.0.1")).await);
        let foreign = Authority::new("ca", None).issue("127.0.0.1");
        for leaf in [foreign, ca.issue("other.test"), ca.issue_for_years("127.0.0.1", 2000..2001)] {
            assert!(!accepts(signed_by(roots.clone()), &leaf).await);
        }
    }

    #[tokio::test]
    async fn a_fingerprint_stands_for_one_certificate_under_any_name() {
        let ca = Authority::new("ca", None);
        let leaf = ca.issue("other.test");
        let fingerprint: [u8; 32] = digest(&SHA256, leaf.certificate.der()).as_ref().try_into().unwrap();
        assert!(accepts(pinned(fingerprint), &leaf).await);
        assert!(!accepts(pinned(fingerprint), &ca.issue("127.0.0.1")).await);
    }
}
