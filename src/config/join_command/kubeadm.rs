use serde_json::{Value, json};

use super::shell::{self, Argument, Command};
use super::{JoinCommandError, append, ignore};

const SWITCHES: [&str; 4] =
    ["dry-run", "control-plane", "experimental-control-plane", "discovery-token-unsafe-skip-ca-verification"];

pub fn expand(command: &Command) -> Result<Value, JoinCommandError> {
    let words = match command.arguments.split_first() {
        Some((verb, words)) if verb == "join" => words,
        Some((verb, _)) if verb == "init" => return Err(JoinCommandError::ServerLine("kubeadm init")),
        _ => return Err(JoinCommandError::NotAJoin),
    };
    let mut tree = json!({"cluster": {"distribution": "kubeadm"}});
    for argument in shell::arguments(words, &SWITCHES)? {
        let cluster = &mut tree["cluster"];
        let (name, value) = match argument {
            Argument::Word(server) if cluster.get("server").is_none() => {
                cluster["server"] = server.into();
                continue;
            }
            Argument::Word(_) => return Err(JoinCommandError::Stray),
            Argument::Flag(name, value) => (name, value),
        };
        match name.as_str() {
            "token" | "discovery-token" => cluster["token"] = value.into(),
            "discovery-token-ca-cert-hash" => {
                value.split(',').for_each(|pin| append(&mut cluster["ca_hashes"], pin))
            }
            "discovery-token-unsafe-skip-ca-verification" => {
                cluster["extra_config"]["discovery"]["bootstrapToken"]["unsafeSkipCAVerification"] =
                    (value == "true").into();
            }
            "cri-socket" => cluster["extra_config"]["nodeRegistration"]["criSocket"] = value.into(),
            "ignore-preflight-errors" => {
                let ignored = &mut cluster["extra_config"]["nodeRegistration"]["ignorePreflightErrors"];
                value.split(',').for_each(|check| append(ignored, check));
            }
            "node-name" => tree["node"]["name"] = value.into(),
            "control-plane" | "experimental-control-plane" | "certificate-key" => {
                return Err(JoinCommandError::ServerLine("--control-plane"));
            }
            "v" => ignore(&mut tree, "--v"),
            _ => return Err(JoinCommandError::Unsupported(format!("--{name}"))),
        }
    }
    Ok(tree)
}
