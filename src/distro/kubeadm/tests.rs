//! Discovery's refusals, against a real TLS server on loopback. The lab has the real API server.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use crate::config::Distribution;

use crate::faults::{Code, Fault};
use crate::host::fake::Scratch;
use crate::kube::fake::{Authority, Request, Server, sha256};

/// An API server that has signed no token, and answers a bearer and `/readyz` as told.
async fn probe(pinned: Option<&Authority>, bearer_status: u16, readyz_status: u16) -> (Fault, Server) {
    let authority = Authority::new("ca", None);
    let cluster = json!({"server": "https://127.0.0.1:1", "certificate-authority-data": BASE64_STANDARD.encode(authority.pem())});
    let info =
        json!({"data": {"kubeconfig": json!({"clusters": [{"cluster": cluster}]}).to_string()}}).to_string();
    let server = Server::start(&authority.issue("127.0.0.1"), move |request| match request.path.as_str() {
        "/readyz" => (readyz_status, String::new()),
        "/version" => (bearer_status, json!({"gitVersion": "v1.34.0"}).to_string()),
        _ => (200, info.clone()),
    })
    .await;
    let pin = sha256(pinned.unwrap_or(&authority).public_key_der());
    let config = format!(
        "cluster: {{server: '{}', token: abcdef.0123456789abcdef, ca_hashes: '{pin}'}}",
        server.address
    );
    (Scratch::new().facts(Distribution::Kubeadm, &config).server().await.err().unwrap(), server)
}

#[tokio::test]
async fn a_wrong_pin_sends_no_token() {
    let (fault, server) = probe(Some(&Authority::new("other", None)), 200, 200).await;
    assert_eq!((fault.code, server.saw_a_credential()), (Code::CaMismatch, false));
}

#[tokio::test]
async fn an_expired_token_is_told_from_a_new_one_and_from_a_starting_server() {
    for (bearer, readyz, expected) in [
        (401, 200, (Code::TokenRejected, false)),
        (200, 200, (Code::ServerNotReady, true)),
        (401, 500, (Code::ServerNotReady, true)),
    ] {
        let (fault, _) = probe(None, bearer, readyz).await;
        assert_eq!((fault.code, fault.retryable), expected, "{fault:?}");
    }
}

#[tokio::test]
async fn kubelet_settings_that_were_not_given_are_never_read_as_empty() {
    for (status, expected) in
        [(429, Err(Code::ServerNotReady)), (503, Err(Code::ServerNotReady)), (403, Ok(None))]
    {
        let (scratch, authority) = (Scratch::new(), Authority::new("ca", None));
        let answer =
            move |request: &Request| (if request.path.contains("configmaps") { status } else { 200 }, "{}");
        let server = Server::start(&authority.issue("127.0.0.1"), answer).await;
        scratch.write("/etc/kubernetes/kubelet.conf", &authority.kubeconfig("worker-1", &server));
        let mut facts = scratch.facts(Distribution::Kubeadm, "");
        facts.lifecycle = crate::lifecycle::Lifecycle::Registered { is_edited: true };
        assert_eq!(facts.server().await.map(|it| it.kubelet.clone()).map_err(|it| it.code), expected);
    }
}
