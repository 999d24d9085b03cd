//! A pasted join line, turned into configuration. The line is parsed, never run.

mod advice;
mod kubeadm;
mod rancher;
mod shell;
#[cfg(test)]
mod tests;

use serde_json::{Value, json};

use super::Distribution;
use rancher::Installer;
use shell::Command;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum JoinCommandError {
    #[error("the line is longer than 16 KiB")]
    TooLong,
    #[error("the line has a quote that is never closed; paste all of it")]
    UnclosedQuote,
    #[error("`{0}` holds a placeholder or a shell variable; fill in the real value")]
    Placeholder(String),
    #[error(
        "this line sets up a server ({0}); joinagent joins only workers, so paste the line for an agent or a worker"
    )]
    ServerLine(&'static str),
    #[error("expected a line with `kubeadm join`, `k3s agent`, `rke2 agent`, or the k3s or RKE2 installer")]
    NotAJoin,
    #[error("this is a line of {}; {}", .0.name, .0.advice)]
    OtherTool(&'static advice::Tool),
    #[error("the line also runs {0}; {advice}", advice = advice::on_command(.0))]
    OtherCommand(&'static str),
    #[error("the line joins twice; keep one of its commands")]
    Twice,
    #[error("the line gives no {0}; add {1}")]
    Missing(&'static str, &'static str),
    #[error("`{0}` needs a value; write it after the flag, in the same line")]
    NoValue(String),
    #[error("`{0}` has no place in a join line; {advice}", advice = advice::on_option(.0))]
    Unsupported(String),
    #[error(
        "the line has an argument that belongs to no flag; write flags with two dashes, and put a value that has spaces in quotes"
    )]
    Stray,
}

pub fn expand(line: &str) -> Result<Value, JoinCommandError> {
    if line.len() > 16 << 10 {
        return Err(JoinCommandError::TooLong);
    }
    let commands = shell::commands(line)?;
    if let Some(tool) = commands.iter().find_map(advice::other_tool) {
        return Err(JoinCommandError::OtherTool(tool));
    }
    let installer = commands.iter().find_map(installer_of);
    let (mut tree, mut sites) = (None, Vec::new());
    for command in &commands {
        let this = match (command.program.as_str(), installer) {
            ("kubeadm", _) if command.arguments.first().is_some_and(|it| it == "reset") => {
                return Err(JoinCommandError::OtherCommand("kubeadm reset"));
            }
            ("kubeadm", _) => kubeadm::expand(command)?,
            ("k3s", _) => rancher::expand(Distribution::K3s, command, None)?,
            ("rke2", _) => rancher::expand(Distribution::Rke2, command, None)?,
            (_, Some(distribution)) if command.runs_script() => {
                rancher::expand(distribution, command, Some(Installer::Local))?
            }
            ("sh" | "bash", Some(distribution)) => {
                rancher::expand(distribution, command, Some(Installer::Piped))?
            }
            ("curl" | "wget", Some(_)) => {
                sites.extend(
                    command
                        .arguments
                        .iter()
                        .filter_map(|it| Some(url::Url::parse(it).ok()?.host_str()?.to_owned())),
                );
                continue;
            }
            (other, _) if commands.len() > 1 => {
                return Err(JoinCommandError::OtherCommand(advice::command_name(other)));
            }
            _ => return Err(JoinCommandError::NotAJoin),
        };
        if tree.replace(this).is_some() {
            return Err(JoinCommandError::Twice);
        }
    }
    let mut tree = tree.ok_or(JoinCommandError::NotAJoin)?;
    for site in sites.iter().filter(|it| !matches!(it.as_str(), "get.k3s.io" | "get.rke2.io")) {
        ignore(&mut tree, &format!("the installer from {site}"));
    }
    match &tree["cluster"] {
        // RKE2's own instructions put both in a file.
        _ if installer == Some(Distribution::Rke2) => Ok(tree),
        cluster if cluster["server"].is_null() && cluster["distribution"] == "kubeadm" => {
            Err(JoinCommandError::Missing("server", "HOST:6443 after `join`"))
        }
        cluster if cluster["server"].is_null() => {
            Err(JoinCommandError::Missing("server", "`--server https://HOST:PORT`"))
        }
        cluster if cluster["token"].is_null() && cluster["token_file"].is_null() => {
            Err(JoinCommandError::Missing("token", "it with `--token`"))
        }
        _ => Ok(tree),
    }
}

/// Keeps a part that has no effect in the settings, so that it is not dropped without a word.
fn ignore(tree: &mut Value, part: &str) {
    append(&mut tree["cluster"]["ignored"], part);
}

fn installer_of(command: &Command) -> Option<Distribution> {
    let names = |word: &str| match command.program.as_str() {
        "curl" | "wget" => command.arguments.iter().any(|url| url.contains("://") && url.contains(word)),
        _ => command.environment.iter().any(|(name, _)| name.to_ascii_lowercase().contains(word)),
    };
    [(Distribution::Rke2, "rke2"), (Distribution::K3s, "k3s")]
        .into_iter()
        .find_map(|(it, word)| names(word).then_some(it))
}

fn append(list: &mut Value, item: &str) {
    match list {
        Value::Array(items) => items.push(item.into()),
        Value::Null => *list = json!([item]),
        single => *single = json!([single, item]),
    }
}
