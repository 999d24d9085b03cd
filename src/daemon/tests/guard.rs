//! What the guard says of a member whose Node still counts as Ready.

use std::time::SystemTime;

use super::*;
use crate::host::systemd::Unit;

impl Fixture {
    fn kubelet(&self, change: impl FnOnce(&mut Unit)) {
        change(self.scratch.fake.units.borrow_mut().get_mut("kubelet.service").unwrap());
    }

    fn crash_with(&self, error: &str) {
        self.kubelet(|it| {
            (it.active, it.sub, it.restarts) = ("activating".to_owned(), "auto-restart".to_owned(), 1)
        });
        self.scratch.program(
            "journalctl",
            &format!(r#"echo 'E0101 00:00:00.000000 7 run.go:72] "command failed" err="{error}"'"#),
        );
    }

    /// The one fault that both the guard and `doctor` name.
    async fn named(&self) -> Fault {
        let fault = self.run_to(Stage::Finish).await.unwrap();
        let report =
            doctor::examine(Applier::new(&self.scratch.host), Layers::All, false).await.unwrap().report;
        assert_eq!(Vec::from_iter(report.faults.iter().map(|it| it.code)), [fault.code], "{report:?}");
        fault
    }
}

#[tokio::test]
async fn a_ready_node_does_not_vouch_for_a_kubelet_that_is_stopped_or_crashes() {
    let (fixture, _server) = Fixture::member().await;
    fixture.kubelet(|it| it.active = "inactive".to_owned());
    assert_eq!(fixture.named().await.code, Code::KubeletDown);

    fixture.scratch.write("/etc/default/kubelet", "KUBELET_EXTRA_ARGS=--gone=1");
    fixture.crash_with("failed to parse kubelet flag: unknown flag: --gone");
    let fault = fixture.named().await;
    assert!(
        fault.code == Code::KubeletConfigInvalid
            && !fault.retryable
            && fault.remedy.contains("from /etc/default/kubelet")
    );
}

#[tokio::test]
async fn a_kubelet_that_has_just_started_counts_once_it_has_reported() {
    let (fixture, _server) = Fixture::member().await;
    fixture.kubelet(|it| it.started = Some(SystemTime::now()));
    assert_eq!(fixture.outcome(Stage::Ready).await, Some(Outcome::Pending));
}

#[tokio::test]
async fn a_runtime_that_answers_outweighs_the_kubelets_log() {
    let (fixture, _server) = Fixture::member().await;
    fixture.crash_with("failed to run Kubelet: validate service connection: validate CRI v1 runtime API for endpoint unix:///run/containerd/containerd.sock: connect: connection refused");
    let fault = fixture.named().await;
    assert_eq!((fault.code, fault.retryable), (Code::KubeletDown, true));
}

#[tokio::test]
async fn a_reset_node_and_a_silent_server_are_named_at_once() {
    let (mut fixture, server) = Fixture::member().await;
    fixture.context.started = Duration::ZERO;
    let kubeconfig = fixture.scratch.read(KUBECONFIG);
    fixture.scratch.write(KUBECONFIG, &kubeconfig.replace(&server.address.to_string(), "127.0.0.1:1"));
    assert_eq!(fixture.named().await.code, Code::ServerUnreachable);

    fixture.scratch.host.files.remove(KUBECONFIG).unwrap();
    fixture.kubelet(|it| it.active = "inactive".to_owned());
    assert_eq!(fixture.named().await.code, Code::StaleClusterState);
}

#[tokio::test]
async fn the_guard_warns_of_forwarding_for_as_long_as_it_is_off() {
    let (fixture, _server) = Fixture::member().await;
    for (value, codes) in [("0", vec![Code::SysctlUnset]), ("1", vec![])] {
        fixture.scratch.write("/proc/sys/net/ipv4/ip_forward", value);
        assert_eq!(fixture.run_to(Stage::Finish).await, None);
        assert_eq!(Vec::from_iter(fixture.status().warnings.iter().map(|it| it.code)), codes);
        assert_eq!(fixture.scratch.read("/proc/sys/net/ipv4/ip_forward"), value);
    }
}

#[tokio::test]
async fn a_kubelet_that_a_shutdown_has_stopped_is_no_fault() {
    let (fixture, _server) = Fixture::member().await;
    fixture.kubelet(|it| it.active = "inactive".to_owned());
    fixture
        .scratch
        .fake
        .units
        .borrow_mut()
        .insert("shutdown.target".to_owned(), Unit { has_job: true, ..Unit::default() });
    assert_eq!(fixture.outcome(Stage::Finish).await, Some(Outcome::Pending));
}

#[tokio::test]
async fn disk_pressure_that_is_over_hides_no_other_cause() {
    use crate::host::mounts::Space;
    let mut scratch = Scratch::new();
    scratch.host.space = |_, _| Some(Space { free_bytes: 5 << 30, total_bytes: 6 << 30, free_inodes: None });
    let conditions = json!([{"type": "Ready", "status": "False", "message": "cni plugin not initialized"}, {"type": "DiskPressure", "status": "True"}]);
    let (node, authority) = (json!({"status": {"conditions": conditions}}), Authority::new("ca", None));
    let server = Server::start(&authority.issue("127.0.0.1"), move |_| (200, node.to_string())).await;
    scratch.write(KUBECONFIG, &authority.kubeconfig("worker-1", &server));
    let mut facts = scratch.facts(Distribution::Kubeadm, "");
    facts.lifecycle = Lifecycle::Member(Member::default());
    assert_eq!(crate::checks::testing::seen("node", &facts).await.0, [Code::CniNotReady]);
}
