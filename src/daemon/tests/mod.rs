//! Single stages on a scratch machine. Whole joins are the lab's.

use serde_json::json;

use super::request::accept_join;
use super::*;
use crate::changes::Applier;
use crate::config::Distribution;
use crate::distro::PASSWORD_FILE;
use crate::faults::{Code, Fault};
use crate::host::fake::Scratch;
use crate::kube::fake::{Authority, Server, sha256};
use crate::lifecycle::identity::MachineIdentity;
use crate::lifecycle::naming::Holder;
use crate::lifecycle::{Lifecycle, Member};
use crate::report::status_file;
use crate::state::notes::HELD_UNIT;
use crate::state::saved::{self, Saved};
use crate::state::seal::Seal;
use crate::status::Snapshot;

mod apply;
mod edits;
mod guard;
mod leave;

const UUID: &str = "00112233-4455-6677-8899-aabbccddeeff";
const OTHER_UUID: &str = "ff112233-4455-6677-8899-aabbccddeeff";
const BOOT: &str = "this-boot";
const KUBECONFIG: &str = "/etc/kubernetes/kubelet.conf";

struct Fixture {
    scratch: Scratch,
    context: Context,
}

impl Fixture {
    fn new() -> Fixture {
        let scratch = Scratch::new();
        scratch.write("/sys/class/dmi/id/product_uuid", UUID);
        scratch.write("/proc/sys/kernel/hostname", "worker-1");
        scratch.write("/proc/sys/kernel/random/boot_id", BOOT);
        scratch.write(
            "/etc/joinagent/config.yaml",
            "cluster: {distribution: kubeadm, server: '127.0.0.1:1', token: abcdef.0123456789abcdef}",
        );
        scratch.unit("kubelet.service", "active", "enabled");
        Fixture { context: Context::for_daemon(&scratch.host, Layers::All).unwrap(), scratch }
    }

    fn configure(&self, yaml: &str) {
        self.scratch.write("/etc/joinagent/config.d/test.yaml", yaml);
    }

    /// Runs the stages up to `last`, and gives the outcome that stops them.
    async fn outcome(&self, last: Stage) -> Option<Outcome> {
        let mut pass = None;
        for stage in Stage::ALL.into_iter().filter(|stage| *stage <= last) {
            match pass::run(&self.context, &mut pass, stage).await {
                Outcome::Done | Outcome::Skipped => {}
                outcome => return Some(outcome),
            }
        }
        None
    }

    async fn run_to(&self, last: Stage) -> Option<Fault> {
        match self.outcome(last).await? {
            Outcome::Failed(mut faults) | Outcome::Aborted(mut faults) => Some(faults.remove(0)),
            other => panic!("it ended as {other:?}"),
        }
    }

    fn status(&self) -> Snapshot {
        self.context.status.publish();
        status_file::read(&self.scratch.host.files).unwrap()
    }

    async fn identify(&self) -> Option<Code> {
        self.run_to(Stage::Identity).await.map(|fault| fault.code)
    }

    fn repairs_of(&self, code: Code) -> u32 {
        self.status().repairs.iter().filter(|repair| repair.code == code).map(|repair| repair.times).sum()
    }

    /// Gives the kubelet credentials for a Node that the machine `uuid` has last reported on.
    async fn has_joined(&self, name: &str, uuid: &str, ready: &str) -> (Server, Authority) {
        self.has_node(name, json!({"status": {"nodeInfo": {"systemUUID": uuid, "bootID": if uuid == UUID { BOOT } else { "other" }}, "conditions": [{"type": "Ready", "status": ready}]}})).await
    }

    async fn has_node(&self, name: &str, node: serde_json::Value) -> (Server, Authority) {
        let authority = Authority::new("ca", None);
        let server = Server::start(&authority.issue("127.0.0.1"), move |_| (200, node.to_string())).await;
        self.scratch.write(KUBECONFIG, &authority.kubeconfig(name, &server));
        (server, authority)
    }

    fn was_cloned_from(&self, name: &str) {
        let mut parent = Saved::new(MachineIdentity::new(Some(OTHER_UUID), Vec::new()));
        parent.name = Some(name.to_owned());
        parent.record(Lifecycle::Member(Member::default()));
        parent.store(&self.scratch.host.files).unwrap();
    }

    fn has_credentials(&self) -> bool {
        self.scratch.host.files.exists(KUBECONFIG)
    }
}

