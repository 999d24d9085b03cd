//! Edits, requests and commands that come after a join has begun.

use super::*;

impl Bench {
    /// A kubeadm node that joinagent has joined with the current settings.
    async fn registered(ready: &str) -> (Bench, Server) {
        let bench = Bench::new();
        let (server, _) = bench.has_joined("worker-1", UUID, ready).await;
        bench.scratch.write(
            "/etc/joinagent/config.d/login.yaml",
            "registries: {192.0.2.3: {username: u, password: an-inline-password}}",
        );
        bench.scratch.write("/var/lib/kubelet/config.yaml", "{}");
        let mut pass = bench.context.configure().await.unwrap();
        (pass.saved.name, pass.saved.distribution) =
            (Some("worker-1".to_owned()), Some(Distribution::Kubeadm));
        pass.registered().await.unwrap();
        drop(pass);
        bench.context.has_unapplied_edit.set(false);
        (bench, server)
    }
}

#[tokio::test]
async fn an_edit_applies_until_the_node_has_been_ready() {
    for (ready, is_applied) in [("False", true), ("True", false)] {
        let (bench, _server) = Bench::registered(ready).await;
        ["kubeadm", "kubelet"].iter().for_each(|name| bench.scratch.program(name, "echo v1.34.0"));
        bench.scratch.program("containerd", "");
        bench.scratch.program("mount", "");
        bench.scratch.runtime("/run/containerd/containerd.sock");
        bench.configure("network: {proxy: {https: 'http://192.0.2.7:3128'}}");
        for _ in 0..2 {
            bench.outcome(Stage::Runtime).await;
        }
        let is_refused = bench.status().warnings.iter().any(|it| it.code == Code::ConfigChanged);
        let is_written = bench.scratch.host.files.exists("/etc/systemd/system/containerd.service.d");
        assert_eq!((is_written, is_refused), (is_applied, !is_applied), "{:?}", bench.status());
        assert!(!bench.scratch.read(saved::PATH).contains("an-inline-password"));
    }
}

#[tokio::test]
async fn a_members_gateway_stays_live_and_a_cured_warning_goes() {
    let (bench, _server) = Bench::registered("True").await;
    bench.scratch.write("/run/reboot-required", "");
    bench.context.status.warn(Stage::Host, "first boot", vec![Fault::new(Code::FirstBootIncomplete, "")]);
    bench.scratch.fake.view.borrow_mut().default_routes.clear();
    for gateway in ["192.0.2.1", "192.0.2.2"] {
        assert_eq!(bench.run_to(Stage::Finish).await, None);
        bench.configure(&format!("network: {{gateway: {gateway}}}"));
    }
    assert_eq!((bench.run_to(Stage::Finish).await, bench.status().warnings.len()), (None, 0));
    assert_eq!(
        bench.scratch.requests()[1..],
        ["route via 192.0.2.1 on eth0", "no route via 192.0.2.1", "route via 192.0.2.2 on eth0"]
    );
}

#[tokio::test]
async fn another_port_is_another_server() {
    let (bench, _server) = Bench::registered("True").await;
    for (server, is_taken) in [("https://127.0.0.1:1", true), ("127.0.0.1:2", false)] {
        let layer = json!({"cluster": {"server": server}}).to_string();
        let answer = accept_join(&Applier::new(&bench.scratch.host), Some(layer), false).await;
        assert_eq!(answer.is_ok(), is_taken, "{answer:?}");
    }
}

#[tokio::test]
async fn a_rejoin_with_another_distribution_disables_the_earlier_ones_unit() {
    let (bench, _server) = Bench::registered("True").await;
    let layer = json!({"cluster": {"distribution": "k3s"}}).to_string();
    accept_join(&bench.context.applier, Some(layer), true).await.unwrap();
    assert_eq!((bench.identify().await, bench.has_credentials()), (None, false));
    assert!(!bench.scratch.fake.units.borrow()["kubelet.service"].is_enabled());
}

#[tokio::test]
async fn the_files_of_a_cluster_that_is_gone_are_moved_aside_on_request() {
    let bench = Bench::new();
    let gone = Authority::new("gone", None);
    let (server, _) = bench.has_joined("old", OTHER_UUID, "True").await;
    let kubeconfig = gone.kubeconfig("old", &server).replace(&server.address.to_string(), "127.0.0.1:1");
    bench.scratch.write(KUBECONFIG, &kubeconfig);
    bench.configure(&format!(
        "cluster: {{ca_hashes: '{}'}}\nrepairs: {{stale-cluster-state: true}}",
        "ab".repeat(32)
    ));
    assert_eq!((bench.identify().await, bench.has_credentials()), (None, false));
}

#[tokio::test]
async fn a_hook_runs_without_the_lock_and_set_up_is_no_repair() {
    let bench = Bench::new();
    bench.scratch.write("/etc/hostname", "worker-1\n");
    bench.scratch.write("/proc/sys/net/ipv4/ip_forward", "0");
    bench.configure("hooks: {prepare: {run: 'flock --nonblock run/joinagent/changes.lock true'}}");
    assert_eq!(bench.run_to(Stage::Host).await, None);
    assert_eq!((bench.status().repairs.len(), bench.status().setup.len()), (0, 2));
}

#[tokio::test]
async fn a_name_that_is_removed_is_not_read_back_from_the_host() {
    let bench = Bench::new();
    for (edit, name) in [("node: {name: mistaken}", "mistaken"), ("", "worker-1")] {
        bench.configure(edit);
        assert_eq!(
            (bench.identify().await, bench.scratch.read("/proc/sys/kernel/hostname").as_str()),
            (None, name)
        );
    }
}
