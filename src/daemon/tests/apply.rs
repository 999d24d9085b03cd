//! `apply` on a scratch member. That the real kubelet takes the result is the lab's to show.

use super::*;
use crate::daemon::apply::{self, Applied};

const CONFIG: &str = "/var/lib/kubelet/config.yaml";
const FLAGS: &str = "/var/lib/kubelet/kubeadm-flags.env";
const RESTART: &str = "Restart kubelet.service";

impl Fixture {
    /// A Ready kubeadm node, in a cluster whose kubelets get `maxPods: 100`.
    pub(super) async fn member() -> (Fixture, Server) {
        let fixture = Fixture::new();
        let status = json!({"nodeInfo": {"systemUUID": UUID, "bootID": BOOT}, "conditions": [{"type": "Ready", "status": "True"}]});
        // One document answers for the Node, the Lease and the ConfigMap.
        let all = json!({"status": status, "spec": {"renewTime": "2001-01-01T00:00:00.000000Z"}, "data": {"kubelet": "maxPods: 100"}});
        let (server, _) = fixture.has_node("worker-1", all).await;
        let scratch = &fixture.scratch;
        ["kubeadm", "kubelet"].iter().for_each(|name| scratch.program(name, "echo v1.34.0"));
        scratch.write("/etc/hostname", "worker-1\n");
        scratch.write(CONFIG, "maxPods: 100\n# By hand.\nport: 10250\n");
        scratch.write(
            FLAGS,
            "KUBELET_KUBEADM_ARGS=\"--container-runtime-endpoint=unix:///run/containerd/containerd.sock\"\n",
        );
        scratch.unit("containerd.service", "active", "enabled");
        scratch.runtime("/run/containerd/containerd.sock");
        let mut pass = fixture.context.configure().await.unwrap();
        (pass.saved.name, pass.saved.distribution) =
            (Some("worker-1".to_owned()), Some(Distribution::Kubeadm));
        pass.registered().await.unwrap();
        drop(pass);
        fixture.context.has_unapplied_edit.set(false);
        assert_eq!(fixture.run_to(Stage::Finish).await, None);
        (fixture, server)
    }

    async fn apply(&self, edit: &str) -> Applied {
        self.configure(edit);
        apply::run(Applier::new(&self.scratch.host), Duration::ZERO, std::future::pending()).await.unwrap()
    }

    fn restarts(&self) -> usize {
        self.scratch.requests().iter().filter(|it| *it == RESTART).count()
    }

    async fn warnings(&self) -> Vec<Fault> {
        assert_eq!(self.run_to(Stage::Finish).await, None);
        self.status().warnings.clone()
    }
}

#[tokio::test]
async fn a_kubelet_field_is_set_and_withdrawn_among_the_operators_own() {
    let (fixture, _server) = Fixture::member().await;
    for (edit, config, restarts) in [
        (
            "node: {kubelet: {maxPods: 42, podsPerCore: 2}}",
            "maxPods: 42\n# By hand.\nport: 10250\npodsPerCore: 2\n",
            1,
        ),
        (
            "node: {kubelet: {maxPods: 42, podsPerCore: 2}}",
            "maxPods: 42\n# By hand.\nport: 10250\npodsPerCore: 2\n",
            1,
        ),
        ("", "maxPods: 100\nport: 10250\n", 2),
    ] {
        let applied = fixture.apply(edit).await;
        assert_eq!(applied.failure.map(|it| it.faults), None);
        let text = fixture.scratch.read(CONFIG);
        assert!(text.contains("# By hand.\n"), "{text}");
        let parsed = |text: &str| serde_yaml::from_str::<serde_json::Value>(text).unwrap();
        assert_eq!((parsed(&text), fixture.restarts()), (parsed(config), restarts));
        assert_eq!(fixture.warnings().await, []);
    }
}

