//! Certificate signing requests.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use x509_parser::pem::parse_x509_pem;

use super::{Client, KubeError};

#[derive(Debug, PartialEq)]
pub struct UnapprovedRequest {
    pub name: String,
    pub is_denied: bool,
}

/// In DER, the name has its length before it, so `worker-1` is not found in `worker-10`.
fn is_for(request: &Value, node: &str) -> Option<bool> {
    let pem = BASE64_STANDARD.decode(request["spec"]["request"].as_str()?).ok()?;
    let name = format!("system:node:{node}");
    let subject = [&[u8::try_from(name.len()).ok()?], name.as_bytes()].concat();
    Some(memchr::memmem::find(&parse_x509_pem(&pem).ok()?.1.contents, &subject).is_some())
}

impl Client {
    /// The node's latest request to a signer such as `kubelet-serving`, unless it has been approved.
    pub async fn unapproved_request(
        &self,
        signer: &str,
        node: &str,
    ) -> Result<Option<UnapprovedRequest>, KubeError> {
        let path = format!(
            "/apis/certificates.k8s.io/v1/certificatesigningrequests?fieldSelector=spec.signerName%3Dkubernetes.io/{signer}"
        );
        let list: Value = self.json(&path).await?;
        let own = list["items"].as_array().into_iter().flatten().filter(|it| is_for(it, node) == Some(true));
        Ok(own.max_by_key(|it| it["metadata"]["creationTimestamp"].as_str()).and_then(|latest| {
            let has = |kind: &str| {
                latest["status"]["conditions"].as_array().into_iter().flatten().any(|it| it["type"] == kind)
            };
            // The name goes into a command, and anyone who may make a request can choose it.
            let name = latest["metadata"]["name"]
                .as_str()
                .filter(|it| it.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)))?;
            (!has("Approved")).then(|| UnapprovedRequest { name: name.to_owned(), is_denied: has("Denied") })
        }))
    }
}
