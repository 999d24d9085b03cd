//! The operator's requests to an endpoint.

use std::io::{self, BufReader, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use reqwest::{Method, Response};
use serde::de::{self, Deserializer, SeqAccess, Visitor};
use serde_json::Value;
use url::Url;

use super::super::claim::Malformed;
use super::super::tokens::{self, TokenError};
use crate::config::is_loopback;
use crate::host::Host;
use crate::host::download::{DownloadError, Route};
use crate::kube::body_up_to;
use crate::output::{Exit, Output};

const LARGEST_LIST: usize = 1 << 30;
const LARGEST_ERROR: usize = 64 << 10;

#[derive(clap::Args)]
#[group(id = "endpoint")]
pub struct Arguments {
    /// The control endpoint
    #[arg(long, default_value = "http://127.0.0.1:8470")]
    url: Url,
    /// The file that holds the operator token
    #[arg(long, alias = "operator-token-file", value_name = "FILE")]
    #[arg(default_value = "/var/lib/joinagent-control/operator-token")]
    token_file: PathBuf,
    /// The CA of the endpoint's certificate, in PEM, if the system does not trust it
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// Allow the token to be sent without TLS beyond loopback
    #[arg(long)]
    plain_http: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum AskError {
    #[error("--url must begin with https://, or with http:// on loopback or with --plain-http")]
    Unprotected,
    #[error(transparent)]
    Token(#[from] TokenError),
    #[error(transparent)]
    Authority(DownloadError),
    #[error("cannot ask the endpoint: {0}")]
    Transport(DownloadError),
    #[error("the endpoint answered {0}: {1}")]
    Refused(reqwest::StatusCode, String),
    #[error("the answer is not a list of machines: {0}")]
    Nonsense(String),
    #[error("no machine has the name or id `{0}`")]
    Unknown(String),
    #[error("several machines have the name `{0}`; give one of their ids: {1}")]
    Ambiguous(String, String),
    #[error("cannot keep the list in a temporary file: {0}")]
    Spool(#[from] io::Error),
}

impl From<reqwest::Error> for AskError {
    fn from(error: reqwest::Error) -> AskError {
        AskError::Transport(error.into())
    }
}

impl From<Malformed> for AskError {
    fn from(error: Malformed) -> AskError {
        AskError::Nonsense(error.to_string())
    }
}

impl AskError {
    pub fn show(self, out: Output) -> Exit {
        let is_wrong_call =
            matches!(self, Self::Unprotected | Self::Token(_) | Self::Authority(_) | Self::Ambiguous(..));
        out.error(if is_wrong_call { Exit::WrongCall } else { Exit::Failed }, self)
    }
}

fn client(ca_file: Option<&Path>) -> Result<reqwest::Client, AskError> {
    let ca_file =
        ca_file.map(|it| std::path::absolute(it).unwrap_or_else(|_| it.into()).display().to_string());
    let route = Route { ca_files: ca_file.as_deref().into_iter().collect(), ..Route::default() };
    let builder = route
        .client(&Host::at("/".into()))
        .map_err(AskError::Authority)?
        .redirect(reqwest::redirect::Policy::none())
        .no_proxy()
        .connect_timeout(Duration::from_secs(10))
        .read_timeout(Duration::from_secs(60));
    Ok(builder.build()?)
}

impl Arguments {
    /// `route` is what follows `/v1/machines`.
    pub async fn ask(&self, method: Method, route: &[&str]) -> Result<Response, AskError> {
        let mut url = self.url.clone();
        let may_be_plain = self.plain_http || is_loopback(url.as_str());
        if url.scheme() != "https" && !(url.scheme() == "http" && may_be_plain) {
            return Err(AskError::Unprotected);
        }
        url.path_segments_mut()
            .map_err(|()| AskError::Unprotected)?
            .pop_if_empty()
            .extend(["v1", "machines"])
            .extend(route);
        url.set_query(route.is_empty().then_some("contact=true"));
        let token = tokens::read(&self.token_file)?;
        let response =
            client(self.ca_file.as_deref())?.request(method, url).bearer_auth(token.expose()).send().await?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let body = body_up_to(response, LARGEST_ERROR).await?.unwrap_or_default();
        let problem: Value = serde_json::from_slice(&body).unwrap_or_default();
        Err(AskError::Refused(
            status,
            problem["error"].as_str().unwrap_or("is this a control endpoint?").to_owned(),
        ))
    }
}

struct EachReport<F>(F);

impl<'de, F: FnMut(Value) -> Result<(), AskError>> Visitor<'de> for EachReport<F> {
    type Value = ();

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut reports: A) -> Result<(), A::Error> {
        while let Some(report) = reports.next_element()? {
            (self.0)(report).map_err(de::Error::custom)?;
        }
        Ok(())
    }
}

/// Hands each report of a list to `take` as it arrives, so that a large fleet is never in memory whole.
pub async fn fold<T: Send + 'static>(
    mut list: Response,
    mut state: T,
    take: fn(&mut T, Value) -> Result<(), AskError>,
) -> Result<T, AskError> {
    let ((reader, mut writer), mut length) = (io::pipe()?, 0);
    let parsing = tokio::task::spawn_blocking(move || {
        let mut parser = serde_json::Deserializer::from_reader(BufReader::new(reader));
        parser
            .deserialize_seq(EachReport(|report| take(&mut state, report)))
            .and_then(|()| parser.end())
            .map(|()| state)
    });
    while let Some(chunk) = list.chunk().await? {
        length += chunk.len();
        if length > LARGEST_LIST {
            return Err(AskError::Nonsense("it is larger than 1 GiB".to_owned()));
        }
        // The parser has stopped, and says why.
        if writer.write_all(&chunk).is_err() {
            break;
        }
    }
    drop(writer);
    parsing.await.map_err(io::Error::other)?.map_err(|error| AskError::Nonsense(error.to_string()))
}
