use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::KubeError;

pub enum Pem {
    Inline(Vec<u8>),
    File(String),
}

/// The cluster and user of the current context, or else the first of each.
pub struct Kubeconfig {
    pub server: String,
    pub authority: Option<Pem>,
    pub certificate: Option<Pem>,
    pub key: Option<Pem>,
    pub token: Option<Pem>,
}

impl Kubeconfig {
    pub fn parse(text: &str) -> Result<Kubeconfig, KubeError> {
        let tree: Value = serde_yaml::from_str(text)
            .map_err(|_| KubeError::malformed("the kubeconfig", "it is not valid YAML"))?;
        let context = entry(&tree, "context", &tree["current-context"]);
        if context.is_null() && tree["clusters"].as_array().is_some_and(|clusters| clusters.len() > 1) {
            return Err(KubeError::malformed(
                "the kubeconfig",
                "it has several clusters and no current context",
            ));
        }
        let [cluster, user] = ["cluster", "user"].map(|kind| entry(&tree, kind, &context[kind]));
        let pem = |section: &Value, key: &str| match section[format!("{key}-data")].as_str() {
            Some(data) => BASE64_STANDARD.decode(data).ok().map(Pem::Inline),
            None => section[key].as_str().map(|path| Pem::File(path.to_owned())),
        };
        Ok(Kubeconfig {
            server: cluster["server"]
                .as_str()
                .ok_or_else(|| KubeError::malformed("the kubeconfig", "it names no server"))?
                .to_owned(),
            authority: pem(cluster, "certificate-authority"),
            certificate: pem(user, "client-certificate"),
            key: pem(user, "client-key"),
            token: pem(user, "tokenFile").or(user["token"].as_str().map(|token| Pem::Inline(token.into()))),
        })
    }
}

/// A name that leads nowhere gives nothing: the first entry may be another cluster's.
fn entry<'a>(tree: &'a Value, kind: &str, name: &Value) -> &'a Value {
    let is_unnamed = name.as_str().is_none_or(str::is_empty);
    let mut entries = tree[format!("{kind}s")].as_array().into_iter().flatten();
    entries.find(|entry| is_unnamed || entry["name"] == *name).map_or(&Value::Null, |entry| &entry[kind])
}
