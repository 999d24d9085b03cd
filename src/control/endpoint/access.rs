//! Who is asking: the two tokens, and the sessions of browsers.

use std::collections::VecDeque;
use std::io;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use axum::http::{HeaderMap, Method, StatusCode, header};
use ring::hmac;

use super::problem::Problem;
use super::tokens;
use crate::control::lock;
use crate::faults::Secret;

pub const COOKIE: &str = "joinagent-session";
pub const SESSION_LIFE: Duration = Duration::from_secs(12 * 3600);
const MOST_SESSIONS: usize = 64;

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
    sessions: Mutex<VecDeque<(hmac::Tag, Instant)>>,
}

impl Access {
    pub fn new(node: &Secret, operator: &Secret) -> io::Result<Access> {
        let key = hmac::Key::new(hmac::HMAC_SHA256, tokens::random()?.as_bytes());
        let [node, operator] = [node, operator].map(|token| hmac::sign(&key, token.expose().as_bytes()));
        Ok(Access { key, node, operator, sessions: Mutex::default() })
    }

    pub fn role_of(&self, token: &str) -> Option<Role> {
        let roles = [(Role::Node, &self.node), (Role::Operator, &self.operator)];
        roles.into_iter().find(|(_, tag)| self.matches(token.trim(), tag)).map(|(role, _)| role)
    }

    /// A session may only read, so no other site can make a browser change anything.
    pub fn admit(&self, needed: Role, method: &Method, headers: &HeaderMap) -> Result<(), Problem> {
        let refuse = |status, reason| Err(Problem::new(status, reason));
        match bearer(headers).map(|token| self.role_of(token)) {
            Some(Some(role)) if role == needed => Ok(()),
            Some(Some(Role::Node)) => refuse(StatusCode::FORBIDDEN, "this route needs the operator token"),
            // Or the operator's token would work in a template, and end up in every clone.
            Some(Some(Role::Operator)) => refuse(StatusCode::FORBIDDEN, "this route needs the node token"),
            Some(None) => refuse(StatusCode::UNAUTHORIZED, "the token is wrong"),
            None if needed == Role::Operator && method.is_safe() && self.is_signed_in(headers) => Ok(()),
            None => refuse(StatusCode::UNAUTHORIZED, "a token is needed, as `Authorization: Bearer TOKEN`"),
        }
    }

    /// Returns the value of the new session's cookie.
    pub fn sign_in(&self) -> io::Result<String> {
        let (id, mut sessions) = (tokens::random()?, lock(&self.sessions));
        sessions.truncate(MOST_SESSIONS - 1);
        sessions.push_front((hmac::sign(&self.key, id.as_bytes()), Instant::now()));
        Ok(id)
    }

    pub fn sign_out(&self, headers: &HeaderMap) {
        lock(&self.sessions).retain(|(tag, _)| !session_ids(headers).any(|id| self.matches(id, tag)));
    }

    pub fn is_signed_in(&self, headers: &HeaderMap) -> bool {
        let mut sessions = lock(&self.sessions);
        sessions.retain(|(_, began)| began.elapsed() < SESSION_LIFE);
        session_ids(headers).any(|id| sessions.iter().any(|(tag, _)| self.matches(id, tag)))
    }

    fn matches(&self, secret: &str, tag: &hmac::Tag) -> bool {
        hmac::verify(&self.key, secret.as_bytes(), tag.as_ref()).is_ok()
    }
}

pub fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token)
}

/// Cookies of other programs on the same host come along, and need not be ASCII.
fn session_ids(headers: &HeaderMap) -> impl Iterator<Item = &str> {
    let cookies =
        headers.get_all(header::COOKIE).iter().flat_map(|it| it.as_bytes().split(|&byte| byte == b';'));
    cookies
        .filter_map(|cookie| str::from_utf8(cookie).ok()?.trim().strip_prefix(COOKIE)?.strip_prefix('='))
        .take(4)
}
