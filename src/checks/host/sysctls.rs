//! Kernel settings that kubeadm, kube-proxy and a hardened kubelet insist on.

use crate::checks::prelude::*;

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

/// Keys have slashes, which sysctl.d accepts too, since an interface's name may hold a dot.
type Wanted = Vec<(String, &'static str)>;

fn current(facts: &Facts, key: &str) -> Option<String> {
    facts.files.peek(&format!("/proc/sys/{key}"))
}

/// A forwarding interface drops the default route that it learnt, unless it is told not to.
fn for_advertisements(facts: &Facts) -> Wanted {
    let names = facts.files.list("/proc/sys/net/ipv6/conf");
    let nics = names
        .iter()
        .filter_map(|dir| dir.rsplit('/').next())
        .filter(|name| facts.files.exists(&format!("/sys/class/net/{name}/device")));
    let keys = nics.map(|name| format!("net/ipv6/conf/{name}/accept_ra"));
    keys.filter(|key| current(facts, key).is_some_and(|value| value != "0")).map(|key| (key, "2")).collect()
}

/// `None` while the cluster's ranges matter and are not known.
async fn for_routing(facts: &Facts) -> Option<Wanted> {
    let (Facts { files, settings, .. }, advertisements) = (facts, for_advertisements(facts));
    let has_ipv6 = settings.cluster.server.as_ref().is_some_and(|it| it.host.contains(':'))
        || settings.node.ip.iter().any(|it| it.0.addr().is_ipv6());
    // k3s and RKE2 turn forwarding on themselves, and leave its consequence to others.
    if facts.features.prepares_kernel {
        let forwards = match facts.lifecycle.is_member() {
            _ if advertisements.is_empty() || has_ipv6 => true,
            true => current(facts, "net/ipv6/conf/all/forwarding").as_deref() == Some("1"),
            false => facts.server().await.ok()?.ranges.iter().any(|it| it.addr().is_ipv6()),
        };
        return Some(if forwards { advertisements } else { Vec::new() });
    }
    let mut wanted = Vec::from(ROUTING.map(|key| (key.to_owned(), "1")));
    if has_ipv6 {
        wanted.extend(advertisements);
        wanted.extend(["all", "default"].map(|scope| (format!("net/ipv6/conf/{scope}/forwarding"), "1")));
    }
    // An absent key belongs to a module, and is that check's to name.
    let has_bridge = files.exists("/sys/module/br_netfilter");
    wanted.retain(|(key, _)| current(facts, key).is_some() || (has_bridge && key.contains("bridge")));
    Some(wanted)
}

async fn for_kubelet(facts: &Facts) -> Option<Wanted> {
    let is_protected = facts.kubelet_setting("protectKernelDefaults").await? == true;
    let present = PROTECTED.into_iter().filter(|(key, _)| is_protected && current(facts, key).is_some());
    Some(present.map(|(key, value)| (key.to_owned(), value)).collect())
}

pub async fn routing_inputs(facts: &Facts) -> Option<Value> {
    Some(json!(for_routing(facts).await?))
}

pub async fn routing(facts: &Facts) -> Observation {
    let mut wanted =
        for_routing(facts).await.ok_or(Trouble::Undecided("the cluster's ranges are not known"))?;
    // Their agent turns it on only as it starts.
    if facts.features.prepares_kernel
        && facts.lifecycle.is_member()
        && current(facts, ROUTING[0]).as_deref() == Some("0")
        && facts.unit(&facts.layout.unit).await?.is_active()
    {
        wanted.push((ROUTING[0].to_owned(), "1"));
    }
    judge(facts, PERSISTED, &wanted)
}

pub async fn protected_inputs(facts: &Facts) -> Option<Value> {
    Some(json!(for_kubelet(facts).await?))
}

pub async fn protected(facts: &Facts) -> Observation {
    judge(facts, PERSISTED_FOR_KUBELET, &for_kubelet(facts).await.ok_or(Trouble::Undecided(UNKNOWN_KUBELET))?)
}

fn judge(facts: &Facts, path: &str, wanted: &Wanted) -> Observation {
    let is_wrong = |(key, value): &&(String, &str)| current(facts, key).is_some_and(|it| it != *value);
    let wrong = Vec::from_iter(wanted.iter().filter(is_wrong));
    let saved = facts.files.read(path)?.unwrap_or_default();
    let lines = Vec::from_iter(wanted.iter().map(|(key, value)| format!("{key} = {value}\n")));
    if wrong.is_empty() && lines.iter().all(|line| saved.contains(line)) {
        return Ok(Vec::new());
    }
    let shown = Vec::from_iter(wrong.iter().map(|(key, value)| format!("{}={value}", key.replace('/', "."))));
    let fault = fault!(Code::SysctlUnset, "not set: {}", shown.join(", "))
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
    finding.setup_if(!facts.lifecycle.is_member()).into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::testing::*;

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
        assert_repairs(name, Code::SysctlUnset, &scratch, &mut scratch.facts(distribution, config)).await;
        scratch.read(path).lines().skip(1).collect::<Vec<_>>().join("; ")
    }

    #[tokio::test]
    async fn only_what_this_node_needs_is_set() {
        assert_eq!(persisted(Kubeadm, "").await, "net/ipv4/ip_forward = 1");
        assert_eq!(persisted(Rke2, "cluster: {extra_config: {profile: cis}}").await, "kernel/panic = 10");
        assert_eq!(
            persisted(Kubeadm, "node: {ip: '2001:db8::/64'}").await,
            "net/ipv4/ip_forward = 1; net/ipv6/conf/eth0/accept_ra = 2; net/ipv6/conf/all/forwarding = 1"
        );
    }

    #[tokio::test]
    async fn k3s_keeps_the_routers_advertisements_in_a_cluster_with_ipv6() {
        for (range, accept_ra) in [("10.42.0.0/16", "1"), ("2001:db8::/56", "2")] {
            let scratch = Scratch::new();
            scratch.write("/proc/sys/net/ipv6/conf/eth0/accept_ra", "1");
            scratch.write("/sys/class/net/eth0/device", "");
            let told = ServerFacts { ranges: vec![range.parse().unwrap()], ..ServerFacts::default() };
            check("sysctls", &scratch.facts(K3s, "").knowing(told)).await;
            assert_eq!(scratch.read("/proc/sys/net/ipv6/conf/eth0/accept_ra"), accept_ra);
        }
    }
}
