//! Secrets, and the filter that keeps them out of every text that leaves the agent.

use std::fmt;
use std::sync::{Mutex, PoisonError};

use secrecy::{ExposeSecret, SecretString};

use super::{Code, logs};

pub const MASK: &str = "********";
/// Masking shorter values would blank out ordinary words.
const SHORTEST_MASKED: usize = 6;
const MOST_REMEMBERED: usize = 256;

/// Hooks and other programs may print a secret that has no telling shape, so each is remembered.
static KNOWN: Mutex<Vec<SecretString>> = Mutex::new(Vec::new());

/// A value that prints as a mask, and that [`redact`] removes from any text.
#[derive(Clone)]
pub struct Secret(SecretString);

impl Secret {
    pub fn new(value: &str) -> Self {
        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        if value.len() >= SHORTEST_MASKED && !is_ordinary_word(value) {
            // Oldest use first, so that a token command's stream of tokens displaces only itself.
            known.retain(|other| other.expose_secret() != value);
            if known.len() == MOST_REMEMBERED {
                known.remove(0);
            }
            known.push(value.into());
        }
        Secret(value.into())
    }

    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }
}

/// To mask a token such as `cluster` wherever it stands would garble every message, and so give it away.
fn is_ordinary_word(value: &str) -> bool {
    let texts = Code::ALL.iter().flat_map(|code| {
        [code.entry().title, code.entry().remedy].into_iter().chain(code.entry().commands.iter().copied())
    });
    value.chars().all(|c| c.is_ascii_alphabetic())
        && texts
            .flat_map(|it| it.split(|c: char| !c.is_ascii_alphabetic()))
            .any(|word| word.eq_ignore_ascii_case(value))
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        self.expose() == other.expose()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(MASK)
    }
}

impl fmt::Display for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(MASK)
    }
}

/// Masks every known secret, and whatever has the shape of one.
pub fn redact(text: &str) -> String {
    let known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    let mut present: Vec<&str> =
        known.iter().map(ExposeSecret::expose_secret).filter(|secret| text.contains(secret)).collect();
    // One secret may be part of another.
    present.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    logs::mask_secrets(&present.iter().fold(text.to_owned(), |text, secret| text.replace(secret, MASK)))
}

/// Whether a setting of this name holds a secret. One that names a file does not.
pub fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let mut words = name.split(|c: char| !c.is_ascii_alphabetic());
    let has_word = words.any(|word| matches!(word, "pass" | "auth" | "authorization" | "key" | "cookie"));
    let has_part =
        ["password", "passwd", "token", "secret", "credential", "apikey"].iter().any(|it| name.contains(it));
    (has_word || has_part || name.starts_with("x-"))
        && !["file", "path", "dir"].iter().any(|it| name.ends_with(it))
}

/// For a settings file, in which the key tells a secret that has no shape. The rest of its line goes,
/// and so do the deeper lines of a value that goes on.
pub fn redact_settings(text: &str) -> String {
    let (mut masked, mut open_at) = (String::new(), None);
    for line in text.split_inclusive('\n') {
        let (indent, newline) = (line.len() - line.trim_start().len(), &line[line.trim_end().len()..]);
        if open_at.is_some_and(|it| indent > it || (indent == it && line.trim_start().starts_with("- "))) {
            continue;
        }
        let secret_at = line.match_indices(['=', ':']).map(|(at, _)| at + 1).find(|&at| {
            let before = line[..at - 1].trim_end_matches([' ', '"', '\'']);
            let name = before
                .rsplit(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c))
                .next()
                .unwrap_or_default();
            let is_login = name.starts_with("user")
                && line[at..].split([',', ' ']).next().is_some_and(|it| it.contains('%'));
            let is_mount_option = name.starts_with("x-")
                && before.len() > name.len()
                && before[..before.len() - name.len()].ends_with(',');
            // A proxy's login need not have a scheme before it, nor be escaped.
            let is_proxy_login = name.to_ascii_lowercase().ends_with("proxy") && line[at..].contains('@');
            let is_url_login = line[at..]
                .strip_prefix("//")
                .and_then(|it| it.split('/').next())
                .is_some_and(|it| it.contains('@'));
            (is_secret_name(name) && !is_mount_option) || is_login || is_proxy_login || is_url_login
        });
        open_at = secret_at.map(|_| indent);
        masked += &secret_at.map_or_else(|| line.to_owned(), |at| format!("{} {MASK}{newline}", &line[..at]));
    }
    redact(&masked)
}

