//! A stuck agent of k3s or RKE2 does not exit. Only its journal says what is wrong.

use std::time::{Duration, SystemTime};

use crate::facts::Facts;
use crate::faults::logs::{self, Diagnosis};
use crate::faults::{Code, Fault, fault};
use crate::host::{HostError, journal};
use crate::lifecycle::Outcome;

/// A stuck agent repeats its error at least every ten seconds.
pub const LISTENING_PERIOD: Duration = Duration::from_secs(13);
/// The probe has just ruled these out, and the agent may not have tried again yet.
const SETTLED_BY_PROBE: [Code; 3] = [Code::ServerUnreachable, Code::ServerNotReady, Code::DnsUnresolved];

/// Ends when the journal shows a known fault, or with the period.
pub async fn listen(facts: &Facts, since: SystemTime) -> Result<Outcome, HostError> {
    let mut follower = journal::follow(&facts.files, &facts.layout.unit, since)?;
    let (mut diagnosis, mut last_error) = (Diagnosis::new(), LastError::default());
    let known = async {
        loop {
            let line = follower.next_line().await;
            diagnosis.feed(&line);
            last_error.feed(&line);
            let mut faults = diagnosis.faults();
            faults.retain(|fault| !SETTLED_BY_PROBE.contains(&fault.code));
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
        if line.contains("level=error") {
            let message = logs::message(line);
            *self = LastError { is_repeated: message == self.message, message };
        }
    }

    fn fault(self, unit: &str) -> Option<Fault> {
        let fault = fault!(Code::Unknown, "{unit} repeats an error, and has not registered the node")
            .evidence(self.message)
            .remedy("Read its log")
            .command(format!("journalctl -b -u {unit}"));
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
}
