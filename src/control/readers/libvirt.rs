//! A libvirt domain's guest agent, whose socket libvirt holds.

use std::process::{Output, Stdio};
use std::time::Duration;

use serde_json::{Value, json};
use tokio::process::Command;

use super::protocol::{self, Commands};
use super::{Channel, Obstacle};

const REPLY_SECONDS: &str = "10";
/// Leaves time for a connection over SSH.
const VIRSH_TIMEOUT: Duration = Duration::from_secs(25);
const REFUSALS: [&str; 6] = [
    "Permission denied",
    "authentication",
    "access denied",
    "read only access",
    "no connection driver",
    "not supported by the connection driver",
];

pub async fn virsh(uri: Option<&str>, arguments: &[&str]) -> Result<Output, Obstacle> {
    let mut virsh = Command::new("virsh");
    virsh
        .args(uri.map(|uri| format!("--connect={uri}")))
        .args(arguments)
        // Its errors are told apart by their words.
        .env("LC_ALL", "C")
        .stdin(Stdio::null())
        .kill_on_drop(true);
    tokio::time::timeout(VIRSH_TIMEOUT, virsh.output())
        .await
        .map_err(|_| Obstacle::Hypervisor("libvirt does not answer".to_owned()))?
        .map_err(|error| Obstacle::WrongCall(format!("cannot run virsh, libvirt's client: {error}")))
}

pub struct Domain {
    pub name: String,
    pub uri: Option<String>,
}

#[async_trait::async_trait]
impl Channel for Domain {
    async fn read(&mut self, path: &'static str, limit: usize) -> Result<Vec<u8>, Obstacle> {
        protocol::read(self, path, limit).await
    }
}

#[async_trait::async_trait]
impl Commands for Domain {
    async fn execute(&mut self, request: Value) -> Result<Value, Obstacle> {
        let (domain, request) = (format!("--domain={}", self.name), request.to_string());
        let output = virsh(
            self.uri.as_deref(),
            &["qemu-agent-command", &domain, "--timeout", REPLY_SECONDS, &request],
        )
        .await?;
        if output.status.success() {
            return Ok(serde_json::from_slice(&output.stdout).unwrap_or_default());
        }
        self.failure(&String::from_utf8_lossy(&output.stderr))
    }
}

impl Domain {
    /// An error of the guest agent's own becomes the reply that it was.
    fn failure(&self, stderr: &str) -> Result<Value, Obstacle> {
        let lines: Vec<_> = stderr.trim().lines().map(|line| line.trim_start_matches("error: ")).collect();
        let words = lines.join("; ");
        let says = |text: &str| words.contains(text);
        if let Some((_, rest)) = words.split_once("unable to execute QEMU agent command") {
            return Ok(json!({"error": {"desc": rest.split_once("': ").map_or(rest, |(_, desc)| desc)}}));
        }
        Err(match () {
            () if says("domain is not running") => Obstacle::Stopped,
            () if says("guest agent is not configured") => Obstacle::NoChannel(format!(
                "virt-xml {} --add-device --channel unix,target.type=virtio,target.name=org.qemu.guest_agent.0",
                self.name
            )),
            () if says("Guest agent is not responding") || says("guest agent command timed out") => {
                Obstacle::Silent
            }
            () if says("failed to get domain") => Obstacle::Hypervisor(format!(
                "libvirt has no domain `{}`; is --connect right? See: virsh list --all",
                self.name
            )),
            () if REFUSALS.into_iter().any(says) => Obstacle::WrongCall(format!("libvirt refuses: {words}")),
            () => Obstacle::Hypervisor(format!("virsh failed: {words}")),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_denial_in_the_guest_is_not_one_of_libvirts() {
        let domain = Domain { name: "a".to_owned(), uri: None };
        let of_guest = "error: internal error: unable to execute QEMU agent command 'guest-file-open': \
            failed to open file '/a' (mode: 'r'): Permission denied\n";
        let reply = domain.failure(of_guest).unwrap();
        assert_eq!(reply["error"]["desc"], "failed to open file '/a' (mode: 'r'): Permission denied");
        let of_host = "error: failed to connect to the hypervisor\n\
            error: Failed to connect socket to '/run/libvirt/libvirt-sock': Permission denied\n";
        assert!(matches!(domain.failure(of_host), Err(Obstacle::WrongCall(_))));
    }
}
