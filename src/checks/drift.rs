//! The kubelet and the Node have what the settings say.

use crate::checks::prelude::*;
use crate::lifecycle::node_metadata::Edits;

/// `kubeadm upgrade` writes the kubelet's files anew, and forgets the node's own settings.
pub async fn kubelet(facts: &Facts) -> Observation {
    if !facts.lifecycle.is_member() || facts.lifecycle.is_adopted() {
        return Err(Trouble::Skipped("it concerns a node that joinagent has joined"));
    }
    let (lost, files) = facts.distro.kubelet_files(facts).await?;
    let changes = outdated(facts, files);
    if facts.lifecycle.is_applying() {
        return Finding::required("node.kubelet", "gave the kubelet the node's settings", changes).into();
    }
    let fault = fault!(Code::ConfigDrift, "the kubelet's own files have lost {}", lost.join(", "))
        .evidence("`kubeadm upgrade` does this, unless it is given --patches /etc/kubernetes/patches");
    Ok(Vec::from_iter((!lost.is_empty()).then(|| Finding::warning(fault))))
}

fn keys(edits: &Edits) -> String {
    Vec::from_iter(edits.keys().map(String::as_str)).join(", ")
}

/// Keys and values were validated, and need no quotes.
fn kubectl(verb: &str, node: &str, edits: &Edits) -> Option<String> {
    let word = |(key, value): (&String, &Option<String>)| match (value, key.split_once(':')) {
        (None, _) => format!("{key}-"),
        (Some(value), Some((key, effect))) => format!("{key}={value}:{effect}"),
        (Some(value), None) => format!("{key}={value}"),
    };
    let words = Vec::from_iter(edits.iter().map(word)).join(" ");
    (!edits.is_empty()).then(|| format!("kubectl {verb} node {node} --overwrite {words}"))
}

pub async fn node(facts: &Facts) -> Observation {
    if facts.confirmed_metadata.as_ref().is_none_or(|it| *it == facts.wanted_metadata) {
        return Ok(Vec::new());
    }
    let (comparison, _) =
        facts.compare_metadata().await.ok_or(Trouble::Undecided("the Node cannot be read"))?;
    let (own, labels): (Edits, Edits) =
        comparison.labels.into_iter().partition(|(key, _)| facts.may_label(key));
    let unlike = |keys: String| fault!(Code::ConfigChanged, "the Node does not have the edits to {keys}");
    let mut faults = Vec::from_iter((!own.is_empty()).then(|| unlike(format!("the labels {}", keys(&own)))));
    for (verb, edits) in [("label", labels), ("taint", comparison.taints)] {
        let fault = unlike(format!("the {verb}s {}", keys(&edits)))
            .remedy("A node may not do this to itself. Undo the edit or, as an administrator");
        faults.extend(kubectl(verb, &facts.node_name, &edits).map(|line| fault.command(line)));
    }
    Ok(faults.into_iter().map(Finding::warning).collect())
}
