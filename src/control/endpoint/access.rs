//! Who is asking: the two tokens, and the sessions of browsers.

use std::io;
use std::path::Path;

use axum::http::{HeaderMap, Method, StatusCode, header};
use ring::hmac;

use super::problem::Problem;
use super::sessions::Sessions;
use super::tokens;
use crate::faults::Secret;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Node,
    Operator,
}

/// Secrets are kept as tags under a random key, and compared by `hmac::verify` in constant time.
pub struct Access {
    key: hmac::Key,
    node: hmac::Tag,
    operator: hmac::Tag,
    pub sessions: Sessions,
}

impl Access {
    pub fn new(node: &Secret, operator: &Secret, data: &Path) -> io::Result<Access> {
        let sessions = Sessions::load(data, operator)?;
        let key = hmac::Key::new(hmac::HMAC_SHA256, tokens::random()?.as_bytes());
        let [node, operator] = [node, operator].map(|token| hmac::sign(&key, token.expose().as_bytes()));
        Ok(Access { key, node, operator, sessions })
    }

    pub fn role_of(&self, token: &str) -> Option<Role> {
        let roles = [(Role::Node, &self.node), (Role::Operator, &self.operator)];
        roles.into_iter().find(|(_, tag)| self.matches(token.trim(), tag)).map(|(role, _)| role)
    }

    /// A cookie alone may only read, so no other site can make a browser change anything.
    pub fn admit(&self, needed: Role, method: &Method, headers: &HeaderMap) -> Result<(), Problem> {
        let refuse = |status, reason| Err(Problem::new(status, reason));
        match bearer(headers).map(|token| self.role_of(token)) {
            Some(Some(role)) if role == needed => Ok(()),
            Some(Some(Role::Node)) => refuse(StatusCode::FORBIDDEN, "this route needs the operator token"),
            // Or the operator's token would work in a template, and end up in every clone.
            Some(Some(Role::Operator)) => refuse(StatusCode::FORBIDDEN, "this route needs the node token"),
            Some(None) => refuse(StatusCode::UNAUTHORIZED, "the token is wrong"),
            None if needed == Role::Operator && method.is_safe() && self.sessions.is_signed_in(headers) => {
                Ok(())
            }
            None => refuse(StatusCode::UNAUTHORIZED, "a token is needed, as `Authorization: Bearer TOKEN`"),
        }
    }

    fn matches(&self, secret: &str, tag: &hmac::Tag) -> bool {
        hmac::verify(&self.key, secret.as_bytes(), tag.as_ref()).is_ok()
    }
}

pub fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token)
}
