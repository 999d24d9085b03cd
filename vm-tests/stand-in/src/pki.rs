//! Keys and certificates in the shapes that k3s uses.

use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyPair, KeyUsagePurpose, PublicKeyData, SubjectPublicKeyInfo,
};
use rustls::SignatureScheme;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::{Error, Result};

pub fn sha256_hex(bytes: &[u8]) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA256, bytes))
}

pub fn random_hex(bytes: usize) -> String {
    hex::encode(std::iter::repeat_with(|| fastrand::u8(..)).take(bytes).collect::<Vec<_>>())
}

pub fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>> {
    Ok(CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<std::result::Result<_, _>>()?)
}

pub fn encode_pem(block: &pem::Pem) -> String {
    pem::encode_config(block, pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF))
}

/// A private key in any encoding; rcgen alone reads only PKCS #8, which neither k3s nor kubeadm writes.
pub struct Key {
    pub pem: String,
    public: SubjectPublicKeyInfo,
    signer: Box<dyn rustls::sign::Signer>,
}

impl Key {
    /// A P-256 key as Go writes it: SEC 1, with the curve named.
    pub fn generate() -> Result<Self> {
        const SCALAR_IN_PKCS8: std::ops::Range<usize> = 36..68;
        const BEFORE_SCALAR: &[u8] = b"\x30\x77\x02\x01\x01\x04\x20";
        const BEFORE_POINT: &[u8] = b"\xa0\x0a\x06\x08\x2a\x86\x48\xce\x3d\x03\x01\x07\xa1\x44\x03\x42\x00";
        let pair = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        let scalar = &pair.serialized_der()[SCALAR_IN_PKCS8];
        let der = [BEFORE_SCALAR, scalar, BEFORE_POINT, pair.public_key_raw()].concat();
        Self::from_pem(&encode_pem(&pem::Pem::new("EC PRIVATE KEY", der)))
    }

    pub fn from_pem(pem: &str) -> Result<Self> {
        let key =
            rustls::crypto::ring::sign::any_supported_type(&PrivateKeyDer::from_pem_slice(pem.as_bytes())?)?;
        let schemes = [SignatureScheme::ECDSA_NISTP256_SHA256, SignatureScheme::RSA_PKCS1_SHA256];
        let (Some(signer), Some(public)) = (key.choose_scheme(&schemes), key.public_key()) else {
            return Err(Error::worded("the key is neither P-256 nor RSA"));
        };
        Ok(Self { pem: pem.into(), public: SubjectPublicKeyInfo::from_der(&public)?, signer })
    }

    /// A DER signing request, which carries nothing but the key.
    pub fn signing_request(&self) -> Result<Vec<u8>> {
        Ok(CertificateParams::default().serialize_request(self)?.der().to_vec())
    }
}

impl PublicKeyData for Key {
    fn der_bytes(&self) -> &[u8] {
        self.public.der_bytes()
    }

    fn algorithm(&self) -> &'static rcgen::SignatureAlgorithm {
        self.public.algorithm()
    }
}

impl rcgen::SigningKey for Key {
    fn sign(&self, message: &[u8]) -> std::result::Result<Vec<u8>, rcgen::Error> {
        self.signer.sign(message).map_err(|_| rcgen::Error::RemoteKeyError)
    }
}

/// What a certificate is to say.
pub struct Subject(CertificateParams);

impl Subject {
    fn named(name: &str) -> CertificateParams {
        const DAY: Duration = Duration::from_secs(24 * 60 * 60);
        let mut params = CertificateParams::default();
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::CommonName, name);
        params.not_before = (SystemTime::now() - DAY).into();
        params.not_after = (SystemTime::now() + 365 * DAY).into();
        params
    }

    pub fn client(user: &str, group: Option<&str>) -> Self {
        let mut params = Self::named(user);
        if let Some(group) = group {
            params.distinguished_name.push(DnType::OrganizationName, group);
        }
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        Self(params)
    }

    pub fn server(name: &str, hosts: Vec<String>) -> Result<Self> {
        let mut params = Self::named(name);
        params.subject_alt_names = CertificateParams::new(hosts)?.subject_alt_names;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        Ok(Self(params))
    }

    fn authority(name: &str) -> Self {
        let mut params = Self::named(name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature, KeyUsagePurpose::KeyCertSign];
        Self(params)
    }
}

pub struct Authority {
    /// This CA's certificate, then those above it.
    pub bundle: String,
    issuer: Issuer<'static, Key>,
}

impl Authority {
    pub fn load(bundle: String, key: Key) -> Result<Self> {
        let own = certificates(&bundle)?.into_iter().next().ok_or(Error::worded("the CA bundle is empty"))?;
        Ok(Self { issuer: Issuer::from_ca_cert_der(&own, key)?, bundle })
    }

    pub fn root(name: &str) -> Result<Self> {
        let key = Key::generate()?;
        Self::load(Subject::authority(name).0.self_signed(&key)?.pem(), key)
    }

    pub fn intermediate(&self, name: &str) -> Result<Self> {
        let key = Key::generate()?;
        Self::load(self.sign(Subject::authority(name), &key)?, key)
    }

    /// A new root, whose bundle also has a twin of it that this one has signed.
    pub fn successor(&self, name: &str) -> Result<Self> {
        let key = Key::generate()?;
        let own = Subject::authority(name).0.self_signed(&key)?.pem();
        Self::load(own + &self.sign(Subject::authority(name), &key)?, key)
    }

    /// The new certificate, followed by the bundle.
    pub fn sign(&self, Subject(mut params): Subject, key: &impl PublicKeyData) -> Result<String> {
        params.use_authority_key_identifier_extension = true;
        Ok(params.signed_by(key, &self.issuer)?.pem() + &self.bundle)
    }

    /// The new certificate, the bundle and a new key.
    pub fn issue(&self, subject: Subject) -> Result<String> {
        let key = Key::generate()?;
        Ok(self.sign(subject, &key)? + &key.pem)
    }
}
