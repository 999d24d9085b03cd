//! Settings that the kubelet, or the agent around it, would refuse.

use crate::checks::prelude::*;
use crate::distro::environment_files;
use crate::facts::with_flag_remedy;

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

fn reserved_labels(facts: &Facts) -> Vec<String> {
    facts.settings.node.labels.keys().filter(|key| key.is_reserved()).map(ToString::to_string).collect()
}

pub async fn labels_inputs(facts: &Facts) -> Option<Value> {
    Some(json!(reserved_labels(facts).is_empty()))
}

pub async fn labels(facts: &Facts) -> Observation {
    facts.distro.agent_config(&facts.files, &facts.settings)?;
    let reserved = reserved_labels(facts);
    let is_dropped = facts.lifecycle.is_member() || facts.overrides()["drops_reserved_labels"] == true;
    let Some(label) = reserved.first().filter(|_| !is_dropped) else {
        return Ok(Vec::new());
    };
    let fault = fault!(Code::KubeletConfigInvalid, "a kubelet may not give its own Node the label {label}")
        .remedy("Remove it from node.labels, and set it from outside after the join")
        .command(format!("kubectl label node {} {label}=", facts.node_name));
    let summary = format!("left out the reserved labels {}", reserved.join(", "));
    let settings = json!({"drops_reserved_labels": true});
    Finding::fault(fault).overridden_by(facts, summary, "labels", settings).into()
}

/// The kubelet passes over a field that it does not know. For any other mistake, its own error is the judge.
pub async fn fields(facts: &Facts) -> Observation {
    let unknown = crate::config::lint::unknown_kubelet_fields(&facts.settings.node.kubelet);
    Ok(unknown
        .into_iter()
        .map(|it| Finding::warning(Fault::new(Code::ConfigInvalid, it.to_string())))
        .collect())
}

/// In a join the kubelet says this itself, and it cannot be wrong about it.
pub async fn flags(facts: &Facts) -> Observation {
    let mut findings = Vec::new();
    if facts.features.kubelet == "kubelet"
        && let Ok(version) = facts.version_of("kubelet").await
    {
        for (path, text) in environment_files(&facts.files) {
            let flags: Vec<&str> = text.split([' ', '\r', '\n', '=', '"', '\'']).collect();
            for (flag, since) in REMOVED_FLAGS.iter().filter(|(flag, since)| {
                version.minor >= *since && flags.contains(&format!("--{flag}").as_str())
            }) {
                let fault = fault!(
                    Code::KubeletConfigInvalid,
                    "{path} passes --{flag}, which the kubelet lost in 1.{since}"
                );
                findings.push(Finding::fault(with_flag_remedy(facts, fault, flag)));
            }
        }
    }
    Ok(findings)
}

#[cfg(test)]
mod tests {
    use crate::checks::testing::*;

    #[tokio::test]
    async fn a_reserved_label_is_dropped_only_on_request() {
        let scratch = Scratch::new();
        let config = "node: {labels: {node-role.kubernetes.io/worker: '', topology.kubernetes.io/zone: a, notkubernetes.io/x: b}}";
        let mut facts = scratch.facts(K3s, config);
        assert!(!facts.settings.allows_repair(Code::KubeletConfigInvalid));
        assert_repairs("kubelet settings", Code::KubeletConfigInvalid, &scratch, &mut facts).await;
        assert_eq!(facts.labels(), ["notkubernetes.io/x=b", "topology.kubernetes.io/zone=a"]);
    }

    #[tokio::test]
    async fn a_removed_flag_is_told_from_a_longer_one_that_remains() {
        let scratch = Scratch::new();
        scratch.program("kubelet", "echo Kubernetes v1.30.1");
        let facts = scratch.facts(Kubeadm, "");
        scratch.write(
            "/etc/default/kubelet",
            "# --network-plugin=cni\n; --log-file=a\nKUBELET_EXTRA_ARGS=--container-runtime-endpoint=x\n",
        );
        assert_eq!(seen("kubelet flags", &facts).await.0, []);
        scratch.write("/etc/default/kubelet", "KUBELET_EXTRA_ARGS=\"--container-runtime=remote\"\n");
        assert_eq!(seen("kubelet flags", &facts).await.0, [Code::KubeletConfigInvalid]);
    }
}
