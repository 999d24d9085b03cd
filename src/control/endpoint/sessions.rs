//! The browsers that are signed in, kept over restarts.

use std::collections::VecDeque;
use std::io;
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use axum::http::{HeaderMap, header};
use ring::hmac;
use serde::{Deserialize, Serialize};

use super::time::Time;
use super::tokens;
use crate::control::lock;
use crate::control::stored::{self, FORMAT};
use crate::faults::Secret;
use crate::host::{Files, PRIVATE};

const FILE: &str = "sessions.json";
const LIFE: Duration = Duration::from_secs(12 * 3600);
const MOST_SESSIONS: usize = 256;

#[derive(Serialize, Deserialize)]
struct Stored {
    format: u32,
    /// Browsers send a host's cookies to all its ports, so each endpoint has a name of its own.
    cookie: String,
    /// Newest first: a tag of the cookie's value, and when it was given.
    sessions: VecDeque<(String, i64)>,
}

pub struct Sessions {
    files: Files,
    /// From the operator token, so that a new one signs everybody out.
    key: hmac::Key,
    stored: Mutex<Stored>,
}

impl Sessions {
    pub fn load(data: &Path, operator: &Secret) -> io::Result<Sessions> {
        let files = Files::new(data.to_owned());
        let stored = stored::load(&files, FILE, "browsers sign in again")
            .inspect_err(|error| tracing::warn!("{error}"));
        let new = Stored {
            format: FORMAT,
            cookie: format!("joinagent-session-{}", &tokens::random()?[..8]),
            sessions: VecDeque::new(),
        };
        let key = hmac::Key::new(hmac::HMAC_SHA256, operator.expose().as_bytes());
        Ok(Sessions { files, key, stored: stored.ok().flatten().unwrap_or(new).into() })
    }

    pub fn cookie_name(&self) -> String {
        lock(&self.stored).cookie.clone()
    }

    /// Returns the value of the new session's cookie.
    pub fn sign_in(&self) -> io::Result<String> {
        let id = tokens::random()?;
        self.change(|sessions| {
            sessions.truncate(MOST_SESSIONS - 1);
            sessions.push_front((self.tag("session", &id), Time::now().0));
        });
        Ok(id)
    }

    pub fn sign_out(&self, headers: &HeaderMap) {
        if let Some(tag) = self.current(headers).map(|id| self.tag("session", id)) {
            self.change(|sessions| sessions.retain(|it| it.0 != tag));
        }
    }

    pub fn is_signed_in(&self, headers: &HeaderMap) -> bool {
        self.current(headers).is_some()
    }

    /// Whether the browser has a cookie from this endpoint, valid or not.
    pub fn was_signed_in(&self, headers: &HeaderMap) -> bool {
        !self.ids(headers).is_empty()
    }

    /// What a form must carry to change anything. Another site can make a browser send its cookie, but cannot know this.
    pub fn form_token(&self, headers: &HeaderMap) -> Option<String> {
        self.current(headers).map(|id| self.tag("form", id))
    }

    /// Tags are compared in place of secrets, so the time that it takes tells nothing.
    pub fn is_form_token(&self, headers: &HeaderMap, given: &str) -> bool {
        self.form_token(headers).is_some_and(|own| self.tag("given", &own) == self.tag("given", given))
    }

    fn current<'a>(&self, headers: &'a HeaderMap) -> Option<&'a str> {
        let (ids, oldest) = (self.ids(headers), Time::now().minus(LIFE).0);
        let is_live = |tag: String| lock(&self.stored).sessions.iter().any(|it| it.0 == tag && it.1 > oldest);
        ids.into_iter().find(|id| is_live(self.tag("session", id)))
    }

    /// Cookies of other programs on the same host come along, and need not be ASCII.
    fn ids<'a>(&self, headers: &'a HeaderMap) -> Vec<&'a str> {
        let start = format!("{}=", self.cookie_name());
        let cookies =
            headers.get_all(header::COOKIE).iter().flat_map(|it| it.as_bytes().split(|&byte| byte == b';'));
        cookies
            .filter_map(|cookie| str::from_utf8(cookie).ok()?.trim().strip_prefix(&start))
            .take(4)
            .collect()
    }

    fn tag(&self, purpose: &str, secret: &str) -> String {
        hex::encode(hmac::sign(&self.key, format!("{purpose} {secret}").as_bytes()))
    }

    /// The page has to work on a full disk too. The old file then goes, or a restart would undo a sign-out.
    fn change(&self, change: impl FnOnce(&mut VecDeque<(String, i64)>)) {
        let mut stored = lock(&self.stored);
        change(&mut stored.sessions);
        if let Err(error) = self.files.write(FILE, serde_json::json!(*stored).to_string(), PRIVATE) {
            tracing::warn!("a restart will sign every browser out: {error}");
            let _ = self.files.remove(FILE);
        }
    }
}
