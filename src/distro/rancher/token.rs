//! The join token of k3s and RKE2, and the CA hash in it.

use crate::changes::digest;
use crate::config::Distribution;
use crate::distro::split_token;
use crate::faults::{Code, Fault, Secret};
use crate::kube::{self, Certificate, Credentials};

pub struct Token {
    pub ca_hash: Option<String>,
    secret: Secret,
    pub is_bootstrap: bool,
}

impl Token {
    pub fn parse(token: &Secret) -> Result<Token, Fault> {
        let malformed = |summary: &str| Fault::new(Code::TokenMalformed, summary);
        let Some(rest) = token.expose().strip_prefix("K10") else {
            return Ok(Token {
                ca_hash: None,
                secret: token.clone(),
                is_bootstrap: split_token(token.expose()).is_some(),
            });
        };
        let (hash, login) = rest.split_once("::").unwrap_or(("", rest));
        if !hash.is_empty()
            && (hash.len() != 64 || !hash.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f')))
        {
            return Err(malformed("the CA hash in the token is not 64 lower-case hexadecimal digits"));
        }
        let is_bootstrap = split_token(login).is_some();
        let secret =
            if is_bootstrap { login } else { login.split_once(':').map_or("", |(_, password)| password) };
        if secret.is_empty() {
            return Err(malformed(
                "the token starts with K10 but has no password; it may have been cut short",
            ));
        }
        Ok(Token {
            ca_hash: (!hash.is_empty()).then(|| hash.to_owned()),
            secret: Secret::new(secret),
            is_bootstrap,
        })
    }

    /// The agent ignores the token's user name, and the server would refuse it.
    pub fn credentials(&self) -> Credentials {
        let secret = self.secret.expose().into();
        if self.is_bootstrap {
            Credentials::Bearer(secret)
        } else {
            Credentials::Basic { user: "node", password: secret }
        }
    }
}

/// The server's `node-token` would make a worker an administrator, and so would `agent-token` unless one was set.
pub fn with_token_remedy(fault: Fault, program: Distribution) -> Fault {
    let advice = "Configure the whole agent token, if the servers were given one. Otherwise make a token on a server; it lasts 24 hours";
    fault.remedy(advice).command(format!("{program} token create"))
}

/// The hash of a `/cacerts` answer as k3s computes it, and the certificates that it vouches for.
pub fn hash_bundle(body: &[u8]) -> (String, Vec<Certificate>) {
    let mut rest = kube::certificates(body);
    let whole_body = (digest(body), rest.clone());
    if rest.len() < 2 {
        return whole_body;
    }
    // The hash of a chain is its root's, and says nothing of other certificates in the bundle.
    let mut chain = vec![rest.remove(0)];
    // It ends at the first root: after a rotation, a cross-signed twin leads on to the old one.
    while let Some(last) = chain.last().filter(|last| chain.len() == 1 || !last.is_signed_by(last)) {
        let issuers = rest.iter().enumerate().filter(|(_, it)| last.is_signed_by(it));
        let Some((issuer, _)) = issuers.min_by_key(|(_, it)| !it.is_signed_by(it)) else { break };
        chain.push(rest.remove(issuer));
    }
    match chain.last() {
        Some(root) if chain.len() > 1 && root.is_signed_by(root) => (root.sha256(), chain),
        _ => whole_body,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_token() {
        let hash = "ab".repeat(32);
        for (text, pinned, secret, is_bootstrap) in [
            (format!("K10{hash}::server:pass:word-t1"), true, "pass:word-t1", false),
            (format!("K10{hash}::abcdef.0123456789abcdef"), true, "abcdef.0123456789abcdef", true),
            ("abcdef.0123456789abcdef".to_owned(), false, "abcdef.0123456789abcdef", true),
            ("plain:with:colons".to_owned(), false, "plain:with:colons", false),
            ("K10::node:password-t2".to_owned(), false, "password-t2", false),
            ("K10node:password-t3".to_owned(), false, "password-t3", false),
        ] {
            let token = Token::parse(&Secret::new(&text)).unwrap();
            assert_eq!(
                (token.ca_hash.is_some(), token.secret.expose(), token.is_bootstrap),
                (pinned, secret, is_bootstrap)
            );
        }
        for text in
            [format!("K10{hash}"), format!("K10{hash}::server:"), "K10abc::server:password-t4".to_owned()]
        {
            assert_eq!(Token::parse(&Secret::new(&text)).err().unwrap().code, Code::TokenMalformed);
        }
    }
}
