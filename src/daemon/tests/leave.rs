//! `leave` on machines that joinagent has not joined. The lab has the rest.

use std::rc::Rc;

use super::*;
use crate::daemon::leave::{Departure, LeaveError, run};
use crate::state::leave::{Leave, Options};

const OPTIONS: Options = Options { keeps_changes: false, is_forced: false, timeout_seconds: 0 };

async fn leave(applier: Applier) -> Result<Departure, LeaveError> {
    run(applier, OPTIONS, Rc::new(drop), std::future::pending()).await
}

#[tokio::test]
async fn another_programs_pods_and_networks_are_left_alone() {
    let Fixture { scratch, .. } = &Fixture::new();
    let kept = [
        "/sys/fs/cgroup/kubepods.slice/cgroup.procs",
        "/var/lib/kubelet/pods/a/file",
        "/etc/cni/net.d/10-calico.conflist",
    ];
    kept.iter().for_each(|path| scratch.write(path, "4242"));
    assert_eq!(leave(Applier::new(&scratch.host)).await.unwrap().record.command(), None);
    assert_eq!(kept.map(|it| scratch.read(it)), ["4242"; 3]);
    assert_eq!(crate::state::lifecycle(&scratch.host.files).unwrap(), Lifecycle::Left);
}

#[tokio::test]
async fn a_node_of_another_distribution_than_the_settings_name_is_the_one_that_leaves() {
    let fixture = Fixture::new();
    fixture.configure("cluster: {distribution: k3s}");
    // The one answer serves as its Node, and as its empty list of pods.
    let _cluster =
        fixture.has_node("by-hand", json!({"status": {"nodeInfo": {"systemUUID": UUID}}, "items": []})).await;
    fixture.scratch.write("/etc/cni/net.d/10-calico.conflist", "{}");
    fixture.scratch.write("/etc/cni/net.d/20-own.conflist", "{}");
    let record = leave(Applier::new(&fixture.scratch.host)).await.unwrap().record;
    assert_eq!(
        (record.distribution, record.command().as_deref()),
        (Distribution::Kubeadm, Some("kubectl delete node by-hand"))
    );
    assert!(!fixture.has_credentials());
    assert_eq!(fixture.scratch.host.files.list("/etc/cni/net.d"), ["/etc/cni/net.d/20-own.conflist"]);
}

#[tokio::test]
async fn a_signal_while_it_waits_for_the_machine_leaves_nothing_for_the_daemon_to_finish() {
    let Fixture { scratch, context } = &Fixture::new();
    let _held = context.lock().await.unwrap();
    let once_recorded = async {
        while Leave::load(&scratch.host.files).unwrap().is_none() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    let outcome = run(Applier::new(&scratch.host), OPTIONS, Rc::new(drop), once_recorded).await;
    assert!(
        matches!(outcome, Err(LeaveError::GaveUp(_))) && Leave::load(&scratch.host.files).unwrap().is_none()
    );
}
