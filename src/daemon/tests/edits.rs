//! Edits, requests and commands that come after a join has begun.

use super::*;

impl Fixture {
    /// A kubeadm node that joinagent has joined with the current settings.
    pub(super) async fn registered(ready: &str) -> (Fixture, Server) {
        let fixture = Fixture::new();
        let (server, _) = fixture.has_joined("worker-1", UUID, ready).await;
        fixture.scratch.write(
            "/etc/joinagent/config.d/login.yaml",
            "registries: {192.0.2.3: {username: u, password: an-inline-password}}",
        );
        fixture.scratch.write("/var/lib/kubelet/config.yaml", "{}");
        let mut pass = fixture.context.configure().await.unwrap();
        (pass.saved.name, pass.saved.distribution) =
            (Some("worker-1".to_owned()), Some(Distribution::Kubeadm));
        pass.registered().await.unwrap();
        drop(pass);
        fixture.context.has_unapplied_edit.set(false);
        (fixture, server)
    }
}

#[tokio::test]
async fn an_edit_applies_until_the_node_has_been_ready() {
    for (ready, is_applied) in [("False", true), ("True", false)] {
        let (fixture, _server) = Fixture::registered(ready).await;
        ["kubeadm", "kubelet"].iter().for_each(|name| fixture.scratch.program(name, "echo v1.34.0"));
        fixture.scratch.program("containerd", "");
        fixture.scratch.program("mount", "");
        fixture.scratch.runtime("/run/containerd/containerd.sock");
        fixture.configure("network: {proxy: {https: 'http://192.0.2.7:3128'}}");
        for _ in 0..2 {
            fixture.outcome(Stage::Runtime).await;
        }
        let is_refused = fixture.status().warnings.iter().any(|it| it.code == Code::ConfigChanged);
        let is_written = fixture.scratch.host.files.exists("/etc/systemd/system/containerd.service.d");
        assert_eq!((is_written, is_refused), (is_applied, !is_applied), "{:?}", fixture.status());
        assert!(!fixture.scratch.read(saved::PATH).contains("an-inline-password"));
    }
}

#[tokio::test]
async fn a_members_gateway_stays_live_and_a_cured_warning_goes() {
    let (fixture, _server) = Fixture::registered("True").await;
    fixture.scratch.write("/run/reboot-required", "");
    fixture.context.status.warn(Stage::Host, "first boot", vec![Fault::new(Code::FirstBootIncomplete, "")]);
    fixture.scratch.fake.view.borrow_mut().default_routes.clear();
    for gateway in ["192.0.2.1", "192.0.2.2"] {
        assert_eq!(fixture.run_to(Stage::Finish).await, None);
        fixture.configure(&format!("network: {{gateway: {gateway}}}"));
    }
    assert_eq!((fixture.run_to(Stage::Finish).await, fixture.status().warnings.len()), (None, 0));
    assert_eq!(
        fixture.scratch.requests()[1..],
        ["route via 192.0.2.1 on eth0", "no route via 192.0.2.1", "route via 192.0.2.2 on eth0"]
    );
}

#[tokio::test]
async fn another_port_is_another_server() {
    let (fixture, _server) = Fixture::registered("True").await;
    for (server, is_taken) in [("https://127.0.0.1:1", true), ("127.0.0.1:2", false)] {
        let layer = json!({"cluster": {"server": server}}).to_string();
        let answer = accept_join(&Applier::new(&fixture.scratch.host), Some(layer), false).await;
        assert_eq!(answer.is_ok(), is_taken, "{answer:?}");
    }
}

#[tokio::test]
async fn a_rejoin_with_another_distribution_disables_the_earlier_ones_unit() {
    let (fixture, _server) = Fixture::registered("True").await;
    let layer = json!({"cluster": {"distribution": "k3s"}}).to_string();
    accept_join(&fixture.context.applier, Some(layer), true).await.unwrap();
    assert_eq!((fixture.identify().await, fixture.has_credentials()), (None, false));
    assert!(!fixture.scratch.fake.units.borrow()["kubelet.service"].is_enabled());
}

#[tokio::test]
async fn the_files_of_a_cluster_that_is_gone_are_moved_aside_on_request() {
    let fixture = Fixture::new();
    let gone = Authority::new("gone", None);
    let (server, _) = fixture.has_joined("old", OTHER_UUID, "True").await;
    let kubeconfig = gone.kubeconfig("old", &server).replace(&server.address.to_string(), "127.0.0.1:1");
    fixture.scratch.write(KUBECONFIG, &kubeconfig);
    fixture.configure(&format!(
        "cluster: {{ca_hashes: '{}'}}\nrepairs: {{stale-cluster-state: true}}",
        "ab".repeat(32)
    ));
    assert_eq!((fixture.identify().await, fixture.has_credentials()), (None, false));
}

#[tokio::test]
async fn a_hook_runs_without_the_lock_and_set_up_is_no_repair() {
    let fixture = Fixture::new();
    fixture.scratch.write("/etc/hostname", "worker-1\n");
    fixture.scratch.write("/proc/sys/net/ipv4/ip_forward", "0");
    fixture.configure("hooks: {prepare: {run: 'flock --nonblock run/joinagent/changes.lock true'}}");
    assert_eq!(fixture.run_to(Stage::Host).await, None);
    assert_eq!((fixture.status().repairs.len(), fixture.status().setup.len()), (0, 2));
}

#[tokio::test]
async fn a_name_that_is_removed_is_not_read_back_from_the_host() {
    let fixture = Fixture::new();
    for (edit, name) in [("node: {name: mistaken}", "mistaken"), ("", "worker-1")] {
        fixture.configure(edit);
        assert_eq!(
            (fixture.identify().await, fixture.scratch.read("/proc/sys/kernel/hostname").as_str()),
            (None, name)
        );
    }
}