#[tokio::test]
async fn leftovers_are_moved_aside_once_and_only_on_request() {
    let fixture = Fixture::new();
    fixture.scratch.write(KUBECONFIG, "half written");
    assert_eq!((fixture.identify().await, fixture.has_credentials()), (Some(Code::StaleClusterState), true));
    fixture.configure("repairs: {stale-cluster-state: true}");
    for _ in 0..2 {
        assert_eq!((fixture.identify().await, fixture.repairs_of(Code::StaleClusterState)), (None, 1));
    }
    assert_eq!(
        fixture.scratch.read("/var/lib/joinagent/aside/stale/etc/kubernetes/kubelet.conf"),
        "half written"
    );
}

#[tokio::test]
async fn a_parents_credentials_are_moved_aside_unless_that_is_turned_off() {
    let fixture = Fixture::new();
    let _server = fixture.has_joined("parent", OTHER_UUID, "True").await;
    fixture.was_cloned_from("parent");
    fixture.configure("repairs: {stale-cluster-state: false}");
    assert_eq!((fixture.identify().await, fixture.has_credentials()), (Some(Code::StaleClusterState), true));
    fixture.configure("");
    assert_eq!((fixture.identify().await, fixture.has_credentials()), (None, false));
}

#[tokio::test]
async fn a_restored_disk_keeps_its_node_only_on_request_and_when_the_holder_is_silent() {
    let fixture = Fixture::new();
    fixture.was_cloned_from("worker-1");
    for (ready, config) in [("Unknown", ""), ("False", "repairs: {identity-changed: true}")] {
        let _server = fixture.has_joined("worker-1", OTHER_UUID, ready).await;
        fixture.configure(config);
        assert_eq!(fixture.identify().await, Some(Code::IdentityChanged));
    }
    let _server = fixture.has_joined("worker-1", OTHER_UUID, "Unknown").await;
    for _ in 0..2 {
        assert_eq!((fixture.identify().await, fixture.repairs_of(Code::IdentityChanged)), (None, 1));
    }
    assert_eq!(fixture.scratch.requests(), ["Stop kubelet.service", "Start kubelet.service"]);
}

#[tokio::test]
async fn a_working_node_is_adopted_untouched_unless_it_is_another_clusters() {
    let fixture = Fixture::new();
    let (_server, authority) = fixture.has_joined("by-hand", UUID, "True").await;
    fixture.configure(&format!("cluster: {{ca_hashes: '{}'}}", "ab".repeat(32)));
    assert_eq!(fixture.identify().await, Some(Code::StaleClusterState));
    fixture.configure(&format!("cluster: {{ca_hashes: '{}'}}", sha256(authority.public_key_der())));
    assert_eq!(fixture.run_to(Stage::Finish).await, None);
    assert_eq!(
        (fixture.scratch.read("/proc/sys/kernel/hostname").as_str(), fixture.scratch.requests().len()),
        ("worker-1", 0)
    );
}

#[tokio::test]
async fn join_again_leaves_nothing_until_the_new_join_can_work() {
    let fixture = Fixture::new();
    let _server = fixture.has_joined("worker-1", UUID, "True").await;
    fixture.configure(&format!("cluster: {{ca_hashes: '{}'}}", "ab".repeat(32)));
    let obstacle = dry_run::obstacle_to_rejoin(&fixture.scratch.host, None).await.unwrap();
    assert_eq!((obstacle.code, fixture.has_credentials()), (Code::ServerUnreachable, true));
    assert!(!fixture.scratch.host.files.exists(crate::state::REJOIN));
}

#[tokio::test]
async fn damaged_or_newer_state_stops_every_repair() {
    for state in ["", "{\"format\": 1", "{\"format\": 2}"] {
        let fixture = Fixture::new();
        fixture.configure("node: {name: another-name}");
        fixture.scratch.write(saved::PATH, state);
        assert_eq!(fixture.identify().await, Some(Code::StaleClusterState));
        assert_eq!(
            (
                fixture.scratch.read(saved::PATH).as_str(),
                fixture.scratch.read("/proc/sys/kernel/hostname").as_str()
            ),
            (state, "worker-1")
        );
    }
}

#[tokio::test]
async fn an_edit_after_the_join_is_a_warning() {
    let fixture = Fixture::new();
    let _server = fixture.has_joined("worker-1", UUID, "True").await;
    assert_eq!(fixture.run_to(Stage::Finish).await, None);
    for (edit, code) in [("node: {labels: {a: b}}", Code::ConfigChanged), ("node: [", Code::ConfigInvalid)] {
        fixture.configure(edit);
        assert_eq!(fixture.run_to(Stage::Finish).await, None);

        assert_eq!(fixture.status().warnings[0].code, code);
    }
}

