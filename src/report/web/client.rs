//! One request to a destination that may be dead, slow or hostile. No redirect is followed.

use std::fmt;
use std::time::{Duration, SystemTime};

use reqwest::{Method, Response, StatusCode};
use serde_json::Value;

use super::Destination;
use crate::config::Layer;
use crate::faults::{MASK, Secret};
use crate::host::download::DownloadError;
use crate::host::{Files, Host};
use crate::kube::{KubeError, body_up_to};

const LONGEST_TOKEN: usize = 8 << 10;
const LONGEST_REFUSAL: usize = 4 << 10;
/// A grant holds a group's settings.
const LONGEST_ANSWER: usize = 128 << 10;

#[derive(Debug, thiserror::Error)]
pub enum WebError {
    #[error(transparent)]
    Setup(#[from] DownloadError),
    #[error("{path} {cause}")]
    Token { path: String, cause: String },
    #[error("{0}")]
    Certificate(String),
    #[error("{0}")]
    Transport(String),
}

pub struct Answer {
    pub status: StatusCode,
    pub retry_after: Option<Duration>,
    /// Null unless it is the control endpoint's, and short JSON. A webhook's may repeat its URL.
    pub body: Value,
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "it answered {}", self.status)?;
        match self.body["error"].as_str() {
            Some(reason) => write!(f, ": {reason}"),
            None if self.status.is_redirection() => f.write_str(", and redirects are not followed"),
            None => Ok(()),
        }
    }
}

pub struct Client<'a> {
    http: reqwest::Client,
    files: &'a Files,
    destination: &'a Destination,
}

impl<'a> Client<'a> {
    /// `limit` is for a whole request, with its answer.
    pub fn new(
        host: &'a Host,
        destination: &'a Destination,
        limit: Duration,
    ) -> Result<Client<'a>, WebError> {
        let route = destination.route();
        let mut builder = route.client(host)?;
        if route.http_proxy.or(route.https_proxy).is_none() {
            // Not the environment's either, which would take a token for loopback elsewhere.
            builder = builder.no_proxy();
        }
        // An idle connection would need a timer to end it.
        let builder = builder.pool_max_idle_per_host(0).redirect(reqwest::redirect::Policy::none());
        let http = builder.timeout(limit).build().map_err(DownloadError::from)?;
        Ok(Client { http, files: &host.files, destination })
    }

    pub async fn send(&self, method: Method, route: &str, json: Option<&str>) -> Result<Answer, WebError> {
        let mut request = self.http.request(method, format!("{}{route}", self.destination.url));
        if let Some(path) = &self.destination.token_file {
            let token = self.token(path).map_err(|cause| WebError::Token { path: path.clone(), cause })?;
            request = request.bearer_auth(token.expose());
        }
        if let Some(json) = json {
            request = request.header("content-type", "application/json").body(json.to_owned());
        }
        let response = request.send().await.map_err(|error| self.explain(error))?;
        let (status, retry_after) = (response.status(), retry_after(&response));
        // The status says all there is about a report that was taken.
        let is_taken_report = route == self.destination.reports_route() && status.is_success();
        let limit = if status.is_success() { LONGEST_ANSWER } else { LONGEST_REFUSAL };
        let body = if self.destination.is_control && !is_taken_report {
            json_up_to(response, limit).await
        } else {
            None
        };
        Ok(Answer { status, retry_after, body: body.unwrap_or_default() })
    }

    fn token(&self, path: &str) -> Result<Secret, String> {
        let bytes = self
            .files
            .read_up_to(path, LONGEST_TOKEN + 1)
            .map_err(|error| format!("is of no use: {error}"))?;
        match bytes.ok_or("is missing")? {
            bytes if bytes.len() > LONGEST_TOKEN => Err("is larger than 8 KiB".to_owned()),
            bytes => {
                let text = Layer::decode(path, &bytes).map_err(|_| "is not text")?.text;
                text.parse::<Secret>().map_err(|cause| cause.to_string())
            }
        }
    }

    /// Some services put a webhook's secret in its host name.
    fn explain(&self, error: reqwest::Error) -> WebError {
        let host = error.url().and_then(|url| url.host_str()).map(str::to_owned);
        let error = KubeError::from(error.without_url());
        let text = match host.filter(|_| !self.destination.is_control) {
            Some(host) => error.to_string().replace(&host, MASK),
            None => error.to_string(),
        };
        if matches!(error, KubeError::Certificate(_)) {
            WebError::Certificate(text)
        } else {
            WebError::Transport(text)
        }
    }
}

fn retry_after(response: &Response) -> Option<Duration> {
    let text = response.headers().get("retry-after")?.to_str().ok()?;
    let until_date = || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    text.parse().ok().map(Duration::from_secs).or_else(until_date)
}

async fn json_up_to(response: Response, limit: usize) -> Option<Value> {
    serde_json::from_slice(&body_up_to(response, limit).await.ok()??).ok()
}
