//! The certificate that a kubelet would sign for itself, with a key that takes no time to find. Its own two are RSA.

use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, ExtendedKeyUsagePurpose,
    IsCa, KeyPair, KeyUsagePurpose,
};

use super::kubelet;
use crate::changes::Applier;
use crate::facts::Facts;
use crate::host::{Files, HostError, PRIVATE, PUBLIC};

const CERTIFICATE: &str = "/var/lib/kubelet/pki/kubelet.crt";
const KEY: &str = "/var/lib/kubelet/pki/kubelet.key";
const BACKDATED: Duration = Duration::from_secs(3600);
const LIFETIME: Duration = Duration::from_secs(365 * 86400);

/// The chain and the key, in PEM. The CA's key is thrown away.
fn make(name: &str, now: SystemTime) -> Result<(String, String), rcgen::Error> {
    let seconds = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
    let with_subject = |mut params: CertificateParams, subject: String| {
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::CommonName, format!("{subject}@{seconds}"));
        (params.not_before, params.not_after) =
            ((now - BACKDATED).into(), (now - BACKDATED + LIFETIME).into());
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params
    };
    let mut authority = with_subject(CertificateParams::default(), format!("{name}-ca"));
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.key_usages.push(KeyUsagePurpose::KeyCertSign);
    let mut own = with_subject(CertificateParams::new([name.to_owned()])?, name.to_owned());
    own.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    let (issuer, key) =
        (CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?, KeyPair::generate()?);
    Ok((own.signed_by(&key, &issuer)?.pem() + &issuer.pem(), key.serialize_pem()))
}

/// Not if the cluster signs the certificate, or if anything is set about TLS: a list of ciphers may need RSA.
async fn is_wanted(facts: &Facts) -> Option<bool> {
    let is_flagged = kubelet::words(facts).iter().any(|it| {
        it.starts_with("--tls-") || matches!(it.as_str(), "--cert-dir" | "--rotate-server-certificates")
    });
    let mut is_set = facts.kubelet_setting("serverTLSBootstrap").await? == true;
    for field in ["tlsCertFile", "tlsPrivateKeyFile", "tlsCipherSuites"] {
        is_set |= !facts.kubelet_setting(field).await?.is_null();
    }
    Some(!is_set && !is_flagged && ![CERTIFICATE, KEY].iter().any(|it| facts.files.has_entry(it)))
}

pub async fn provide(facts: &Facts, applier: &Applier) -> Result<(), HostError> {
    if is_wanted(facts).await != Some(true) {
        return Ok(());
    }
    // Without it, the kubelet makes its own.
    let Ok((chain, key)) = make(&facts.node_name, SystemTime::now()) else { return Ok(()) };
    // A kubelet that finds only one of them does not start, but the next attempt sets that aside.
    let write = move |files: &Files| {
        files.write(KEY, key, PRIVATE).and_then(|_| files.write(CERTIFICATE, chain, PUBLIC))
    };
    applier.on_disk(write).await.map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::testing::*;
    use serde_json::json;

    #[tokio::test]
    async fn it_is_made_only_where_the_kubelet_would_sign_its_own_and_nothing_is_said_of_tls() {
        for (kubelet, flags, is_made) in [
            (Some(json!({})), "", true),
            (None, "", false),
            (Some(json!({"serverTLSBootstrap": true})), "", false),
            (Some(json!({"tlsCipherSuites": ["TLS_RSA_WITH_AES_256_GCM_SHA384"]})), "", false),
            (Some(json!({})), "A=--tls-cipher-suites=B", false),
        ] {
            let scratch = Scratch::new();
            scratch.write("/etc/default/kubelet", flags);
            let facts = scratch.facts(Kubeadm, "").knowing(ServerFacts { kubelet, ..ServerFacts::default() });
            provide(&facts, &Applier::new(&scratch.host)).await.unwrap();
            assert_eq!([CERTIFICATE, KEY].map(|it| facts.files.exists(it)), [is_made; 2], "{flags}");
        }
    }
}
