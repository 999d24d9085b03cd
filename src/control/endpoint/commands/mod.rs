//! `machines` and `forget`: an endpoint's fleet in a terminal.

mod client;
mod listing;

use reqwest::Method;
use serde_json::json;

use super::claim::Claim;
use super::history::History;
use super::routes::TROUBLE;
use super::standing::{Filter, STATES};
use crate::faults::printable;
use crate::output::{Exit, Output};
use client::{AskError, fold};
use listing::Listing;

#[derive(clap::Args)]
pub struct MachinesArguments {
    #[command(flatten)]
    endpoint: client::Arguments,
    /// List only the machines whose name, id, state, faults or evidence have all these words
    #[arg(value_name = "WORD")]
    words: Vec<String>,
    /// List only the machines in this state
    #[arg(long, value_parser = [&STATES[..], &["silent"]].concat())]
    state: Option<String>,
    /// Show what happened on the machines with this name or id, in place of the list
    #[arg(long, value_name = "NAME", conflicts_with_all = ["words", "state"])]
    history: Option<String>,
}

#[derive(clap::Args)]
pub struct ForgetArguments {
    #[command(flatten)]
    endpoint: client::Arguments,
    /// The machine's id, or its node name if no other machine has that
    machine: String,
}

pub async fn machines(arguments: &MachinesArguments, out: Output) -> Exit {
    let shown = match &arguments.history {
        Some(name) => show_history(&arguments.endpoint, name, out).await,
        None => show_list(arguments, out).await,
    };
    shown.map_or_else(|error| error.show(out), |()| Exit::Success)
}

async fn ask_for_list(endpoint: &client::Arguments) -> Result<reqwest::Response, AskError> {
    let list = endpoint.ask(Method::GET, &[]).await?;
    if let Some(trouble) = list.headers().get(TROUBLE) {
        eprintln!("joinagent-control: {}", printable(&String::from_utf8_lossy(trouble.as_bytes()), 600));
    }
    Ok(list)
}

async fn show_list(arguments: &MachinesArguments, out: Output) -> Result<(), AskError> {
    let listing =
        Listing::new(Filter::new(&arguments.words.join(" ")), arguments.state.clone(), out.is_json)?;
    Ok(fold(ask_for_list(&arguments.endpoint).await?, listing, Listing::add).await?.print(out)?)
}

/// The ids of the machines with this name or id, oldest first.
async fn find(endpoint: &client::Arguments, name: &str) -> Result<Vec<String>, AskError> {
    let (_, ids) =
        fold(ask_for_list(endpoint).await?, (name.to_owned(), Vec::new()), |(name, ids), report| {
            let claim = Claim::of(&report)?;
            ids.extend((claim.machine == *name || claim.node == *name).then_some(claim.machine));
            Ok(())
        })
        .await?;
    match ids {
        ids if ids.is_empty() => Err(AskError::Unknown(name.to_owned())),
        ids if ids.iter().any(|it| it == name) => Ok(vec![name.to_owned()]),
        ids => Ok(ids),
    }
}

async fn show_history(endpoint: &client::Arguments, name: &str, out: Output) -> Result<(), AskError> {
    let mut all = Vec::new();
    for machine in find(endpoint, name).await? {
        let reports = endpoint.ask(Method::GET, &[&machine, "reports"]).await?;
        let history = fold(reports, History::default(), |history, report| {
            history.add(&report);
            Ok(())
        });
        let events = history.await?.events();
        out.aside(&format!("{}machine {}", if all.is_empty() { "" } else { "\n" }, printable(&machine, 128)));
        events.iter().for_each(|it| out.aside(&printable(&format!("{}  {}", it.time, it.text), 600)));
        all.push(json!({"machine": machine, "events": events}));
    }
    if out.is_json {
        out.json(&all);
    }
    Ok(())
}

pub async fn forget(ForgetArguments { endpoint, machine }: &ForgetArguments, out: Output) -> Exit {
    let forgotten = async {
        match &find(endpoint, machine).await?[..] {
            [id] => endpoint.ask(Method::DELETE, &[id]).await.map(|_| format!("forgot the machine {id}")),
            several => Err(AskError::Ambiguous(machine.clone(), several.join(", "))),
        }
    };
    forgotten.await.map_or_else(|error| error.show(out), |done| out.verdict(Exit::Success, done))
}
