//! A stuck agent of k3s or RKE2 does not exit. Only its journal says what is wrong.

use std::time::{Duration, SystemTime};

use crate::facts::{Facts, is_retried, unit_trouble};
use crate::faults::logs::{self, Diagnosis};
use crate::faults::{Code, Fault, fault};
use crate::host::{HostError, journal};
use crate::lifecycle::Outcome;

/// A stuck agent repeats its error at least every ten seconds.
pub const LISTENING_PERIOD: Duration = Duration::from_secs(13);
/// The probe has just ruled these out, and the agent may not have tried again yet.
const SETTLED_BY_PROBE: [Code; 3] = [Code::ServerUnreachable, Code::ServerNotReady, Code::DnsUnresolved];

/// Any error of the agent's set-up is repeated after this, at the level `info`.
const WAITING: &str = "Waiting to retrieve agent configuration; server is not ready: ";

/// Ends when the journal shows a known fault, or with the period.
pub async fn listen(facts: &Facts, since: SystemTime) -> Result<Outcome, HostError> {
    let mut follower = journal::follow(&facts.files, &facts.layout.unit, since)?;
    let (mut diagnosis, mut last_error) = (Diagnosis::new(), LastError::default());
    let known = async {
        loop {
            let line = follower.next_line().await;
            if !is_retried(&line) {
                diagnosis.feed(&line);
            }
            last_error.feed(&line);
            let mut faults = diagnosis.faults();
            // RKE2 starts its kubelet again and again, and only the kubelet's own log says why it dies.
            if faults.is_empty() && facts.layout.logs.iter().any(|(_, death)| line.contains(death)) {
                faults = unit_trouble(facts, &facts.layout.unit, since - LISTENING_PERIOD).await;
            }
            faults.retain(|fault| fault.code != Code::Unknown && !SETTLED_BY_PROBE.contains(&fault.code));
            if !faults.is_empty() {
                return faults;
            }
        }
    };
    Ok(match tokio::time::timeout(LISTENING_PERIOD, known).await {
        Ok(faults) => Outcome::Failed(faults),
        Err(_) => last_error.fault(&facts.layout.unit).map_or(Outcome::Pending, Outcome::from),
    })
}

#[derive(Default)]
struct LastError {
    message: String,
    is_repeated: bool,
}

impl LastError {
    /// Only the agent's own lines count: its kubelet repeats errors during any slow start.
    fn feed(&mut self, line: &str) {
        if line.contains("level=error") || line.contains(WAITING) {
            let message = logs::message(line).replacen(WAITING, "", 1);
            *self = LastError { is_repeated: message == self.message, message };
        }
    }

    fn fault(self, unit: &str) -> Option<Fault> {
        let fault = fault!(Code::Unknown, "{unit} repeats an error, and has not registered the node")
            .evidence(self.message)
            .remedy("Read its log")
            .see(format!("journalctl -b -u {unit}"));
        self.is_repeated.then(|| fault.retryable(true))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ERROR: &str = "Failed to validate connection to cluster: no items found";

    fn after(lines: &[&str]) -> Option<Fault> {
        let mut last_error = LastError::default();
        lines.iter().for_each(|line| last_error.feed(line));
        last_error.fault("k3s-agent.service")
    }

    fn error_at(second: u32) -> String {
        format!(r#"time="2026-01-01T12:00:{second}Z" level=error msg="{ERROR}""#)
    }

    #[test]
    fn an_unknown_error_that_repeats_is_quoted() {
        let fault = after(&[&error_at(10), r#"level=info msg="Waiting""#, &error_at(12)]).unwrap();
        assert_eq!((fault.code, fault.retryable), (Code::Unknown, true));
        assert_eq!(fault.evidence, [ERROR]);
    }

    #[test]
    fn a_passing_error_and_the_kubelets_noise_are_no_fault() {
        let noise = r#"E0101 12:00:10.000000 7 kubelet.go:1] "Error getting node" err="node not found""#;
        assert_eq!(after(&[&error_at(10), noise, noise]), None);
    }

    #[tokio::test]
    async fn lines_after_which_the_agent_goes_on_do_not_end_the_join() {
        let scratch = crate::host::fake::Scratch::new();
        let lines = r#"level=info msg="Node authorization rejected, retrying without client certificate authentication"
E0101 12:00:10.000000 7 proxier.go:734] "Error cleaning up nftables rules" err="could not find nftables binary: exec: \"nft\": executable file not found in $PATH"
level=warning msg="Failed to get image from endpoint: GET https://mirror.test/v2/: unexpected status code 404"
"#;
        scratch.write("/journal", lines);
        // The last line ends the wait, if no earlier one has.
        scratch.program(
            "journalctl",
            "cat journal; echo 'Node password rejected, duplicate hostname or contents'",
        );
        let outcome =
            listen(&scratch.facts(crate::config::Distribution::K3s, ""), SystemTime::now()).await.unwrap();
        let Outcome::Failed(faults) = outcome else { panic!("{outcome:?}") };
        assert_eq!(Vec::from_iter(faults.iter().map(|it| it.code)), [Code::NodePasswordRejected]);
    }

    #[test]
    fn a_set_up_error_that_repeats_at_info_level_is_quoted() {
        let line = format!(
            r#"level=info msg="Waiting to retrieve agent configuration; server is not ready: {ERROR}""#
        );
        assert_eq!(after(&[&line, &line]).unwrap().evidence, [ERROR]);
    }
}
