//! Whatever came before, the machine ends as its last settings would leave a fresh one.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::sample::select;
use serde_json::json;

use super::{ALL, Runner};
use crate::changes::tests::EFFECTS_LEFT;
use crate::changes::{Applier, Ledger};
use crate::config::Distribution;
use crate::distro::ServerFacts;

use crate::faults::{Code, Fault, Stage};
use crate::host::Host;
use crate::host::fake::Scratch;
use crate::lifecycle::{Caller, Scope};

const CONTAINERD: &str = "# own\nversion = 2\n[plugins.'io.containerd.grpc.v1.cri'.containerd.runtimes.runc]\nruntime_type = 'io.containerd.runc.v2'\n";

fn machine() -> Scratch {
    let scratch = Scratch::new();
    scratch.fake.view.borrow_mut().default_routes.clear();
    for (path, text) in [
        ("/proc/sys/kernel/hostname", "template"),
        ("/proc/sys/net/ipv4/ip_forward", "0"),
        ("/proc/sys/kernel/panic", "0"),
        ("/proc/swaps", "/swapfile file 9 0 -2\n"),
        ("/etc/hostname", "template\n"),
        ("/etc/hosts", "127.0.1.1 template # own"),
        ("/etc/cloud/cloud.cfg", ""),
        ("/etc/fstab", "/swapfile none swap sw 0 0\n"),
        ("/etc/containerd/config.toml", CONTAINERD),
        ("/etc/containerd/certs.d/a.test/hosts.toml", "# own\n[host.'https://own.test']\n"),
        ("/etc/rancher/k3s/registries.yaml", "# own\nmirrors: {a.test: {endpoint: ['https://own.test']}}\n"),
        ("/run/systemd/netif/links/2", "NETWORK_FILE=/a.network\n"),
        ("/run/systemd/generator/swap.target.wants/dev-zram0.swap", ""),
    ] {
        scratch.write(path, text);
    }
    scratch.program("containerd", "cat \"$2\"");
    scratch.program("swapoff", ": > proc/swaps");
    scratch.program("swapon", "echo \"$1 file 9 0 -2\" > proc/swaps");
    ["kubeadm", "kubelet", "k3s"].iter().for_each(|name| scratch.program(name, "echo v1.34.0"));
    scratch.unit("containerd.service", "active", "disabled");
    scratch.runtime("/run/containerd/containerd.sock");
    scratch
}

#[derive(Clone, Debug)]
struct Step {
    distribution: Distribution,
    settings: String,
    /// What the server says of the kubelet: `None` where it is down, and `Some(None)` where it will not tell.
    cluster: Option<Option<serde_json::Value>>,
    killed_after: Option<usize>,
}

