//! The keys of `control` and `report`, and what they must satisfy.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use url::{Host, Url};

use super::WebUrl;
use super::secret_url::SecretUrl;
use super::settings::section;
use super::values::{AbsolutePath, Flag, List};

const MOST_WEBHOOKS: usize = 8;
const IN_THE_CLEAR: &str = "plain http would show the credential to anyone on the path; use https, or set allow_plain_http: true beside it";

section! {
    /// The control endpoint.
    Control {
        url: Option<WebUrl>,
        /// Holds the node token. It is read at each request.
        token_file: Option<AbsolutePath>,
        /// Trusted besides the system's CAs and network.ca_files.
        ca_file: Option<AbsolutePath>,
        /// Sends the token over http:// to another machine.
        allow_plain_http: Flag,
        /// Takes the node's name from the endpoint's inventory, unless node.name is set.
        name_lookup: Flag,
    }
}

section! {
    /// Where the status goes, besides the status file and the journal.
    Report {
        console: Flag = Flag(true),
        /// Copies of the status file.
        files: List<AbsolutePath>,
        /// URLs to which the status is posted whenever it has news.
        webhooks: List<Webhook>,
        /// Records repairs and faults as Events on the Node.
        events: Flag = Flag(true),
        /// Writes Cluster API's success file once the node is ready.
        cluster_api: Flag,
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a map such as {url: https://hooks.example.com}")]
pub struct Webhook {
    /// Treated as a secret.
    pub url: SecretUrl,
    /// Holds a bearer token. It is read at each request.
    pub token_file: Option<AbsolutePath>,
    /// Trusted besides the system's CAs and network.ca_files.
    pub ca_file: Option<AbsolutePath>,
    /// Sends the token over http:// to another machine.
    #[serde(default)]
    pub allow_plain_http: Flag,
}

/// Whether the URL names this machine.
pub fn is_loopback(url: &str) -> bool {
    Url::parse(url).is_ok_and(|url| match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    })
}

fn bares_a_credential(url: &str, token_file: Option<&AbsolutePath>) -> bool {
    let has_login = Url::parse(url).is_ok_and(|url| !url.username().is_empty() || url.password().is_some());
    url.starts_with("http:") && !is_loopback(url) && (has_login || token_file.is_some())
}

/// The first key that contradicts another, and how.
pub(super) fn contradiction(control: &Control, report: &Report) -> Option<([&'static str; 2], &'static str)> {
    if control.name_lookup.0 && (control.url.is_none() || control.token_file.is_none()) {
        return Some((["control", "name_lookup"], "needs control.url and control.token_file"));
    }
    if let Some(url) = control.url.as_ref().map(WebUrl::expose) {
        if url.contains(['?', '#']) {
            return Some((["control", "url"], "cannot have a `?` or `#`, since routes are added to it"));
        }
        if !control.allow_plain_http.0 && bares_a_credential(url, control.token_file.as_ref()) {
            return Some((["control", "url"], IN_THE_CLEAR));
        }
    }
    if report.webhooks.len() > MOST_WEBHOOKS {
        return Some((["report", "webhooks"], "takes at most 8 entries"));
    }
    let is_careless = |hook: &Webhook| {
        !hook.allow_plain_http.0 && bares_a_credential(hook.url.expose(), hook.token_file.as_ref())
    };
    report.webhooks.iter().any(is_careless).then_some((["report", "webhooks"], IN_THE_CLEAR))
}

#[cfg(test)]
mod tests {
    use crate::config::{Layer, merge, settings};

    fn refusal(text: &str) -> Option<String> {
        merge(&[Layer { name: "test.yaml".to_owned(), text: text.to_owned() }]).err().map(|it| it.to_string())
    }

    #[test]
    fn a_credential_goes_over_plain_http_only_to_loopback_or_on_request() {
        for (keys, is_refused) in [
            ("url: 'http://192.0.2.9', token_file: /t", true),
            ("url: 'HTTP://localhost.example.com', token_file: /t", true),
            ("url: 'http://me:a-password@192.0.2.9'", true),
            ("url: 'http://192.0.2.9', token_file: /t, allow_plain_http: true", false),
            ("url: 'http://192.0.2.9'", false),
            ("url: 'http://[::1]:8080', token_file: /t", false),
            ("url: 'https://192.0.2.9', token_file: /t", false),
        ] {
            for text in [format!("control: {{{keys}}}"), format!("report: {{webhooks: [{{{keys}}}]}}")] {
                let hint = refusal(&text).map(|it| it.contains("allow_plain_http"));
                assert_eq!(hint, is_refused.then_some(true), "{text}");
            }
        }
    }

    #[test]
    fn name_lookup_needs_an_endpoint_and_a_token() {
        for keys in ["url: 'https://a'", "token_file: /t"] {
            let error = refusal(&format!("control: {{name_lookup: true, {keys}}}")).unwrap();
            assert!(error.contains("control.name_lookup") && error.contains("needs control.url"), "{error}");
        }
    }

    #[test]
    fn a_webhooks_url_is_kept_whole_and_never_shown() {
        let url = "https://hooks.example.com/T0/unguessable/";
        let settings = settings(&format!("report: {{webhooks: [{{url: '{url}'}}]}}"));
        assert_eq!(settings.report.webhooks[0].url.expose(), url);
        let errors = [format!("['{url}2']"), format!("[{{url: 'x{url}'}}]")]
            .map(|list| refusal(&format!("report: {{webhooks: {list}}}")).unwrap());
        let shown = format!("{} {settings:?} {} {errors:?}", settings.shown(), crate::faults::redact(url));
        assert!(!shown.contains("unguessable"), "{shown}");
    }
}
