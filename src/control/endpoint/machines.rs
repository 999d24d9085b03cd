//! `machines`: an endpoint's fleet in a terminal.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::Value;
use url::Url;

use super::claim::Claim;
use super::fleet::{MachineStatus, STATES, Standing, roughly};
use super::tokens::{self, TokenError};
use crate::config::is_loopback;
use crate::faults::printable;
use crate::host::Host;
use crate::host::download::{DownloadError, Route};
use crate::kube::body_up_to;
use crate::output::{Exit, Output};

const LARGEST_ANSWER: usize = 1 << 30;

#[derive(clap::Args)]
pub struct MachinesArguments {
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
enum ListError {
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
}

impl From<reqwest::Error> for ListError {
    fn from(error: reqwest::Error) -> ListError {
        ListError::Transport(error.into())
    }
}

pub async fn machines(arguments: &MachinesArguments, out: Output) -> Exit {
    match fetch(arguments).await.and_then(by_urgency) {
        Ok(fleet) if out.is_json => out.json(&fleet.iter().map(|(_, report)| report).collect::<Vec<_>>()),
        Ok(fleet) => {
            out.print(&table(&fleet.into_iter().map(|(machine, _)| machine).collect::<Vec<_>>(), out))
        }
        Err(error @ (ListError::Unprotected | ListError::Token(_) | ListError::Authority(_))) => {
            return out.error(Exit::WrongCall, error);
        }
        Err(error) => return out.error(Exit::Failed, error),
    }
    Exit::Success
}

fn client(ca_file: Option<&Path>) -> Result<reqwest::Client, ListError> {
    let ca_file =
        ca_file.map(|it| std::path::absolute(it).unwrap_or_else(|_| it.into()).display().to_string());
    let route = Route { ca_files: ca_file.as_deref().into_iter().collect(), ..Route::default() };
    let builder = route
        .client(&Host::at("/".into()))
        .map_err(ListError::Authority)?
        .redirect(reqwest::redirect::Policy::none())
        .no_proxy()
        .connect_timeout(Duration::from_secs(10))
        .timeout(Duration::from_secs(60));
    Ok(builder.build()?)
}

async fn fetch(arguments: &MachinesArguments) -> Result<Vec<Value>, ListError> {
    let mut url = arguments.url.clone();
    let may_be_plain = arguments.plain_http || is_loopback(url.as_str());
    if url.scheme() != "https" && !(url.scheme() == "http" && may_be_plain) {
        return Err(ListError::Unprotected);
    }
    url.set_path(&format!("{}/v1/machines", url.path().trim_end_matches('/')));
    url.set_query(Some("contact=true"));
    let token = tokens::read(&arguments.token_file)?;
    let response = client(arguments.ca_file.as_deref())?.get(url).bearer_auth(token.expose()).send().await?;
    let status = response.status();
    let body = body_up_to(response, LARGEST_ANSWER).await?;
    let body = body.ok_or_else(|| ListError::Nonsense("it is larger than 1 GiB".to_owned()))?;
    if !status.is_success() {
        let problem: Value = serde_json::from_slice(&body).unwrap_or_default();
        let reason = problem["error"].as_str().unwrap_or("is this a control endpoint?");
        return Err(ListError::Refused(status, reason.to_owned()));
    }
    serde_json::from_slice(&body).map_err(|error| ListError::Nonsense(error.to_string()))
}

fn by_urgency(reports: Vec<Value>) -> Result<Vec<(MachineStatus, Value)>, ListError> {
    let mut fleet = Vec::new();
    for report in reports {
        let claim = Claim::of(&report).map_err(|error| ListError::Nonsense(error.to_string()))?.into();
        let unheard_for = Duration::from_secs(report["contact"]["seconds_ago"].as_u64().unwrap_or(0));
        let is_silent = report["contact"]["silent"] == true;
        fleet.push((MachineStatus { claim, unheard_for, unchanged_for: Duration::ZERO, is_silent }, report));
    }
    fleet.sort_by_cached_key(|(it, _)| {
        (it.standing(), it.claim.cause().map(str::to_owned), it.claim.name().to_owned())
    });
    Ok(fleet)
}

fn table(fleet: &[MachineStatus], out: Output) -> String {
    if fleet.is_empty() {
        return "no machine has reported yet\n".to_owned();
    }
    let heading = ["NODE", "STATE", "STAGE", "HEARD", "MACHINE", "CAUSE"].map(str::to_owned);
    let rows: Vec<_> = std::iter::once(heading).chain(fleet.iter().map(row)).collect();
    let widths: [usize; 6] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    let inks = fleet.iter().map(|machine| match machine.standing() {
        Standing::Failing => 31,
        Standing::Isolated | Standing::Retrying => 33,
        Standing::Joining => 36,
        Standing::Ready => 32,
        Standing::Silent | Standing::Idle => 2,
    });
    let mut text = String::new();
    for (row, ink) in rows.iter().zip(std::iter::once(0).chain(inks)) {
        let mut cells: Vec<_> =
            row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        if out.palette.colour {
            cells[1] = format!("\x1b[{ink}m{}\x1b[0m", cells[1]);
        }
        text = text + cells.join("  ").trim_end() + "\n";
    }
    let count = |wanted: &dyn Fn(&MachineStatus) -> bool| fleet.iter().filter(|it| wanted(it)).count();
    let states = STATES.map(|state| (state, count(&|it| it.claim.state == state)));
    let counts =
        states.into_iter().chain([("silent", count(&|it| it.is_silent))]).filter(|(_, count)| *count > 0);
    let counts: String = counts.map(|(word, count)| format!(", {count} {word}")).collect();
    format!("{text}\n{} in all{counts}\n", fleet.len())
}

fn row(MachineStatus { claim, unheard_for, is_silent, .. }: &MachineStatus) -> [String; 6] {
    let cause = claim.cause().map(|code| format!("{code}: {}", claim.headline));
    let cause = cause.or((claim.pod_network == "broken").then(|| claim.headline.clone())).unwrap_or_default();
    let heard = format!("{} ago{}", roughly(*unheard_for), if *is_silent { " (silent)" } else { "" });
    let cells = [
        (&claim.node, 63),
        (&claim.state, 12),
        (&claim.stage, 12),
        (&heard, 30),
        (&claim.machine, 36),
        (&cause, 160),
    ];
    cells.map(|(text, most)| if text.is_empty() { "-".to_owned() } else { printable(text, most) })
}
