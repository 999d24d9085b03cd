//! Errors of programs, units and connections, turned into faults.

use std::io::ErrorKind;
use std::time::{Duration, SystemTime};

use rustls::CertificateError;

use super::{Facts, kubelet_flags};
use crate::config::Server;
use crate::faults::logs::{self, Diagnosis};
use crate::faults::{Code, Fault, fault};
use crate::host::{HostError, journal, programs};
use crate::kube::{Credentials, KubeError, Trust};
use crate::lifecycle::Outcome;

const TOLERATED_SKEW: Duration = Duration::from_secs(300);

impl From<HostError> for Fault {
    fn from(error: HostError) -> Fault {
        let summary = error.to_string();
        match (&error, error.io_kind()) {
            (HostError::NoProgram(name), _) => Fault::new(Code::BinaryMissing, summary)
                .remedy("Add its package to the template. Check with")
                .see(format!("command -v {name}")),
            (_, Some(ErrorKind::StorageFull | ErrorKind::QuotaExceeded)) => {
                Fault::new(Code::DiskFull, summary)
            }
            (HostError::File { action: "run", .. }, Some(ErrorKind::PermissionDenied)) => {
                Fault::new(Code::ExecDenied, summary)
            }
            (HostError::File { path, .. }, Some(ErrorKind::ReadOnlyFilesystem)) => {
                Fault::new(Code::DiskReadOnly, summary)
                    .remedy("Make its file system writable. See")
                    .see(format!("findmnt -T {path}"))
            }
            _ => Fault::new(Code::Unknown, summary),
        }
    }
}

impl From<HostError> for Outcome {
    fn from(error: HostError) -> Outcome {
        Fault::from(error).into()
    }
}

/// The faults that a program's lines show, else `unknown` with its last errors.
pub fn from_lines(lines: &[String], summary: String) -> Vec<Fault> {
    let mut diagnosis = Diagnosis::new();
    lines.iter().for_each(|line| diagnosis.feed(line));
    let faults = diagnosis.faults();
    if !faults.is_empty() {
        return faults;
    }
    let errors: Vec<String> = lines.iter().filter(|line| logs::is_error(line)).cloned().collect();
    let shown = if errors.is_empty() { lines } else { &errors };
    vec![
        Fault::new(Code::Unknown, summary)
            .evidence_lines(programs::last(shown, 4).iter().map(|line| logs::message(line))),
    ]
}

/// k3s and RKE2 go on after these: with the token in place of a certificate, and with the next registry endpoint.
pub fn is_retried(line: &str) -> bool {
    ["Node authorization rejected", "Failed to get image from endpoint"].iter().any(|it| line.contains(it))
}

/// Why a unit has died or stopped, from its journal since `since`, and the logs of the programs that it starts.
pub async fn unit_trouble(facts: &Facts, unit: &str, since: SystemTime) -> Vec<Fault> {
    let files = &facts.files;
    let mut lines = journal::recent(files, unit, since).await.unwrap_or_else(|error| vec![error.to_string()]);
    lines.retain(|line| !is_retried(line));
    for (path, death) in facts.layout.logs.iter().filter(|(path, _)| files.modified(path) >= Some(since)) {
        let tail = Vec::from_iter(files.tail(path, 32 << 10).unwrap_or_default().lines().map(str::to_owned));
        // Before the last words of one that has died come those of its earlier runs.
        let count = if lines.iter().any(|line| line.contains(death)) { 1 } else { 40 };
        lines.extend_from_slice(programs::last(&tail, count));
    }
    let with_remedy = |fault: Fault| match (fault.code, kubelet_flags::refused(&fault)) {
        (Code::Unknown, _) => fault.remedy("Read its log").see(format!("journalctl -b -u {unit}")),
        (Code::KubeletConfigInvalid, Some(flag)) => kubelet_flags::with_flag_remedy(facts, fault, &flag),
        _ => fault,
    };
    from_lines(&lines, format!("{unit} does not stay up")).into_iter().map(with_remedy).collect()
}

/// What a failed request says about `server`.
pub async fn connection_fault(facts: &Facts, server: &Server, error: &KubeError) -> Fault {
    let address = server.authority();
    let fault = |code| fault!(code, "{address}: {error}");
    match error {
        KubeError::Unresolved => fault(Code::DnsUnresolved),
        KubeError::Refused | KubeError::NoRoute | KubeError::TimedOut | KubeError::Closed(_) => {
            let routes = facts.network().await.unwrap_or_default().default_routes;
            let gateway = routes.iter().find_map(|route| route.ours_via);
            let suspects = if gateway.is_some() { "network.gateway is right, that " } else { "" };
            fault!(Code::ServerUnreachable, "{address} does not answer")
                .evidence(error)
                .evidence_lines(gateway.map(|it| format!("the default route goes via network.gateway, {it}")))
                .remedy(format!("Check that {suspects}the server is up and that no firewall or load balancer is in the way"))
                .see(format!("curl -k {server}/"))
        }
        KubeError::Status { code: 429 | 500.., .. } => {
            fault!(Code::ServerNotReady, "{address} answers but is not ready").evidence(error)
        }
        KubeError::NotTls | KubeError::Status { .. } | KubeError::TooLarge | KubeError::Malformed(_) => {
            fault(Code::ServerEndpointWrong)
        }
        KubeError::Certificate(why) => certificate_fault(facts, server, why).await,
    }
}

