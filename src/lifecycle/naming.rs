//! Which name the node takes, and what happens when another machine has it.

use std::time::Duration;

use crate::config::{OnNameConflict, Settings, is_node_name};
use crate::faults::{Code, Fault, fault};

/// A destroyed VM's Node stays Ready until the controller misses its heartbeats.
const LINGER: Duration = Duration::from_secs(90);
const NAME_REMEDY: &str = "Give the VM its own name in cloud-init's user-data (on Proxmox, keep the generated user-data \
    and use `cicustom vendor=`), or name it here";
pub const NAME_COMMAND: &str = "echo 'node: {name: NAME}' > /etc/joinagent/config.d/zz-name.yaml";

#[derive(Clone, Debug, PartialEq)]
pub struct Candidate {
    pub source: &'static str,
    pub name: String,
}

/// The first source with a usable name. The host name counts only when the platform is silent.
pub fn choose(settings: &Settings, platform: &[Candidate], host_name: &str) -> Result<Candidate, Fault> {
    if let Some(name) = &settings.node.name {
        return Ok(Candidate { source: "node.name", name: name.0.clone() });
    }
    let kernel = [Candidate { source: "the host name", name: host_name.to_owned() }];
    let candidates = if platform.is_empty() { &kernel } else { platform };
    let is_refused =
        |name: &str| settings.node.refuse_names.iter().any(|glob| matches(&glob.to_ascii_lowercase(), name));
    let says = |candidate: &Candidate| format!("{} says `{}`", candidate.source, candidate.name);
    let Some(chosen) = candidates.iter().find(|candidate| !is_refused(&candidate.name.to_ascii_lowercase()))
    else {
        let summary =
            format!("`{}` is a template's name, and nothing tells this VM's own", candidates[0].name);
        return Err(Fault::new(Code::HostnameDrift, summary)
            .evidence_lines(candidates.iter().map(says))
            .remedy(NAME_REMEDY)
            .see(NAME_COMMAND));
    };
    let lower = chosen.name.to_ascii_lowercase();
    let asked_for_rewrite = settings.repairs.get(&Code::HostnameInvalid).is_some_and(|on| on.0);
    let name = if asked_for_rewrite && !is_node_name(&lower) { rewritten(&lower) } else { lower };
    if is_node_name(&name) && (name == chosen.name || settings.allows_repair(Code::HostnameInvalid)) {
        return Ok(Candidate { name, ..*chosen });
    }
    Err(fault!(Code::HostnameInvalid, "`{}` cannot be a node's name", chosen.name).evidence(says(chosen)))
}

fn rewritten(name: &str) -> String {
    let plain: String =
        name.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).take(63).collect();
    plain.trim_matches('-').to_owned()
}

/// `*` stands for any text.
pub fn matches(glob: &str, text: &str) -> bool {
    match glob.split_once('*') {
        None => glob == text,
        Some((head, tail)) => text.strip_prefix(head).is_some_and(|rest| {
            (0..=rest.len()).any(|skip| rest.get(skip..).is_some_and(|rest| matches(tail, rest)))
        }),
    }
}

pub fn with_suffix(name: &str, suffix: &str) -> String {
    let room = 63usize.saturating_sub(suffix.len() + 1);
    format!("{}-{suffix}", name.get(..room).unwrap_or(name).trim_end_matches(['-', '.']))
}

/// Who has the name in the cluster.
#[derive(Clone, Debug, PartialEq)]
pub enum Holder {
    Free,
    Ours {
        is_ready: bool,
    },
    /// `description` is evidence that tells the holder from this machine.
    Held {
        is_ready: bool,
        /// Its kubelet still reports, Ready or not.
        is_live: bool,
        description: String,
    },
    Unknown,
}

#[derive(Debug, PartialEq)]
pub enum Claim {
    Go,
    GoWithWarning(Fault),
    Rename,
    Refuse(Fault),
}

