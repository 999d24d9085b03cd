//! A pasted join line, turned into configuration. The line is parsed, never run.

mod kubeadm;
mod rancher;
mod shell;
#[cfg(test)]
mod tests;

use serde_json::{Value, json};

use super::Distribution;
use shell::Command;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum JoinCommandError {
    #[error("the line is longer than 16 KiB")]
    TooLong,
    #[error("the line has a quote that is never closed")]
    UnclosedQuote,
    #[error("{0} holds a placeholder or a shell variable; fill in the real value")]
    Placeholder(String),
    #[error("this line sets up a server ({0}); joinagent joins only workers")]
    ServerLine(&'static str),
    #[error("expected a line with `kubeadm join`, `k3s agent`, `rke2 agent`, or the k3s or RKE2 installer")]
    NotAJoin,
    #[error("the line also runs {0}; leave that out, or make it a hook")]
    OtherCommand(&'static str),
    #[error("the line gives no {0}")]
    Missing(&'static str),
    #[error("{0} needs a value")]
    NoValue(String),
    #[error("{0} is not supported in a join line; use the config file")]
    Unsupported(String),
    #[error("the line has an argument that belongs to no flag")]
    Stray,
}

pub fn expand(line: &str) -> Result<Value, JoinCommandError> {
    if line.len() > 16 << 10 {
        return Err(JoinCommandError::TooLong);
    }
    let commands = shell::commands(line)?;
    let installer = commands.iter().find_map(installer_of);
    let mut tree = None;
    for command in &commands {
        let this = match (command.program.as_str(), installer) {
            ("kubeadm", _) => kubeadm::expand(command)?,
            ("k3s", _) => rancher::expand(Distribution::K3s, command, false)?,
            ("rke2", _) => rancher::expand(Distribution::Rke2, command, false)?,
            ("sh" | "bash", Some(distribution)) => rancher::expand(distribution, command, true)?,
            ("curl" | "wget", Some(_)) => continue,
            (other, _) if commands.len() > 1 => return Err(other_command(other)),
            _ => return Err(JoinCommandError::NotAJoin),
        };
        if tree.replace(this).is_some() {
            return Err(other_command(&command.program));
        }
    }
    let tree = tree.ok_or(JoinCommandError::NotAJoin)?;
    match &tree["cluster"] {
        cluster if cluster["server"].is_null() => Err(JoinCommandError::Missing("server")),
        cluster if cluster["token"].is_null() && cluster["token_file"].is_null() => {
            Err(JoinCommandError::Missing("token"))
        }
        _ => Ok(tree),
    }
}

/// Any other word may be the rest of a secret that has a `;` in it.
fn other_command(program: &str) -> JoinCommandError {
    const USUAL: &str = "apt apt-get cat curl dnf echo k3s kubeadm kubectl mkdir modprobe rke2 sed sleep swapoff sysctl systemctl";
    JoinCommandError::OtherCommand(USUAL.split(' ').find(|it| *it == program).unwrap_or("another command"))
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