async fn certificate_fault(facts: &Facts, server: &Server, why: &CertificateError) -> Fault {
    use CertificateError::{
        Expired, ExpiredContext, NotValidForName, NotValidForNameContext, NotValidYet, NotValidYetContext,
    };
    let address = server.authority();
    match why {
        NotValidForName | NotValidForNameContext { .. } => {
            fault!(Code::TlsNameMismatch, "the certificate of {address} is not valid for the name in use")
                .evidence(why)
                .remedy("Add the name on the server (certSANs or tls-san), or use a listed one")
                .see(format!(
                    "openssl s_client -connect {address} </dev/null | openssl x509 -noout -ext subjectAltName"
                ))
        }
        Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. } => {
            // The unverified date only chooses the wording; it never sets the clock.
            let client = facts.connect(server, &Trust::Unverified, Credentials::Anonymous);
            let theirs = if let Ok(client) = client { client.date().await } else { None };
            let ours = SystemTime::now();
            let agree = theirs.is_none_or(|it| {
                it.duration_since(ours).unwrap_or_else(|behind| behind.duration()) < TOLERATED_SKEW
            });
            if agree && matches!(why, Expired | ExpiredContext { .. }) {
                return fault!(Code::CertificateExpired, "the certificate of {address} has expired")
                    .evidence(why);
            }
            let show = |whose, time: SystemTime| {
                let time = humantime::format_rfc3339_seconds(time.max(SystemTime::UNIX_EPOCH));
                format!("{whose} clock says {time}")
            };
            fault!(Code::ClockSkew, "by this machine's clock, the certificate of {address} is not valid now")
                .evidence(show("this machine's", ours))
                .evidence_lines(theirs.map(|time| show("the server's", time)))
        }
        _ => fault!(Code::CaMismatch, "the certificate of {address} is not from the cluster's CA")
            .evidence(why)
            .evidence("a load balancer or proxy that ends TLS on the way has this effect"),
    }
}

pub fn unreachable_advertised(reached: &Server, advertised: &[(Server, String)]) -> Fault {
    let addresses: Vec<String> = advertised.iter().map(|(server, _)| server.authority()).collect();
    let summary = format!(
        "{} answers, but it sends nodes to {}, which this machine cannot reach",
        reached.authority(),
        addresses.join(", ")
    );
    Fault::new(Code::AdvertisedAddressUnreachable, summary)
        .evidence_lines(advertised.iter().map(|(server, why)| format!("{}: {why}", server.authority())))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Distribution;
    use crate::host::fake::Scratch;

    #[tokio::test]
    async fn a_crash_with_no_known_cause_is_shown_by_its_last_error() {
        let scratch = Scratch::new();
        scratch.program("journalctl", "echo 'Stopped.'; echo 'E0101 00:00:00.000000 7 run.go:72] \"command failed\" err=\"the moon is full\"'");
        let facts = scratch.facts(Distribution::Kubeadm, "");
        let fault = &unit_trouble(&facts, "kubelet.service", SystemTime::now()).await[0];
        assert_eq!((fault.code, fault.evidence.len()), (Code::Unknown, 1));
        assert!(
            fault.evidence[0].contains("the moon is full")
                && fault.remedy.ends_with("`journalctl -b -u kubelet.service`")
        );
    }

    #[tokio::test]
    async fn a_units_death_is_named_by_what_systemd_says_of_it() {
        for (result, code) in [("oom-kill", Code::OutOfMemory), ("core-dump", Code::ServiceCrashing)] {
            let scratch = Scratch::new();
            scratch
                .program("journalctl", &format!("echo \"kubelet.service: Failed with result '{result}'.\""));
            let facts = scratch.facts(Distribution::Kubeadm, "");
            assert_eq!(unit_trouble(&facts, "kubelet.service", SystemTime::now()).await[0].code, code);
        }
    }

    #[tokio::test]
    async fn rke2s_kubelet_is_diagnosed_by_the_last_words_in_its_own_log() {
        let scratch = Scratch::new();
        scratch.program("journalctl", r#"echo 'level=error msg="Kubelet exited: exit status 1"'"#);
        let died =
            |cause: &str| format!("E0101 00:00:00.000000 7 run.go:72] \"command failed\" err=\"{cause}\"\n");
        let log = died("running with swap on is not supported").repeat(9000)
            + &died("failed to parse kubelet flag: unknown flag: --a");
        scratch.write("/var/lib/rancher/rke2/agent/logs/kubelet.log", &log);
        let since = SystemTime::now() - Duration::from_secs(60);
        let faults = unit_trouble(&scratch.facts(Distribution::Rke2, ""), "rke2-agent.service", since).await;
        assert_eq!(Vec::from_iter(faults.iter().map(|it| it.code)), [Code::KubeletConfigInvalid]);
    }
}