#[tokio::test]
async fn a_hook_runs_its_attempts_and_no_more_until_a_retry() {
    let fixture = Fixture::new();
    fixture.scratch.write("/token", "a-token-that-a-hook-prints");
    let hooks =
        "[{run: echo >>first}, {name: second, attempts: 2, run: 'echo >>second; cat token; test -e cured'}]";
    fixture.configure(&format!("cluster: {{token_file: /token}}\nhooks: {{prepare: {hooks}}}"));
    for _ in 0..2 {
        let fault = crate::status::safe_fault(&fixture.run_to(Stage::Host).await.unwrap());
        assert_eq!(fault.summary, "the prepare hook second exited with status 1, attempt 2 of 2");
        assert_eq!((fault.code, &fault.evidence[0][..]), (Code::HookFailed, "********"));
    }
    fixture.scratch.write("/cured", "");
    fixture.context.events.post(|pending| pending.retry = true);
    fixture.context.take_events();
    assert_eq!(fixture.run_to(Stage::Host).await, None);
    assert_eq!((fixture.scratch.read("/first").len(), fixture.scratch.read("/second").len()), (1, 3));
}

#[tokio::test]
async fn a_node_that_stays_unready_is_named_by_its_condition() {
    let fixture = Fixture::new();
    let condition =
        json!({"type": "Ready", "status": "False", "message": "NetworkReady=false: No PodCIDR assigned"});
    let _server = fixture
        .has_node("worker-1", json!({"status": {"nodeInfo": {"bootID": BOOT}, "conditions": [condition]}}))
        .await;
    assert_eq!(fixture.run_to(Stage::Join).await, None);
    assert_eq!(fixture.outcome(Stage::Ready).await, Some(Outcome::Pending));
    fixture.context.unready_since.set(Some(Duration::ZERO));
    assert_eq!(fixture.run_to(Stage::Ready).await.unwrap().code, Code::PodCidrUnassigned);
}

#[tokio::test]
async fn a_baked_password_is_moved_once_unless_that_is_turned_off_or_the_node_is_ours() {
    for (config, holder, is_kept) in [
        ("", Holder::Free, false),
        ("repairs: {node-password-rejected: false}", Holder::Free, true),
        ("", Holder::Ours { is_ready: false }, true),
    ] {
        let fixture = Fixture::new();
        fixture.scratch.write(PASSWORD_FILE, "from-the-template\n");
        fixture.configure(config);
        let mut pass = fixture.context.configure().await.unwrap();
        for _ in 0..2 {
            pass.settle_found_password(&holder).await.unwrap();
            assert_eq!(fixture.scratch.host.files.exists(PASSWORD_FILE), is_kept);
            assert_eq!(fixture.repairs_of(Code::NodePasswordRejected), u32::from(!is_kept));
        }
        assert_eq!(pass.saved.node_password.is_some(), is_kept);
    }
}

#[tokio::test]
async fn a_parents_credentials_are_not_even_used_to_ask_about_them() {
    for (parent, fault) in [("parent", None), ("worker-1", Some(Code::IdentityChanged))] {
        let fixture = Fixture::new();
        let (server, _) = fixture.has_joined(parent, OTHER_UUID, "True").await;
        fixture.was_cloned_from(parent);
        fixture.scratch.write(HELD_UNIT, "kubelet.service");
        assert_eq!((fixture.identify().await, server.requests().len()), (fault, 0));
        assert_eq!(fixture.scratch.host.files.exists(HELD_UNIT), fault.is_some());
    }
}

#[tokio::test]
async fn a_held_node_says_so_even_with_no_configuration() {
    let fixture = Fixture::new();
    fixture.was_cloned_from("parent");
    fixture.scratch.write(HELD_UNIT, "kubelet.service");
    fixture.scratch.write("/etc/joinagent/config.yaml", "");
    assert_eq!(fixture.identify().await, Some(Code::IdentityChanged));
}

#[tokio::test]
async fn the_sealed_template_idles_and_its_name_is_no_clones() {
    let fixture = Fixture::new();
    let (files, names) = (&fixture.scratch.host.files, ["worker-1".to_owned()].into());
    Seal { template: Some(crate::platform::identity(files)), names, ..Seal::default() }.store(files).unwrap();
    assert_eq!(fixture.outcome(Stage::Config).await, Some(Outcome::Idle));
    assert_eq!(fixture.status().warnings[0].code, Code::TemplateUnsealed);

    fixture.scratch.write("/sys/class/dmi/id/product_uuid", OTHER_UUID);
    assert_eq!(fixture.identify().await, Some(Code::HostnameDrift));
    fixture.configure("node: {name: worker-1}");
    assert_eq!(fixture.identify().await, None);
}

