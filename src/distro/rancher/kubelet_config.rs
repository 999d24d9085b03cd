//! How `node.kubelet` reaches the kubelet past the agent's own settings.

use serde_json::{Value, json};

use super::Rancher;
use crate::changes::FileChange;
use crate::facts::Facts;
use crate::faults::Fault;
use crate::host::PUBLIC;

const FIRST_WITH_DROP_INS: (u64, u64) = (1, 32);
/// Fields that the agent sets by flag, which beats any file. With drop-ins, only the last is left.
const FLAGS: [(&str, &str); 13] = [
    ("address", "address"),
    ("cgroupDriver", "cgroup-driver"),
    ("clusterDNS", "cluster-dns"),
    ("clusterDomain", "cluster-domain"),
    ("evictionHard", "eviction-hard"),
    ("evictionMinimumReclaim", "eviction-minimum-reclaim"),
    ("failSwapOn", "fail-swap-on"),
    ("healthzBindAddress", "healthz-bind-address"),
    ("protectKernelDefaults", "protect-kernel-defaults"),
    ("resolvConf", "resolv-conf"),
    ("serializeImagePulls", "serialize-image-pulls"),
    ("staticPodPath", "pod-manifest-path"),
    ("readOnlyPort", "read-only-port"),
];

fn flag_value(flag: &str, value: &Value) -> String {
    let sign = if flag == "eviction-hard" { '<' } else { '=' };
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => Vec::from_iter(items.iter().map(|it| flag_value(flag, it))).join(","),
        Value::Object(pairs) => {
            Vec::from_iter(pairs.iter().map(|(key, it)| format!("{key}{sign}{}", flag_value(flag, it))))
                .join(",")
        }
        other => other.to_string(),
    }
}

/// The file, and the items of `kubelet-arg` that go with it.
pub async fn file_and_arguments(
    rancher: Rancher,
    facts: &Facts,
) -> Result<Option<(FileChange, Vec<String>)>, Fault> {
    let mut config = facts.own_kubelet_config();
    if config == json!({}) {
        return Ok(None);
    }
    (config["apiVersion"], config["kind"]) =
        ("kubelet.config.k8s.io/v1beta1".into(), "KubeletConfiguration".into());
    let version = facts.version_of(&rancher.0.to_string()).await?;
    let (path, mut arguments, flags) = if (version.major, version.minor) >= FIRST_WITH_DROP_INS {
        (
            format!("{}/agent/etc/kubelet.conf.d/50-joinagent.conf", facts.layout.data_dir),
            Vec::new(),
            &FLAGS[FLAGS.len() - 1..],
        )
    } else {
        let path = format!("{}/joinagent-kubelet.json", rancher.config_dir());
        (path.clone(), vec![format!("config={path}")], &FLAGS[..])
    };
    arguments.extend(
        flags
            .iter()
            .filter_map(|(field, flag)| Some(format!("{flag}={}", flag_value(flag, config.get(field)?)))),
    );
    Ok(Some((FileChange::new(path, format!("{config:#}\n"), PUBLIC), arguments)))
}