/// `contested_for` is how long the name has been seen with a Ready holder.
pub fn claim(
    name: &str,
    holder: &Holder,
    has_node_password: bool,
    policy: OnNameConflict,
    contested_for: Duration,
) -> Claim {
    let Holder::Held { is_ready, description, .. } = holder else { return Claim::Go };
    let taken = |summary: String| Fault::new(Code::NodeNameTaken, summary).evidence(description);
    match (is_ready, has_node_password) {
        (true, _) if policy == OnNameConflict::Rename => Claim::Rename,
        (true, _) => Claim::Refuse(
            taken(format!("another machine is Ready as `{name}`"))
                .remedy("Give this machine another name (node.name) or, if that one is gone for good")
                .command(format!("kubectl delete node {name}"))
                .retryable(contested_for < LINGER),
        ),
        (false, false) => Claim::GoWithWarning(
            taken(format!("this machine takes over the Node `{name}`, whose holder was not Ready"))
                .remedy("Make sure that the earlier machine stays off. Its labels and taints remain")
                .see(format!("kubectl describe node {name}")),
        ),
        // The node password decides.
        (false, true) => Claim::Go,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::settings;

    fn chosen(config: &str, platform: &[&str], host_name: &str) -> Result<String, Code> {
        let platform: Vec<_> =
            platform.iter().map(|name| Candidate { source: "test", name: name.to_string() }).collect();
        choose(&settings(config), &platform, host_name).map(|it| it.name).map_err(|fault| fault.code)
    }

    #[test]
    fn the_first_source_that_knows_the_vm_wins() {
        assert_eq!(chosen("node: {name: ubuntu}", &["vm-1"], "host"), Ok("ubuntu".to_owned()));
        assert_eq!(chosen("", &["K3s-Template", "vm-1"], "host"), Ok("vm-1".to_owned()));
        assert_eq!(chosen("", &[], "Host-7"), Ok("host-7".to_owned()));
    }

    #[test]
    fn a_templates_name_is_refused() {
        assert_eq!(chosen("", &["k3s-template"], "base"), Err(Code::HostnameDrift));
        assert_eq!(chosen("", &[], "localhost.localdomain"), Err(Code::HostnameDrift));
        assert_eq!(chosen("node: {refuse_names: 'gold*'}", &[], "golden"), Err(Code::HostnameDrift));
        assert_eq!(chosen("", &[], "ubuntu-7"), Ok("ubuntu-7".to_owned()));
    }

    #[test]
    fn only_capitals_are_rewritten_unasked() {
        assert_eq!(chosen("", &["GPU_node_1"], ""), Err(Code::HostnameInvalid));
        let opted_in = "repairs: {hostname-invalid: true}";
        assert_eq!(chosen(opted_in, &["GPU_node_1"], ""), Ok("gpu-node-1".to_owned()));
        assert_eq!(chosen(opted_in, &["gpu-node-1"], ""), Ok("gpu-node-1".to_owned()));
        assert_eq!(chosen("repairs: {hostname-invalid: false}", &["Worker"], ""), Err(Code::HostnameInvalid));
    }

    #[test]
    fn a_suffix_keeps_the_name_valid() {
        assert!(is_node_name(&with_suffix(&format!("{}.{}", "a".repeat(53), "b".repeat(9)), "12345678")));
        assert_eq!(with_suffix("worker", "1a2b"), "worker-1a2b");
    }

    #[test]
    fn a_ready_holder_is_waited_out_for_ninety_seconds() {
        let holder = Holder::Held { is_ready: true, is_live: true, description: String::new() };
        for (second, retryable) in [(89, true), (90, false)] {
            let claim = claim("a", &holder, true, OnNameConflict::Wait, Duration::from_secs(second));
            assert!(matches!(claim, Claim::Refuse(fault) if fault.retryable == retryable));
        }
        assert_eq!(claim("a", &holder, true, OnNameConflict::Rename, Duration::ZERO), Claim::Rename);
    }

    #[test]
    fn kubeadm_replaces_a_holder_that_is_not_ready() {
        let holder = Holder::Held { is_ready: false, is_live: true, description: String::new() };
        let claim = claim("a", &holder, false, OnNameConflict::Wait, Duration::ZERO);
        assert!(matches!(claim, Claim::GoWithWarning(_)));
    }
}
