//! Whether the host will be able to read a clone's status.

use super::hazards::{Hazard, Kind};
use crate::host::{Files, programs};

const NEEDED: [&str; 3] = ["guest-file-open", "guest-file-read", "guest-file-close"];
const SETTINGS: [&str; 3] =
    ["/etc/sysconfig/qemu-ga", "/etc/default/qemu-guest-agent", "/etc/qemu/qemu-ga.conf"];
/// The spellings of a list, as a variable, a key or a flag, in lower case and with dashes.
const BLOCK_LISTS: [&str; 5] = ["blacklist-rpc", "blacklist", "block-rpcs", "--blacklist", "--block-rpcs"];
const ALLOW_LISTS: [&str; 2] = ["allow-rpcs", "--allow-rpcs"];

pub fn hazard(files: &Files) -> Option<Hazard> {
    let has = |name| programs::find(files, name).is_some();
    if !has("qemu-ga") {
        let summary = "no guest agent is installed, so the host cannot read a clone's status";
        return (!has("vmtoolsd") && !has("hv_kvp_daemon")).then(|| {
            Hazard::new(Kind::GuestAgent, summary, "Install qemu-guest-agent, or open-vm-tools on VMware.")
        });
    }
    SETTINGS.iter().find_map(|path| {
        let forbidden = forbidden(&files.peek(path)?).join(", ");
        let summary = format!("{path} forbids {forbidden}, so the host cannot read a clone's status");
        (!forbidden.is_empty())
            .then(|| Hazard::new(Kind::GuestAgent, summary, format!("Allow them in {path}.")))
    })
}

fn forbidden(settings: &str) -> Vec<&'static str> {
    let lines = settings.lines().map(|line| line.split('#').next().unwrap_or_default());
    let lines: Vec<String> = lines.map(|line| line.to_ascii_lowercase().replace('_', "-")).collect();
    let words = lines.iter().flat_map(|line| line.split(|c: char| c.is_whitespace() || "=,;\"'".contains(c)));
    let (mut blocked, mut allowed) = (Vec::new(), Vec::new());
    let mut is_allow_list = None;
    for word in words.filter(|word| !word.is_empty()) {
        match (word.starts_with("guest-"), is_allow_list) {
            (true, Some(true)) => allowed.push(word),
            (true, Some(false)) => blocked.push(word),
            _ if ALLOW_LISTS.contains(&word) => is_allow_list = Some(true),
            _ => is_allow_list = (BLOCK_LISTS.contains(&word) || word == "-b").then_some(false),
        }
    }
    let is_forbidden =
        |name: &&str| blocked.contains(name) || (!allowed.is_empty() && !allowed.contains(name));
    NEEDED.into_iter().filter(is_forbidden).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_of_forbidding_a_command() {
        for (settings, expected) in [
            ("BLACKLIST_RPC=guest-file-open,guest-exec", &NEEDED[..1]),
            ("BLOCK_RPCS=guest-file-open,guest-file-close,guest-file-read\r\n", &NEEDED),
            ("FILTER_RPC_ARGS=\"--allow-rpcs=guest-ping,guest-file-open\"", &NEEDED[1..]),
            ("[general]\nblock-rpcs = guest-exec;guest-file-close", &NEEDED[2..]),
            ("DAEMON_ARGS='-b guest-file-open'", &NEEDED[..1]),
            ("# BLOCK_RPCS=guest-file-open\nFILTER_RPC_ARGS=\"\"", &[]),
            ("FILTER_RPC_ARGS=--allow-rpcs=guest-file-open,guest-file-read,guest-file-close", &[]),
        ] {
            assert_eq!(forbidden(settings), expected, "{settings}");
        }
    }
}
