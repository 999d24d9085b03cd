//! The lines of k3s and RKE2: `k3s agent ...`, or the installer piped to a shell.

use serde_json::{Value, json};

use super::shell::{self, Argument, Command};
use super::{JoinCommandError, append, ignore};
use crate::config::Distribution;

const SWITCHES: [&str; 12] = [
    "with-node-id",
    "selinux",
    "debug",
    "docker",
    "rootless",
    "prefer-bundled-bin",
    "protect-kernel-defaults",
    "disable-default-registry-endpoint",
    "disable-apiserver-lb",
    "enable-pprof",
    "nonroot-devices",
    "cluster-init",
];
const SERVER_FLAGS: [&str; 6] =
    ["cluster-init", "datastore-endpoint", "tls-san", "disable", "cluster-cidr", "write-kubeconfig-mode"];

#[derive(Clone, Copy, PartialEq)]
pub enum Installer {
    Piped,
    /// A copy on the machine, as in an air gap.
    Local,
}

pub fn expand(
    distribution: Distribution,
    command: &Command,
    installer: Option<Installer>,
) -> Result<Value, JoinCommandError> {
    let (is_installer, mut installs) = (installer.is_some(), true);
    let prefix = distribution.to_string().to_ascii_uppercase();
    let mut tree = json!({"cluster": {"distribution": distribution}});
    let mut words = Vec::new();
    for (name, value) in &command.environment {
        let installer_key = name.strip_prefix(&format!("INSTALL_{prefix}_"));
        match (installer_key, name.strip_prefix(&format!("{prefix}_"))) {
            (Some("EXEC" | "TYPE"), _) => {
                words.extend(shlex::split(value).ok_or(JoinCommandError::UnclosedQuote)?)
            }
            (Some("VERSION"), _) => {
                tree["install"]["version"] = value.replace("%2B", "+").replace("%2b", "+").into()
            }
            (Some("BIN_DIR"), _) => tree["install"]["bin_dir"] = value.as_str().into(),
            (Some("ARTIFACT_URL"), _) => tree["install"]["url"] = value.as_str().into(),
            (Some("SKIP_DOWNLOAD"), _) if installer == Some(Installer::Local) && value != "false" => {
                installs = false
            }
            // The server's version stands in for a channel, which could run ahead of the cluster.
            (Some("CHANNEL" | "METHOD" | "ARTIFACT_PATH" | "SELINUX_WARN"), _) => {
                ignore(&mut tree, &format!("{name}={value}"))
            }
            (Some(key), _)
                if key.starts_with("SKIP_") || matches!(key, "CHANNEL_URL" | "SYMLINK" | "FORCE_RESTART") =>
            {
                ignore(&mut tree, name)
            }
            (None, Some("KUBECONFIG_MODE")) => ignore(&mut tree, name),
            (None, Some("URL")) => apply(&mut tree, "server", value)?,
            (
                None,
                Some(key @ ("TOKEN" | "TOKEN_FILE" | "NODE_NAME" | "RESOLV_CONF" | "SELINUX" | "DEBUG")),
            ) => {
                apply(&mut tree, &key.to_ascii_lowercase().replace('_', "-"), value)?;
            }
            _ => match name.to_ascii_lowercase().as_str() {
                "http_proxy" => tree["network"]["proxy"]["http"] = value.as_str().into(),
                "https_proxy" => tree["network"]["proxy"]["https"] = value.as_str().into(),
                "no_proxy" => tree["network"]["proxy"]["no_proxy"] = value.split(',').collect(),
                _ => return Err(JoinCommandError::Unsupported(name.clone())),
            },
        }
    }
    let belongs_to_shell = |word: &&String| {
        is_installer && (matches!(word.as_str(), "-s" | "-" | "--" | "-x" | "-e") || word.ends_with(".sh"))
    };
    words.extend(command.arguments.iter().skip_while(belongs_to_shell).cloned());

    let has_url = !tree["cluster"]["server"].is_null();
    // RKE2's installer makes a server whatever the URL.
    let mut is_agent = is_installer && has_url && distribution == Distribution::K3s;
    for argument in shell::arguments(&words, &SWITCHES)? {
        match argument {
            Argument::Word(role) if role == "agent" => is_agent = true,
            Argument::Word(role) if role == "server" => return Err(JoinCommandError::ServerLine("`server`")),
            Argument::Word(_) => return Err(JoinCommandError::Stray),
            Argument::Flag(name, value) => apply(&mut tree, &name, &value)?,
        }
    }
    match (is_agent, is_installer) {
        (false, true) => {
            let reason = if distribution == Distribution::K3s {
                "the installer does so without K3S_URL"
            } else {
                "the installer does so without INSTALL_RKE2_TYPE=agent"
            };
            return Err(JoinCommandError::ServerLine(reason));
        }
        (false, false) => return Err(JoinCommandError::NotAJoin),
        (true, true) if installs && tree["install"]["version"].is_null() => {
            tree["install"]["version"] = "server".into()
        }
        (true, _) => {}
    }
    Ok(tree)
}

fn apply(tree: &mut Value, flag: &str, value: &str) -> Result<(), JoinCommandError> {
    match flag {
        "server" | "s" => tree["cluster"]["server"] = value.into(),
        "token" | "t" => tree["cluster"]["token"] = value.into(),
        "token-file" => tree["cluster"]["token_file"] = value.into(),
        "node-name" => tree["node"]["name"] = value.into(),
        "node-ip" | "i" => tree["node"]["ip"] = value.split(',').collect(),
        "node-taint" => value.split(',').for_each(|taint| append(&mut tree["node"]["taints"], taint)),
        "node-label" => {
            for (key, value) in value.split(',').map(|label| label.split_once('=').unwrap_or((label, ""))) {
                tree["node"]["labels"][key] = value.into();
            }
        }
        "config" | "c" => return Err(JoinCommandError::Unsupported("--config".to_owned())),
        _ if SERVER_FLAGS.contains(&flag) => {
            return Err(JoinCommandError::ServerLine("it has a flag that only servers take"));
        }
        _ => match &mut tree["cluster"]["extra_config"][flag] {
            slot if SWITCHES.contains(&flag) => *slot = matches!(value, "true" | "1").into(),
            slot if slot.is_null() && !flag.ends_with("-arg") => *slot = value.into(),
            slot => append(slot, value),
        },
    }
    Ok(())
}
