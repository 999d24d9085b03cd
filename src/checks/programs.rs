//! The programs are there, at a version that the server accepts.

use semver::Version;

use crate::checks::prelude::*;
use crate::facts::{credentials, parse_version};
use crate::host::packages;

/// What kubeadm's preflight insists on, each with the first minor version that no longer does.
const PREFLIGHT_TOOLS: [(&str, &str, u64); 5] = [
    ("mount", "mount", u64::MAX),
    ("conntrack", "conntrack", 32),
    ("iptables", "iptables", 32),
    ("ip", "iproute2", 32),
    ("crictl", "cri-tools", 31),
];

fn missing(facts: &Facts, name: &str, package: &str) -> Finding {
    let fault = fault!(Code::BinaryMissing, "{name} is not installed").remedy("Add it to the template");
    Finding::fault(fault.commands(packages::install_command(&facts.files, package)))
}

/// The kubelet may trail the API server by three minor versions (two before 1.25), and never lead.
fn skew(program: &str, local: &Version, server: &Version) -> Option<Fault> {
    let allowed = if local.minor < 25 { 2 } else { 3 };
    let relation = match server.minor.checked_sub(local.minor) {
        None => "newer than",
        Some(behind) if behind > allowed => "too far behind",
        Some(_) => return None,
    };
    let fault = fault!(Code::VersionSkew, "{program} v{local} is {relation} the server's v{server}");
    let remedy = format!("Put {program} {}.{} in the template, and pin it. See", server.major, server.minor);
    Some(fault.remedy(remedy).see("kubectl version"))
}

async fn server_version(facts: &Facts) -> Option<Version> {
    let told = match credentials::own(facts) {
        Some(own) => own.look(facts).await.ok()?.client.version().await.ok()?,
        None => facts.server().await.ok()?.version.clone()?,
    };
    parse_version(&told)
}

pub async fn observe(facts: &Facts) -> Observation {
    let distribution = facts.distribution.to_string();
    let kubelet = facts.features.kubelet;
    if facts.program(kubelet).is_none() && facts.settings.install.version.is_some() {
        return Ok(Vec::new());
    }
    let absent = [kubelet, &distribution].into_iter().find(|name| facts.program(name).is_none());
    if let Some(name) = absent {
        let fault = fault!(Code::BinaryMissing, "{name} is not installed")
            .remedy("Add it to the template, or for k3s and RKE2 set install.version.");
        return Ok(vec![if facts.features.join_tool.is_some() {
            missing(facts, name, name)
        } else {
            Finding::fault(fault)
        }]);
    }
    let needs_kubeadm = facts.features.join_tool.is_some() && !facts.lifecycle.has_registered();
    let kubeadm = async { if needs_kubeadm { Some(facts.version_of("kubeadm").await) } else { None } };
    let (local, kubeadm, server) = tokio::join!(facts.version_of(kubelet), kubeadm, server_version(facts));
    let local = local?;
    let mut findings: Vec<Finding> = server
        .as_ref()
        .and_then(|server| skew(kubelet, &local, server))
        .map(Finding::fault)
        .into_iter()
        .collect();
    let Some(kubeadm) = kubeadm.transpose()? else { return Ok(findings) };
    if let Some(server) = server.filter(|server| server.minor != kubeadm.minor && findings.is_empty()) {
        let summary = format!("kubeadm v{kubeadm} is not of the cluster's minor version, v{server}");
        findings.push(Finding::warning(Fault::new(Code::VersionSkew, summary)));
    }
    let ignored = facts.agent_setting("nodeRegistration")["ignorePreflightErrors"].to_string().to_lowercase();
    let is_ignored =
        |tool: &str| ignored.contains("\"all\"") || ignored.contains(&format!("\"fileexisting-{tool}\""));
    let needed =
        PREFLIGHT_TOOLS.iter().filter(|(tool, _, until)| kubeadm.minor < *until && !is_ignored(tool));
    findings.extend(
        needed
            .filter(|(tool, ..)| facts.program(tool).is_none())
            .map(|(tool, package, _)| missing(facts, tool, package)),
    );
    Ok(findings)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::testing::*;

    #[test]
    fn the_skew_policy() {
        let server = parse_version("v1.33.1+k3s1").unwrap();
        for (local, is_refused) in [("1.34.0", true), ("1.33.9", false), ("1.30.0", false), ("1.29.9", true)]
        {
            assert_eq!(skew("k3s", &local.parse().unwrap(), &server).is_some(), is_refused, "{local}");
        }
    }

    #[tokio::test]
    async fn an_installed_program_that_leads_the_server_is_refused() {
        let scratch = Scratch::new();
        scratch.program("k3s", "echo 'k3s version v1.35.0+k3s1 (abc)'; echo go version go1.25");
        let told = ServerFacts { version: Some("v1.34.3+k3s1".to_owned()), ..ServerFacts::default() };
        assert_eq!(seen("programs", &scratch.facts(K3s, "").knowing(told)).await.0, [Code::VersionSkew]);
    }

    #[tokio::test]
    async fn only_an_old_kubeadm_needs_its_tools() {
        for (version, expected) in [("v1.30.3", 4), ("v1.33.0", 0)] {
            let scratch = Scratch::new();
            ["kubeadm", "kubelet", "mount"]
                .iter()
                .for_each(|name| scratch.program(name, &format!("echo {version}")));
            let told = ServerFacts { version: Some(version.to_owned()), ..ServerFacts::default() };
            let facts = scratch.facts(Kubeadm, "").knowing(told);
            assert_eq!(seen("programs", &facts).await, (vec![Code::BinaryMissing; expected], vec![]));
        }
    }
}
