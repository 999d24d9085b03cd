//! Settings that the kubelet, or the agent around it, would refuse.

use async_trait::async_trait;

use super::{Check, Finding, Mode, Observation};
use crate::cluster::Job;
use crate::faults::{Code, Fault};
use crate::host::Files;

/// Flags that guides still recommend, each with the minor version that removed it.
const REMOVED_FLAGS: [(&str, u64); 9] = [
    ("network-plugin", 24),
    ("cni-bin-dir", 24),
    ("cni-conf-dir", 24),
    ("docker-endpoint", 24),
    ("image-pull-progress-deadline", 24),
    ("logtostderr", 26),
    ("log-file", 26),
    ("container-runtime", 27),
    ("pod-infra-container-image", 35),
];

pub struct KubeletSettings;

/// The environment files of the kubelet's unit, each with its text less the comments.
pub(super) fn environment_files(files: &Files) -> [(&'static str, String); 2] {
    ["/etc/default/kubelet", "/etc/sysconfig/kubelet"].map(|path| {
        let text = files.peek(path).unwrap_or_default();
        (path, text.split_inclusive('\n').filter(|line| !line.trim_start().starts_with(['#', ';'])).collect())
    })
}

fn reserved_labels(job: &Job) -> Vec<String> {
    job.settings.node.labels.keys().filter(|key| key.is_reserved()).map(ToString::to_string).collect()
}

#[async_trait(?Send)]
impl Check for KubeletSettings {
    async fn observe(&self, job: &Job, mode: Mode) -> Observation {
        job.cluster.agent_config(&job.host.files, &job.settings)?;
        let mut findings = Vec::new();
        if let Some(label) = reserved_labels(job).first().filter(|_| !job.memory.drops_reserved_labels.get())
        {
            let fault = Fault::new(Code::KubeletConfigInvalid, format!("a kubelet may not give its own Node the label {label}"))
                .remedy(format!("Remove it from node.labels, and set it from outside after the join: kubectl label node {} {label}=", job.node_name));
            findings.push(Finding::fault(fault).repairable_if(mode == Mode::Join));
        }
        // In a join the kubelet says this itself, and it cannot be wrong about it.
        if matches!(mode, Mode::Doctor { .. })
            && job.is_kubeadm()
            && let Ok(version) = job.version_of("kubelet").await
        {
            for (path, text) in environment_files(&job.host.files) {
                let flags: Vec<&str> = text.split([' ', '\r', '\n', '=', '"', '\'']).collect();
                for (flag, since) in REMOVED_FLAGS.iter().filter(|(flag, since)| {
                    version.minor >= *since && flags.contains(&format!("--{flag}").as_str())
                }) {
                    let fault = Fault::new(
                        Code::KubeletConfigInvalid,
                        format!("{path} passes --{flag}, which the kubelet lost in 1.{since}"),
                    );
                    findings.push(Finding::fault(fault));
                }
            }
        }
        Ok(findings)
    }

    async fn repair(&self, job: &Job, _: &Fault) -> Result<String, Fault> {
        job.memory.drops_reserved_labels.set(true);
        Ok(format!("left out the reserved labels {}", reserved_labels(job).join(", ")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::testing::{assert_repairs, seen};
    use crate::config::Distribution;
    use crate::host::fake::Scratch;

    #[tokio::test]
    async fn a_reserved_label_is_dropped_only_on_request() {
        let scratch = Scratch::new();
        let config = "node: {labels: {node-role.kubernetes.io/worker: '', topology.kubernetes.io/zone: a, notkubernetes.io/x: b}}";
        let mut job = Job::sample(&scratch, Distribution::K3s, config);
        assert!(!job.settings.allows_repair(Code::KubeletConfigInvalid));
        assert_repairs("kubelet settings", Code::KubeletConfigInvalid, &scratch, &mut job).await;
        assert_eq!(job.labels(), ["notkubernetes.io/x=b", "topology.kubernetes.io/zone=a"]);
    }

    #[tokio::test]
    async fn a_removed_flag_is_told_from_a_longer_one_that_remains() {
        let scratch = Scratch::new();
        scratch.program("kubelet", "echo Kubernetes v1.30.1");
        let job = Job::sample(&scratch, Distribution::Kubeadm, "");
        scratch.write(
            "/etc/default/kubelet",
            "# --network-plugin=cni\n; --log-file=a\nKUBELET_EXTRA_ARGS=--container-runtime-endpoint=x\n",
        );
        assert_eq!(seen("kubelet settings", &job).await.0, []);
        scratch.write("/etc/default/kubelet", "KUBELET_EXTRA_ARGS=\"--container-runtime=remote\"\n");
        assert_eq!(seen("kubelet settings", &job).await.0, [Code::KubeletConfigInvalid]);
    }
}