/// Control characters, and those that turn the direction of text.
pub fn is_hidden(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// One line that is safe for a terminal or a log: no secret, no control character, bounded.
pub fn printable(text: &str, most_chars: usize) -> String {
    let redacted = redact(text);
    let mut chars = redacted.trim().chars().map(|c| if is_hidden(c) { ' ' } else { c });
    let mut line: String = chars.by_ref().take(most_chars).collect();
    if chars.next().is_some() {
        line.push_str("...");
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_without_a_shape_is_masked_once_known() {
        let secret = Secret::new("plain-marked-value");
        assert_eq!(redact("got plain-marked-value."), "got ********.");
        assert_eq!(format!("{secret} {secret:?}"), "******** ********");
    }

    #[test]
    fn a_secret_is_masked_before_the_line_is_cut() {
        Secret::new("straddles-the-cut");
        assert_eq!(printable("ab straddles-the-cut", 8), "ab *****...");
    }

    #[test]
    fn a_settings_file_loses_its_secrets_and_nothing_else() {
        let lines = [
            r#"  Authorization = ["Token hunter"]"#,
            "  authorization = 'Basic hunter'",
            r#"  "X-Api-Key" = ["a", "hunter"]"#,
            r#"  X-JFrog-Art-Api = "hunter""#,
            r#"header = { X-Api-Key = "hunter", Cookie = ["a=hunter"] }"#,
            "  X-Api-Key = [\n    'hunter',\n  ]",
            "      password: two hunter",
            "      password: 'it''s hunter'",
            "      password: |\n        a: hunter",
            "      auth: hunter",
            "      identity_token: hunter",
            "    auth: {username: u, password: hunter}",
            "//a/b /b cifs ro,pass=hunter,password2=hunter 0 0",
            "//a/b /b cifs username=u%hunter,user=d/u%hunter 0 0",
            "a:/ /b ceph name=admin,secret=hunter 0 0",
            r#"Environment="HTTPS_PROXY=http://u:hunter@proxy:3128""#,
            "HTTP_PROXY=u:hunter@proxy:3128",
            "http_proxy='http://u:a/hunter@proxy'",
            r#"[host."https://hunter@mirror"]"#,
            "etcd-s3-secret-key: hunter",
            "AWS_SECRET_ACCESS_KEY=hunter",
            "vpn-auth: name=tailscale,joinKey=hunter",
            "datastore-endpoint: mysql://u:hunter@tcp(db:3306)/k3s",
            "agent-token:\n- hunter",
        ];
        let texts =
            lines.iter().flat_map(|line| [line.to_string(), format!("# {}", line.lines().next().unwrap())]);
        let leaks: Vec<_> = texts.map(|it| redact_settings(&it)).filter(|it| it.contains("hunter")).collect();
        assert!(leaks.is_empty(), "{leaks:#?}");
        let plain = "tls:\n  key_file: /k\n//a/b /b cifs ro,x-systemd.requires=a,bypass=1,user=u 0 0\n";
        assert_eq!(redact_settings(plain), plain);
    }

    #[test]
    fn control_characters_cannot_reach_a_terminal() {
        assert_eq!(printable("a\x1b[2Jb\nc", 80), "a [2Jb c");
    }

    #[test]
    fn a_secret_that_is_an_ordinary_word_is_masked_only_where_it_is_named() {
        let _known = ["cluster", "secret", "password"].map(Secret::new);
        let text = "the cluster holds another password, in a secret";
        assert_eq!([redact(text), redact("token=cluster")], [text, "token=***"]);
    }
}
