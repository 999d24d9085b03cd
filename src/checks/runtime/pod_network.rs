//! containerd has noticed the pod network's configuration. Asked only of a new Node that stalls.

use std::time::Duration;

use async_trait::async_trait;

use super::containerd::cni_plugins;
use super::{CONTAINERD, uses_containerd};
use crate::bootstrap::readiness::PATIENCE;
use crate::checks::{Check, Finding, Mode, Observation, Trouble};
use crate::cluster::Job;
use crate::faults::{Code, Fault};
use crate::host::PRIVATE;
use crate::host::systemd::Verb;

const CONF_DIR: &str = "/etc/cni/net.d";
const RESTARTED: &str = "/run/joinagent/restarted-for-cni";

pub struct PodNetwork;

#[async_trait(?Send)]
impl Check for PodNetwork {
    async fn observe(&self, job: &Job, mode: Mode) -> Observation {
        let files = &job.host.files;
        if !matches!(mode, Mode::Guard { .. }) {
            return Err(Trouble::Skipped("the daemon does this while a new Node stalls"));
        }
        // The Node's status lags behind a network that has only just been set up.
        let changed = files.locate(CONF_DIR).metadata().and_then(|dir| dir.modified());
        let has_settled = changed.is_ok_and(|when| when.elapsed().is_ok_and(|age| age >= PATIENCE));
        let is_overlooked = has_settled
            && uses_containerd(job)
            && cni_plugins(files, CONF_DIR).is_some()
            && !files.exists(RESTARTED);
        let fault =
            Fault::new(Code::CniNotReady, format!("containerd has not taken up the network in {CONF_DIR}"))
                .remedy("Restart it")
                .command("systemctl restart containerd");
        Ok(is_overlooked.then(|| Finding::warning(fault).repairable()).into_iter().collect())
    }

    async fn repair(&self, job: &Job, _: &Fault) -> Result<String, Fault> {
        job.host.files.write(RESTARTED, "", PRIVATE)?;
        job.host.systemd.complete(Verb::Restart, CONTAINERD, Duration::from_secs(90)).await?;
        Ok(format!("restarted containerd once, to have it read {CONF_DIR}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::testing::*;
    use crate::config::Distribution;
    use crate::host::fake::Scratch;

    #[tokio::test]
    async fn one_restart_and_only_with_a_valid_configuration() {
        let scratch = Scratch::new();
        scratch.program("containerd", "");
        let (mode, mut job) =
            (Mode::Guard { repair: true }, Job::sample(&scratch, Distribution::Kubeadm, ""));
        scratch.write("/etc/cni/net.d/10-a.conflist", "{\"plugins\": [");
        assert!(check("pod network", &job, mode).await.repairs.is_empty());
        scratch.write("/etc/cni/net.d/10-a.conflist", r#"{"plugins": [{"type": "bridge"}]}"#);
        assert!(check("pod network", &job, mode).await.repairs.is_empty());
        let dir = std::fs::File::open(scratch.host.files.locate(CONF_DIR)).unwrap();
        dir.set_modified(std::time::SystemTime::now() - PATIENCE).unwrap();
        assert_repairs_in(mode, "pod network", Code::CniNotReady, &scratch, &mut job).await;
        assert_eq!(scratch.requests(), ["Restart containerd.service"]);
    }
}
