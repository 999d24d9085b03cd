//! The daemon's loop on a scratch machine, against a control endpoint on loopback.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::*;
use crate::faults::Code;
use crate::host::fake::Scratch;
use crate::kube::fake::{Authority, Request, Server};
use crate::report::status_file;
use crate::report::testing::until;
use crate::status::Snapshot;

const CLUSTER: &str =
    "cluster: {distribution: kubeadm, server: '127.0.0.1:1', token: abcdef.0123456789abcdef}";

async fn machine(
    config: &str,
    answer: impl Fn(&Request) -> (u16, &'static str) + Send + Sync + 'static,
) -> (Scratch, Server) {
    let (scratch, authority) = (Scratch::new(), Authority::new("control", None));
    let server = Server::start(&authority.issue("127.0.0.1"), answer).await;
    scratch.write("/sys/class/dmi/id/product_uuid", "00112233-4455-6677-8899-aabbccddeeff");
    scratch.write("/sys/class/dmi/id/product_serial", "h=from-the-platform");
    scratch.write("/proc/sys/kernel/hostname", "k8s-template");
    scratch.write("/ca.pem", &authority.pem());
    scratch.write("/token", "the-node-token");
    let keys = "token_file: /token, ca_file: /ca.pem, name_lookup: true";
    scratch.write(
        "/etc/joinagent/config.yaml",
        &format!("control: {{url: 'https://{}', {keys}}}\n{config}", server.address),
    );
    (scratch, server)
}

async fn beside_the_daemon(scratch: &Scratch, steps: impl Future<Output = ()>) {
    tokio::select! {
        result = run(scratch.host.clone(), Layers::All) => panic!("the daemon has ended: {result:?}"),
        () = steps => {}
    }
}

fn reports(server: &Server) -> Vec<Snapshot> {
    server.requests().iter().filter_map(|it| serde_json::from_str(&it.body).ok()).collect()
}

fn shows(scratch: &Scratch, condition: impl Fn(&Snapshot) -> bool) -> bool {
    status_file::read(&scratch.host.files).as_ref().is_some_and(condition)
}

#[tokio::test]
async fn the_looked_up_name_is_waited_for_and_outranks_the_platforms() {
    let is_known = Arc::new(AtomicBool::new(false));
    let knows = is_known.clone();
    let answer = move |request: &Request| match (request.method.as_str(), knows.load(Ordering::Relaxed)) {
        ("GET", true) => (200, r#"{"name": "Worker-7.PVE"}"#),
        ("GET", false) => (404, r#"{"error": "no such VM"}"#),
        _ => (204, ""),
    };
    let (scratch, server) = machine(CLUSTER, answer).await;
    let steps = async {
        let is_waiting =
            |it: &Snapshot| it.state == State::Waiting && it.faults[0].code == Code::HostnameDrift;
        until(|| reports(&server).iter().any(is_waiting)).await;
        assert_eq!(scratch.read("/proc/sys/kernel/hostname"), "k8s-template");
        is_known.store(true, Ordering::Relaxed);
        until(|| shows(&scratch, |it| it.node.as_deref() == Some("worker-7.pve"))).await;
    };
    beside_the_daemon(&scratch, steps).await;
}

#[tokio::test]
async fn node_name_needs_no_lookup() {
    let (scratch, server) = machine(&format!("{CLUSTER}\nnode: {{name: chosen}}"), |_| (204, "")).await;
    beside_the_daemon(
        &scratch,
        until(|| reports(&server).iter().any(|it| it.node.as_deref() == Some("chosen"))),
    )
    .await;
    assert!(server.requests().iter().all(|it| it.path == "/v1/reports"));
}

#[tokio::test]
async fn an_invalid_configuration_is_reported_too() {
    let (scratch, server) = machine("clutser: {}", |_| (204, "")).await;
    let is_told = |it: &Snapshot| it.state == State::Failed && it.faults[0].code == Code::ConfigInvalid;
    beside_the_daemon(&scratch, until(|| reports(&server).iter().any(is_told))).await;
}

#[tokio::test]
async fn a_refused_report_is_a_warning_that_makes_no_new_report() {
    let (scratch, server) = machine("", |_| (400, "")).await;
    let steps = async {
        let is_warned = |it: &Snapshot| it.warnings.iter().any(|it| it.code == Code::ReportUndelivered);
        until(|| shows(&scratch, |it| it.state == State::Idle && is_warned(it))).await;
        socket::ask(&scratch.host.files, &socket::Request::Drain).await.unwrap().unwrap();
    };
    beside_the_daemon(&scratch, steps).await;
    let states: Vec<State> = reports(&server).iter().map(|it| it.state).collect();
    assert_eq!(states, [State::Running, State::Idle]);
}

#[test]
fn a_copy_that_is_asked_for_later_is_written_although_nothing_else_changes() {
    let scratch = Scratch::new();
    let status = StatusPublisher::new(&scratch.host).unwrap();
    status.publish();
    status.configure(&crate::config::settings("report: {files: [/run/copy.json]}"), None);
    status.publish();
    assert_eq!(scratch.read("/run/copy.json"), scratch.read(status_file::PATH));
}