#[tokio::test]
async fn a_parents_node_of_another_distribution_is_disarmed_or_stays_held() {
    let fixture = Fixture::new();
    let (files, certificate) =
        (fixture.scratch.host.files.clone(), "/var/lib/rancher/k3s/agent/client-kubelet.crt");
    Saved::adopted(&files, MachineIdentity::new(Some(OTHER_UUID), Vec::new()), Distribution::K3s, "parent")
        .store(&files)
        .unwrap();
    fixture.scratch.write(certificate, "");
    fixture.scratch.write(HELD_UNIT, "k3s-agent.service");
    fixture.scratch.unit("k3s-agent.service", "inactive", "enabled");
    fixture.configure("repairs: {stale-cluster-state: false}");
    assert_eq!((fixture.identify().await, files.exists(HELD_UNIT)), (Some(Code::StaleClusterState), true));
    fixture.configure("");
    assert_eq!((fixture.identify().await, files.exists(certificate)), (None, false));
    assert_eq!(fixture.scratch.requests()[0], "Disable k3s-agent.service");
}

#[tokio::test]
async fn a_missing_sandbox_image_is_a_warning_of_the_runtime_even_if_the_join_fails() {
    for (present, expected) in
        [("", vec![(Code::ImagePullFailed, Stage::Runtime)]), ("127.0.0.1:1/pause", vec![])]
    {
        let fixture = Fixture::new();
        fixture.scratch.program("containerd", "cat \"$2\"");
        fixture.scratch.program("ctr", &format!("echo {present}"));
        fixture.scratch.write(
            "/etc/containerd/config.toml",
            "version = 2\nplugins.'io.containerd.grpc.v1.cri'.sandbox_image = '127.0.0.1:1/pause'\n",
        );
        let mut pass = None;
        for stage in [Stage::Config, Stage::Identity] {
            assert_eq!(pass::run(&fixture.context, &mut pass, stage).await, Outcome::Done);
        }
        assert!(matches!(
            pass::run(&fixture.context, &mut pass, Stage::Join).await,
            Outcome::Failed(_) | Outcome::Aborted(_)
        ));
        let warnings = fixture.status().warnings.clone();
        let found = warnings.iter().filter(|it| it.stage >= Stage::Runtime).map(|it| (it.code, it.stage));
        assert_eq!(Vec::from_iter(found), expected);
    }
}

#[tokio::test]
async fn a_ready_node_does_not_vouch_for_a_unit_that_is_still_starting() {
    let fixture = Fixture::new();
    let _server = fixture.has_joined("worker-1", UUID, "True").await;
    fixture.scratch.unit("kubelet.service", "activating", "enabled");
    assert_eq!(fixture.outcome(Stage::Ready).await, Some(Outcome::Pending));
}

#[tokio::test]
async fn a_pod_network_is_waited_for_unless_the_kubelet_says_why_it_will_not_come() {
    let condition = json!({"type": "Ready", "status": "False", "message": "cni plugin not initialized"});
    let node = json!({"status": {"nodeInfo": {"bootID": BOOT}, "conditions": [condition]}});
    let pull = r#"E0101 00:00:00.000000 7 pod_workers.go:1] "Error syncing pod" err="ErrImagePull: failed to pull and unpack image a.test/cni:1""#;
    for (seconds, journal, expected) in
        [(70, "", None), (70, pull, Some(Code::ImagePullFailed)), (130, "", Some(Code::CniNotReady))]
    {
        let fixture = Fixture::new();
        fixture.scratch.program("journalctl", &format!("echo '{journal}'"));
        let _server = fixture.has_node("worker-1", node.clone()).await;
        assert_eq!(fixture.run_to(Stage::Join).await, None);
        fixture
            .context
            .unready_since
            .set(Some(kernel::uptime().saturating_sub(Duration::from_secs(seconds))));
        let Some(Outcome::Aborted(faults)) = fixture.outcome(Stage::Ready).await else {
            assert_eq!(expected, None);
            continue;
        };
        assert_eq!(Some(faults[0].code), expected);
        assert!(
            faults.last().unwrap().evidence.iter().any(|it| it.starts_with("/etc/cni/net.d is empty")),
            "{faults:?}"
        );
    }
}

#[tokio::test]
async fn a_copy_that_kept_the_templates_uuid_is_known_by_its_macs() {
    let fixture = Fixture::new();
    let plug = |mac| {
        for (name, text) in [("device", ""), ("addr_assign_type", "0"), ("address", mac)] {
            fixture.scratch.write(&format!("/sys/class/net/eth0/{name}"), text);
        }
    };
    plug("52:54:00:00:00:01");
    let files = &fixture.scratch.host.files;
    Seal { template: Some(crate::platform::identity(files)), ..Seal::default() }.store(files).unwrap();
    assert_eq!(fixture.outcome(Stage::Config).await, Some(Outcome::Idle));
    plug("52:54:00:00:00:02");
    assert_eq!(fixture.outcome(Stage::Config).await, None);
}
