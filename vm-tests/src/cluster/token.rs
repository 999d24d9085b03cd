//! Bootstrap tokens, made by kubeadm.

use super::{API_SERVER, Cluster};
use crate::process::run;
use crate::{Error, Result, wait};

#[derive(Clone, Debug)]
pub struct Token {
    pub id: String,
    pub secret: String,
    /// `sha256:...`
    pub ca_hash: String,
    /// As kubeadm prints it, trailing space included.
    pub join_command: String,
}

impl Token {
    pub fn from_join_command(line: &str) -> Option<Self> {
        let after = |flag| line.split_whitespace().skip_while(move |&word| word != flag).nth(1);
        let (id, secret) = after("--token")?.split_once('.')?;
        Some(Self {
            id: id.into(),
            secret: secret.into(),
            ca_hash: after("--discovery-token-ca-cert-hash")?.into(),
            join_command: line.trim_end_matches('\n').into(),
        })
    }

    /// `ID.SECRET`
    pub fn value(&self) -> String {
        format!("{}.{}", self.id, self.secret)
    }

    /// The smallest config that joins with this token. Further top-level keys can be appended.
    pub fn config(&self) -> String {
        let (token, hash) = (self.value(), &self.ca_hash);
        format!("cluster:\n  server: {API_SERVER}\n  token: {token}\n  ca_hashes: [\"{hash}\"]\n")
    }
}

impl Cluster {
    /// A new token that the cluster has already signed.
    pub fn token(&self) -> Result<Token> {
        let token = self.create_token("24h")?;
        wait::until("the token's signature", || self.has_signed(&token), |&signed| signed)?;
        Ok(token)
    }

    /// A token that has run out, and that the cluster has cleaned away.
    pub fn expired_token(&self) -> Result<Token> {
        let token = self.create_token("1s")?;
        let name = format!("secret/bootstrap-token-{}", token.id);
        let secret = || self.kubectl(&["get", "-n", "kube-system", "--ignore-not-found", &name]);
        wait::until("the token to expire", secret, String::is_empty)?;
        wait::until("the token's signature to go", || self.has_signed(&token), |&signed| !signed)?;
        Ok(token)
    }

    fn create_token(&self, lifetime: &str) -> Result<Token> {
        let line =
            run(self.client("kubeadm").args(["token", "create", "--print-join-command", "--ttl", lifetime]))?;
        Token::from_join_command(&line).ok_or_else(|| Error::Setup(format!("not a join command: {line}")))
    }

    fn has_signed(&self, token: &Token) -> Result<bool> {
        let info =
            self.kubectl(&["get", "--raw", "/api/v1/namespaces/kube-public/configmaps/cluster-info"])?;
        let info: serde_json::Value = serde_json::from_str(&info)?;
        Ok(info["data"][format!("jws-kubeconfig-{}", token.id)].is_string())
    }
}