fn step() -> impl Strategy<Value = Step> {
    let one_of = |choices: &[&'static str]| select(choices.to_vec());
    let settings = (
        one_of(&["token: first-token", "token: second-token"]),
        one_of(&[
            "name: a",
            "name: b",
            "name: a, kubelet: {failSwapOn: false}",
            "name: b, kubelet: {cgroupDriver: cgroupfs}",
            "name: a, labels: {node-role.kubernetes.io/x: y}",
        ]),
        one_of(&["", "gateway: 192.0.2.1,", "gateway: 192.0.2.2,"]),
        one_of(&[
            "",
            "proxy: {https: 'http://192.0.2.7:1'},",
            "proxy: {http: 'http://u:a-password@192.0.2.8:1'},",
        ]),
        one_of(&["", "fallback_dns: 127.0.0.9"]),
        one_of(&[
            "",
            "a.test: {mirrors: ['https://192.0.2.3']}",
            "a.test: {mirrors: ['https://192.0.2.4']}, '192.0.2.4': {username: u, password: p}",
        ]),
        one_of(&[
            "",
            "swap-enabled: false, hostname-drift: false",
            "cgroup-driver-mismatch: false, kubelet-config-invalid: true",
        ]),
    );
    let kubelets = [json!({}), json!({"failSwapOn": false}), json!({"protectKernelDefaults": true})];
    let cluster = prop::option::weighted(0.8, prop::option::weighted(0.8, select(kubelets.to_vec())));
    let distribution = select(vec![Distribution::Kubeadm, Distribution::Kubeadm, Distribution::K3s]);
    (distribution, settings, cluster, prop::option::of(0..70usize)).prop_map(|(distribution, it, cluster, killed_after)| {
        let (token, node, gateway, proxy, dns, registries, repairs) = it;
        let settings = format!(
            "cluster: {{server: 192.0.2.10, {token}}}\nnode: {{{node}}}\nnetwork: {{{gateway} {proxy} {dns}}}\nregistries: {{{registries}}}\nrepairs: {{{repairs}}}"
        );
        Step { distribution, settings, cluster, killed_after }
    })
}

/// Goes on past faults, so that every check meets every unknown fact.
async fn pass(scratch: &Scratch, applier: &Applier, step: &Step) {
    let facts = scratch.facts(step.distribution, &step.settings);
    let mut facts = match step.cluster.clone() {
        Some(kubelet) => facts.knowing(ServerFacts { kubelet, ..ServerFacts::default() }),
        None => facts.failing(Fault::new(Code::ServerNotReady, "503")),
    }
    .seen_through(&applier.host);
    facts.host_name = facts.settings.node.name.clone().unwrap().0;
    let runner = Runner { facts: &facts, applier, caller: Caller::Daemon };
    let work = async {
        for stage in Stage::ALL {
            runner.take_back(stage).await.unwrap();
            for entry in ALL
                .iter()
                .filter(|it| it.stage == stage && it.scope != Scope::Advisory && runner.rule(it).runs)
            {
                runner.run(entry, runner.rule(entry)).await;
            }
        }
    };
    EFFECTS_LEFT.set(step.killed_after);
    let killed =
        std::future::poll_fn(|_| match step.killed_after.is_some() && EFFECTS_LEFT.get().is_none() {
            true => std::task::Poll::Ready(()),
            false => std::task::Poll::Pending,
        });
    tokio::select! { biased; () = work => EFFECTS_LEFT.set(None), () = killed => {} }
}

fn machine_state(scratch: &Scratch) -> BTreeMap<String, String> {
    let mut state = BTreeMap::from_iter(
        ["/etc", "/proc", "/var/lib/joinagent/overrides"].iter().flat_map(|dir| scratch.tree(dir)),
    );
    let enabled = scratch.fake.units.borrow()["containerd.service"].is_enabled();
    state.insert(
        "routes and units".to_owned(),
        format!("{:?} {enabled}", scratch.fake.view.borrow().default_routes),
    );
    state
}

async fn converges(steps: Vec<Step>, last: Step) {
    let (used, fresh) = (machine(), machine());
    let (original, real) = (machine_state(&used), |host: &Host| Applier::new(host));
    for step in steps.iter().chain([&last]) {
        pass(&used, &real(&used.host), step).await;
    }
    let (untouched, dry) = ((fresh.tree(""), fresh.requests()), Applier::dry(&fresh.host));
    pass(&fresh, &dry, &last).await;
    assert_eq!((fresh.tree(""), fresh.requests()), untouched);
    pass(&fresh, &real(&fresh.host), &last).await;
    assert_eq!(
        Vec::from_iter(Ledger::load(&fresh.host.files).unwrap().entries.into_iter().map(|it| it.listing)),
        dry.planned()
    );
    assert_eq!(machine_state(&used), machine_state(&fresh));

    let once = (used.tree(""), used.requests());
    pass(&used, &real(&used.host), &last).await;
    assert_eq!((used.tree(""), used.requests()), once);
    real(&used.host).take_back(|_| true).await.unwrap();
    assert_eq!(machine_state(&used), original);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, max_shrink_iters: 60, ..crate::properties::seeded() })]

    #[test]
    fn any_edits_unknown_facts_and_kills_end_as_a_fresh_run_and_can_be_taken_back(
        steps in prop::collection::vec(step(), 1..5),
        last in step().prop_filter("its facts are known", |it| matches!(it.cluster, Some(Some(_)))),
    ) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(converges(steps, Step { killed_after: None, ..last }));
    }
}
