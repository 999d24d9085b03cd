//! Kernel settings that kubeadm, kube-proxy and a hardened kubelet insist on.

use async_trait::async_trait;
use serde_json::{Value, json};

use crate::changes::{Change, FileChange};
use crate::checks::finding::UNKNOWN_KUBELET;
use crate::checks::{Check, Finding, Observation, Trouble};
use crate::facts::Facts;
use crate::faults::{Code, Fault};
use crate::host::PUBLIC;

/// Sorts after `99-sysctl.conf`, where hardening guides turn forwarding off.
const PERSISTED: &str = "/etc/sysctl.d/99-zz-joinagent.conf";
const PERSISTED_FOR_KUBELET: &str = "/etc/sysctl.d/99-zz-joinagent-kubelet.conf";
const ROUTING: [&str; 3] =
    ["net/ipv4/ip_forward", "net/bridge/bridge-nf-call-iptables", "net/bridge/bridge-nf-call-ip6tables"];
/// With `protectKernelDefaults`, the kubelet exits rather than set these itself.
const PROTECTED: [(&str, &str); 4] = [
    ("vm/overcommit_memory", "1"),
    ("vm/panic_on_oom", "0"),
    ("kernel/panic", "10"),
    ("kernel/panic_on_oops", "1"),
];

#[derive(PartialEq)]
pub enum Sysctls {
    Routing,
    Protected,
}

fn current(facts: &Facts, key: &str) -> Option<String> {
    facts.files.peek(&format!("/proc/sys/{key}"))
}

/// Keys have slashes, which sysctl.d accepts too, since an interface's name may hold a dot.
async fn wanted(facts: &Facts, which: &Sysctls) -> Option<Vec<(String, &'static str)>> {
    let mut wanted = Vec::new();
    if *which == Sysctls::Routing && !facts.features.prepares_kernel {
        wanted.extend(ROUTING.map(|key| (key.to_owned(), "1")));
        let settings = &facts.settings;
        if settings.node.ip.iter().any(|it| it.0.addr().is_ipv6())
            || settings.cluster.server.as_ref().is_some_and(|it| it.host.contains(':'))
        {
            // A forwarding interface drops the default route that it learnt, unless it is told not to.
            let interfaces = facts.files.list("/proc/sys/net/ipv6/conf").into_iter();
            let keys = interfaces.map(|dir| format!("{}/accept_ra", dir.trim_start_matches("/proc/sys/")));
            let is_listening = |key: &String| current(facts, key).is_some_and(|value| value != "0");
            let has_device = |key: &String| {
                key.split('/')
                    .nth(3)
                    .is_some_and(|name| facts.files.exists(&format!("/sys/class/net/{name}/device")))
            };
            wanted.extend(keys.filter(|key| is_listening(key) && has_device(key)).map(|key| (key, "2")));
            wanted.extend(["all", "default"].map(|scope| (format!("net/ipv6/conf/{scope}/forwarding"), "1")));
        }
    }
    if *which == Sysctls::Protected && facts.kubelet_setting("protectKernelDefaults").await? == true {
        wanted.extend(PROTECTED.map(|(key, value)| (key.to_owned(), value)));
    }
    // An absent key belongs to a module, and is that check's to name.
    let has_bridge = facts.files.exists("/sys/module/br_netfilter");
    wanted.retain(|(key, _)| current(facts, key).is_some() || (has_bridge && key.contains("bridge")));
    Some(wanted)
}

#[async_trait(?Send)]
impl Check for Sysctls {
    async fn inputs(&self, facts: &Facts) -> Option<Value> {
        Some(json!(wanted(facts, self).await?))
    }

    async fn observe(&self, facts: &Facts) -> Observation {
        let wanted = wanted(facts, self).await.ok_or(Trouble::Undecided(UNKNOWN_KUBELET))?;
        let wrong = Vec::from_iter(
            wanted.iter().filter(|(key, value)| current(facts, key).is_some_and(|it| it != *value)),
        );
        let path = if *self == Sysctls::Routing { PERSISTED } else { PERSISTED_FOR_KUBELET };
        let saved = facts.files.read(path)?.unwrap_or_default();
        let lines = Vec::from_iter(wanted.iter().map(|(key, value)| format!("{key} = {value}\n")));
        if wrong.is_empty() && lines.iter().all(|line| saved.contains(line)) {
            return Ok(Vec::new());
        }
        let shown =
            Vec::from_iter(wrong.iter().map(|(key, value)| format!("{}={value}", key.replace('/', "."))));
        let fault = Fault::new(Code::SysctlUnset, format!("not set: {}", shown.join(", ")))
            .remedy("Set them, and keep them in /etc/sysctl.d")
            .command(format!("sysctl -w {}", shown.join(" ")));
        let file = FileChange::new(path, format!("# Written by joinagent.\n{}", lines.concat()), PUBLIC);
        let settings =
            wrong.iter().map(|(key, value)| Change::Sysctl { key: key.clone(), value: value.to_string() });
        let mut names: Vec<&str> = wanted.iter().filter_map(|(key, _)| key.rsplit('/').next()).collect();
        names.dedup();
        // Some pod networks need no bridge settings, and a running node shows that.
        let finding = Finding::fault(fault)
            .blocking_if(!facts.lifecycle.has_registered() || shown.iter().any(|it| it.contains("forward")))
            .quiet_if(wrong.is_empty())
            .set_up_by(
                format!("set {}, also for later boots", names.join(", ")),
                [file.into()].into_iter().chain(settings).collect(),
            );
        Ok(vec![finding.as_setup_if(!facts.lifecycle.is_member())])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::testing::assert_repairs;
    use crate::config::Distribution;
    use crate::host::fake::Scratch;

    async fn persisted(distribution: Distribution, config: &str) -> String {
        let scratch = Scratch::new();
        for key in ["net/ipv4/ip_forward", "net/ipv6/conf/all/forwarding", "kernel/panic"] {
            scratch.write(&format!("/proc/sys/{key}"), "0\n");
        }
        scratch.write("/proc/sys/net/ipv6/conf/eth0/accept_ra", "1\n");
        scratch.write("/sys/class/net/eth0/device", "");
        let (name, path) = if config.contains("cis") {
            ("kubelet sysctls", PERSISTED_FOR_KUBELET)
        } else {
            ("sysctls", PERSISTED)
        };
        assert_repairs(name, Code::SysctlUnset, &scratch, &mut Facts::sample(&scratch, distribution, config))
            .await;
        scratch.read(path).lines().skip(1).collect::<Vec<_>>().join("; ")
    }

    #[tokio::test]
    async fn only_what_this_node_needs_is_set() {
        assert_eq!(persisted(Distribution::Kubeadm, "").await, "net/ipv4/ip_forward = 1");
        assert_eq!(
            persisted(Distribution::Rke2, "cluster: {extra_config: {profile: cis}}").await,
            "kernel/panic = 10"
        );
        assert_eq!(
            persisted(Distribution::Kubeadm, "node: {ip: '2001:db8::/64'}").await,
            "net/ipv4/ip_forward = 1; net/ipv6/conf/eth0/accept_ra = 2; net/ipv6/conf/all/forwarding = 1"
        );
    }
}
