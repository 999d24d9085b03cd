//! The programs are there, at a version that the server accepts.

use async_trait::async_trait;
use semver::Version;

use super::{Check, Finding, Mode, Observation};
use crate::cluster::{Job, Phase, credentials, parse_version};
use crate::faults::{Code, Fault};

/// What kubeadm's preflight insists on, each with the first minor version that no longer does.
const PREFLIGHT_TOOLS: [(&str, &str, u64); 5] = [
    ("mount", "mount", u64::MAX),
    ("conntrack", "conntrack", 32),
    ("iptables", "iptables", 32),
    ("ip", "iproute2", 32),
    ("crictl", "cri-tools", 31),
];

pub struct Programs;

fn missing(name: &str, package: &str) -> Finding {
    let remedy = format!("Add it to the template: apt-get install {package}");
    Finding::fault(Fault::new(Code::BinaryMissing, format!("{name} is not installed")).remedy(remedy))
}

/// The kubelet may trail the API server by three minor versions (two before 1.25), and never lead.
fn skew(program: &str, local: &Version, server: &Version) -> Option<Fault> {
    let allowed = if local.minor < 25 { 2 } else { 3 };
    let relation = match server.minor.checked_sub(local.minor) {
        None => "newer than",
        Some(behind) if behind > allowed => "too far behind",
        Some(_) => return None,
    };
    let remedy = format!(
        "Put {program} {}.{} in the template, and pin it. See: kubectl version",
        server.major, server.minor
    );
    Some(
        Fault::new(Code::VersionSkew, format!("{program} v{local} is {relation} the server's v{server}"))
            .remedy(remedy),
    )
}

async fn server_version(job: &Job) -> Option<Version> {
    let told = match credentials::read(&job.host.files, &job.layout.kubeconfig)
        .filter(|_| job.phase == Phase::Joined)
    {
        Some(own) => own.look(job).await.ok()?.client.version().await.ok()?,
        None => job.server().await.ok()?.version.clone()?,
    };
    parse_version(&told)
}

#[async_trait(?Send)]
impl Check for Programs {
    async fn observe(&self, job: &Job, _: Mode) -> Observation {
        let distribution = job.distribution.to_string();
        let kubelet = if job.is_kubeadm() { "kubelet" } else { &distribution };
        if job.program(kubelet).is_none() && job.settings.install.version.is_some() {
            return Ok(Vec::new());
        }
        let absent = [kubelet, &distribution].into_iter().find(|name| job.program(name).is_none());
        if let Some(name) = absent {
            let fault = Fault::new(Code::BinaryMissing, format!("{name} is not installed"))
                .remedy("Add it to the template, or for k3s and RKE2 set install.version.");
            return Ok(vec![if job.is_kubeadm() {
                missing(name, "kubeadm kubelet")
            } else {
                Finding::fault(fault)
            }]);
        }
        let needs_kubeadm = job.is_kubeadm() && job.phase != Phase::Joined;
        let kubeadm = async { if needs_kubeadm { Some(job.version_of("kubeadm").await) } else { None } };
        let (local, kubeadm, server) = tokio::join!(job.version_of(kubelet), kubeadm, server_version(job));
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
        let ignored =
            job.agent_setting("nodeRegistration")["ignorePreflightErrors"].to_string().to_lowercase();
        let is_ignored =
            |tool: &str| ignored.contains("\"all\"") || ignored.contains(&format!("\"fileexisting-{tool}\""));
        let needed =
            PREFLIGHT_TOOLS.iter().filter(|(tool, _, until)| kubeadm.minor < *until && !is_ignored(tool));
        findings.extend(
            needed
                .filter(|(tool, ..)| job.program(tool).is_none())
                .map(|(tool, package, _)| missing(tool, package)),
        );
        Ok(findings)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::testing::seen;
    use crate::cluster::ServerFacts;
    use crate::config::Distribution;
    use crate::host::fake::Scratch;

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
        let facts = ServerFacts { version: Some("v1.34.3+k3s1".to_owned()), ..ServerFacts::default() };
        assert_eq!(
            seen("programs", &Job::sample(&scratch, Distribution::K3s, "").knowing(facts)).await.0,
            [Code::VersionSkew]
        );
    }

    #[tokio::test]
    async fn only_an_old_kubeadm_needs_its_tools() {
        for (version, expected) in [("v1.30.3", 4), ("v1.33.0", 0)] {
            let scratch = Scratch::new();
            ["kubeadm", "kubelet", "mount"]
                .iter()
                .for_each(|name| scratch.program(name, &format!("echo {version}")));
            let facts = ServerFacts { version: Some(version.to_owned()), ..ServerFacts::default() };
            let job = Job::sample(&scratch, Distribution::Kubeadm, "").knowing(facts);
            assert_eq!(seen("programs", &job).await, (vec![Code::BinaryMissing; expected], vec![]));
        }
    }
}