#[tokio::test]
async fn a_label_takes_no_restart_and_is_a_warning_until_the_node_has_it() {
    let (fixture, server) = Fixture::member().await;
    let applied = fixture
        .apply("node: {labels: {zone: a, node-role.kubernetes.io/b: ''}, taints: 'gpu:NoSchedule'}")
        .await;
    let patch = server.requests().into_iter().find(|it| it.body.contains("labels")).unwrap();
    assert_eq!((patch.body.as_str(), fixture.restarts()), (r#"{"metadata":{"labels":{"zone":"a"}}}"#, 0));
    assert!(fixture.scratch.read(FLAGS).ends_with(" --node-labels=zone=a\"\n"));
    assert_eq!(applied.warnings.len(), 2);
    // This Node takes no patch.
    assert_eq!(
        Vec::from_iter(fixture.warnings().await.into_iter().flat_map(|it| it.commands)),
        [
            "joinagent apply",
            "kubectl label node worker-1 --overwrite node-role.kubernetes.io/b=",
            "kubectl taint node worker-1 --overwrite gpu=:NoSchedule"
        ]
    );
}

#[tokio::test]
async fn a_dry_run_and_a_failure_both_leave_every_file_as_it_was() {
    let (fixture, _server) = Fixture::member().await;
    fixture.apply("node: {kubelet: {maxPods: 42}}").await;
    fixture.configure("node: {kubelet: {maxPods: 43}}\ncluster: {extra_config: {nodeRegistration: {kubeletExtraArgs: {v: 2}}}}");
    let files = || ["/etc", "/var/lib/kubelet"].map(|dir| fixture.scratch.tree(dir));
    let (before, saved) = (files(), fixture.scratch.read(saved::PATH));
    let dry = apply::run(Applier::dry(&fixture.scratch.host), Duration::ZERO, std::future::pending())
        .await
        .unwrap();
    assert_eq!((files(), fixture.restarts()), (before.clone(), 1));

    // From now on the kubelet's Lease is older than its start.
    fixture.scratch.fake.units.borrow_mut().get_mut("kubelet.service").unwrap().started =
        Some(std::time::SystemTime::now());
    let real = apply::run(Applier::new(&fixture.scratch.host), Duration::ZERO, std::future::pending())
        .await
        .unwrap();
    assert_eq!(real.plan.changes, dry.plan.changes);
    assert!(real.plan.changes[0].diff.as_ref().unwrap().contains("-maxPods: 42\n+maxPods: 43\n"));
    assert!(real.failure.is_some_and(|it| it.is_taken_back && it.faults[0].code == Code::KubeletDown));
    assert_eq!((files(), fixture.scratch.read(saved::PATH), fixture.restarts()), (before, saved, 3));
}

#[tokio::test]
async fn what_is_undone_is_drift_until_it_is_applied_again() {
    let edit = "node: {kubelet: {maxPods: 42}}\nnetwork: {proxy: {https: 'http://192.0.2.7:3128'}}";
    for path in [CONFIG, "/etc/systemd/system/containerd.service.d/90-joinagent-proxy.env"] {
        let (fixture, _server) = Fixture::member().await;
        fixture.scratch.program("containerd", "");
        fixture.apply(edit).await;
        fixture.scratch.write(path, "other: 1\n");
        let warnings = fixture.warnings().await;
        assert_eq!(Vec::from_iter(warnings.iter().map(|it| it.code)), [Code::ConfigDrift], "{warnings:?}");
        fixture.apply(edit).await;
        assert_eq!(fixture.warnings().await, []);
    }
}

#[tokio::test]
async fn a_pass_that_apply_has_overtaken_saves_nothing() {
    let ((fixture, _server), mut pass) = (Fixture::member().await, None);
    pass::run(&fixture.context, &mut pass, Stage::Config).await;
    fixture.apply("node: {kubelet: {maxPods: 42}}").await;
    assert_eq!(pass::run(&fixture.context, &mut pass, Stage::Finish).await, Outcome::Pending);
    assert!(fixture.scratch.read(saved::PATH).contains("maxPods"));
}

#[tokio::test]
async fn what_the_kubelet_would_refuse_is_not_tried() {
    let (fixture, _server) = Fixture::member().await;
    for edit in ["node: {kubelet: {systemReserved: {memory: 1GB}}}", "node: ["] {
        fixture.configure(edit);
        let result =
            apply::run(Applier::new(&fixture.scratch.host), Duration::ZERO, std::future::pending()).await;
        assert!(matches!(result, Err(apply::Refusal::Invalid(error)) if error.line.is_some()));
    }
    assert_eq!(fixture.restarts(), 0);
}
