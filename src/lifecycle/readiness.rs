//! Whether the Node counts as Ready, and if not, why.

use std::time::Duration;

use crate::faults::{Code, Fault};

/// A new Node is normally not Ready for a while; only after this is that called a fault.
pub const READY_GRACE: Duration = Duration::from_secs(45);

/// The Node as the API shows it, and what the machine adds to that.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeView {
    pub is_ready: bool,
    /// The Ready condition's message.
    pub message: String,
    pub is_of_this_boot: bool,
    pub awaits_cloud_provider: bool,
    pub has_pod_range: bool,
    pub has_disk_pressure: bool,
    /// The kubelet's unit, while it is not active.
    pub inactive_unit: Option<String>,
    /// The built-in pod network has its CNI file, and has not started.
    pub awaits_flannel: bool,
    pub lacks_cni_file: bool,
}

#[derive(Debug, PartialEq)]
pub enum Readiness {
    Ready,
    /// `activity` is for the first moments, and `fault` for when it lasts.
    NotYet {
        activity: &'static str,
        fault: Fault,
    },
}

pub fn judge(name: &str, node: &NodeView) -> Readiness {
    let not_yet = |activity, code, summary: String| {
        let said = (!node.message.is_empty() && node.is_of_this_boot)
            .then(|| format!("the Node says: {}", node.message));
        Readiness::NotYet { activity, fault: Fault::new(code, summary).evidence_lines(said).retryable(true) }
    };
    let lacks_network = ["cni", "network plugin", "networkready=false"]
        .iter()
        .any(|sign| node.message.to_lowercase().contains(sign));
    if !node.is_of_this_boot {
        not_yet(
            "waiting for the kubelet to report",
            Code::Unknown,
            format!("the kubelet has not reported on `{name}` since this boot"),
        )
    } else if node.awaits_cloud_provider {
        let summary = format!("no cloud controller has initialised `{name}`");
        not_yet("waiting for the cloud controller", Code::CloudProviderUninitialized, summary)
    } else if node.is_ready && !node.awaits_flannel {
        match &node.inactive_unit {
            Some(unit) => not_yet(
                "waiting for the node's unit to start",
                Code::Unknown,
                format!("{unit} has not finished starting"),
            ),
            None => Readiness::Ready,
        }
    } else if node.has_disk_pressure {
        not_yet("waiting for disk space", Code::DiskFull, format!("`{name}` is under disk pressure"))
    } else if node.message.contains("No PodCIDR") || (node.awaits_flannel && !node.has_pod_range) {
        not_yet(
            "waiting for a pod range",
            Code::PodCidrUnassigned,
            format!("`{name}` has no pod address range"),
        )
    } else if lacks_network || node.is_ready {
        let mut readiness = not_yet(
            "waiting for the pod network",
            Code::CniNotReady,
            format!("the pod network has not started on `{name}`"),
        );
        if let Readiness::NotYet { fault, .. } = &mut readiness {
            let causes = [
                (node.lacks_cni_file, "/etc/cni/net.d is empty: no add-on has put its network there"),
                (node.awaits_flannel, "flannel has not written /run/flannel/subnet.env, so no pod can start"),
                (!node.has_pod_range, "the Node has no podCIDR; flannel and some other add-ons need one"),
            ];
            fault
                .evidence
                .splice(..0, causes.iter().filter(|(holds, _)| *holds).map(|(_, line)| line.to_string()));
        }
        readiness
    } else if node.message.contains("container runtime is down") {
        not_yet(
            "waiting for the container runtime",
            Code::RuntimeDown,
            "the kubelet cannot reach the container runtime".to_owned(),
        )
    } else {
        not_yet("waiting for the Node to become Ready", Code::Unknown, format!("`{name}` is not Ready"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn code(node: NodeView) -> Option<Code> {
        match judge("a", &node) {
            Readiness::Ready => None,
            Readiness::NotYet { fault, .. } => Some(fault.code),
        }
    }

    #[test]
    fn ready_means_this_boots_node_and_an_initialised_one() {
        let ready = NodeView { is_ready: true, is_of_this_boot: true, ..NodeView::default() };
        assert_eq!(code(ready.clone()), None);
        assert_eq!(code(NodeView { is_of_this_boot: false, ..ready.clone() }), Some(Code::Unknown));
        assert_eq!(
            code(NodeView { awaits_cloud_provider: true, ..ready }),
            Some(Code::CloudProviderUninitialized)
        );
    }

    #[test]
    fn the_condition_names_the_cause() {
        let saying = |message: &str| {
            code(NodeView { is_of_this_boot: true, message: message.to_owned(), ..NodeView::default() })
        };
        assert_eq!(saying("NetworkReady=false message: cni plugin not initialized"), Some(Code::CniNotReady));
        assert_eq!(saying("NetworkReady=false message: No PodCIDR assigned"), Some(Code::PodCidrUnassigned));
        assert_eq!(saying("container runtime is down"), Some(Code::RuntimeDown));
    }
}
