//! containerd has noticed the pod network's configuration. Asked only of a new Node that stalls.

use crate::checks::prelude::*;
use crate::lifecycle::readiness::READY_GRACE;
use crate::runtime::{CNI_CONF_DIR, CONTAINERD, cni_plugins, uses_containerd};
use crate::state::notes::RESTARTED_FOR_CNI;

pub async fn observe(facts: &Facts) -> Observation {
    let files = &facts.files;

    // The Node's status lags behind a network that has only just been set up.
    let changed = files.locate(CNI_CONF_DIR).metadata().and_then(|dir| dir.modified());
    let has_settled = changed.is_ok_and(|when| when.elapsed().is_ok_and(|age| age >= READY_GRACE));
    let is_overlooked = has_settled
        && uses_containerd(facts)
        && cni_plugins(files, CNI_CONF_DIR).is_some()
        && !files.exists(RESTARTED_FOR_CNI);
    let fault = fault!(Code::CniNotReady, "containerd has not taken up the network in {CNI_CONF_DIR}")
        .remedy("Restart it")
        .command("systemctl restart containerd");
    let changes =
        vec![FileChange::new(RESTARTED_FOR_CNI, "", PRIVATE).into(), Change::Restart(CONTAINERD.to_owned())];
    let summary = format!("restarted containerd once, to have it read {CNI_CONF_DIR}");
    Ok(Vec::from_iter(is_overlooked.then(|| Finding::warning(fault).repaired_by(summary, changes))))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::testing::*;

    #[tokio::test]
    async fn one_restart_and_only_with_a_valid_configuration() {
        let scratch = Scratch::new();
        scratch.program("containerd", "");
        let mut facts = scratch.facts(Kubeadm, "");
        facts.lifecycle = Lifecycle::Registered { is_edited: false };
        scratch.write("/etc/cni/net.d/10-a.conflist", "{\"plugins\": [");
        assert!(check("pod network", &facts).await.repairs.is_empty());
        scratch.write("/etc/cni/net.d/10-a.conflist", r#"{"plugins": [{"type": "bridge"}]}"#);
        assert!(check("pod network", &facts).await.repairs.is_empty());
        let dir = std::fs::File::open(scratch.host.files.locate(CNI_CONF_DIR)).unwrap();
        dir.set_modified(std::time::SystemTime::now() - READY_GRACE).unwrap();
        assert_repairs("pod network", Code::CniNotReady, &scratch, &mut facts).await;
        assert_eq!(scratch.requests(), ["Restart containerd.service"]);
    }
}
