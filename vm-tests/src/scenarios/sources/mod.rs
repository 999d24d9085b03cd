//! The ways in which a name and a configuration reach a clone.

mod credentials;
mod drive;

use super::Scenario;
use crate::cluster::Token;
use crate::{Lab, Result, Vm, ensure, ensure_eq};

pub const ALL: &[Scenario] = &[
    Scenario::new("no-cloud-init", drive::without_cloud_init),
    Scenario::new("same-user-data", drive::with_cloud_init),
    Scenario::new("smbios-credentials", credentials::run),
];

const AS_NOBODY: &str = "setpriv --reuid nobody --regid nogroup --clear-groups";

/// All of a configuration but its token. It goes on inside `cluster`.
fn config_without_token(token: &Token) -> String {
    let server = token.join_command.split_whitespace().nth(2).unwrap_or_default();
    format!(
        "node: {{labels: {{source: platform}}}}\ncluster:\n  server: {server}\n  ca_hashes: {}\n",
        token.ca_hash
    )
}

fn joins_cleanly(lab: &Lab, vm: &Vm, token: &Token, token_file: &str) -> Result {
    let status = lab.wait_until_joined(vm)?;
    ensure!(status.faults.is_empty() && status.warnings.is_empty(), "not a clean join: {status:#?}");
    ensure_eq!(lab.cluster.node(vm.name())?.0["metadata"]["labels"]["source"], "platform");
    ensure_eq!(vm.host_name()?, vm.name());

    let search = format!(
        "grep -rlsF -D skip {} {token_file} /etc/joinagent /run/joinagent /var/lib/joinagent",
        token.secret
    );
    ensure_eq!(vm.run(&format!("{search} | sort -u"))?, token_file);
    ensure_eq!(vm.exec(&format!("{AS_NOBODY} {search}"))?.stdout, "");
    Ok(())
}
