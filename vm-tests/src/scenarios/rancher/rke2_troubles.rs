//! RKE2's kubelet dies with its reason in a log of its own. Once that is corrected, a passed-over mirror, a retried
//! login and a pod network that takes its time are no faults.

use std::time::{Duration, Instant};

use stand_in::Program;

use crate::rancher::{Server, Variant};
use crate::vm::{CONFIG_FILE, POD_NETWORK, POD_NETWORK_FILE};
use crate::{Lab, Result, ensure, wait};

/// Longer than a pod network is waited for under the other distributions.
const LATE: Duration = Duration::from_secs(140);

pub fn run(lab: &Lab) -> Result {
    let mut server = Server::start(lab, Program::Rke2, Variant::default())?;
    // A password outranks the node's certificate. Only with a bootstrap token is a login refused and retried.
    let pin = server.token.split("::").next().unwrap_or_default();
    server.token = format!("{pin}::{}", lab.cluster.token()?.value());
    let (mirror, _) = server.publish_release()?;
    let config = |flag: &str| {
        format!(
            "{}  extra_config: {{kubelet-arg: {flag}}}\nregistries: {{docker.io: {{mirrors: ['{}']}}}}\n",
            server.config(),
            mirror.http_url
        )
    };
    let vm = lab.boot(
        server.installed_clone("rke2-2")?.config(&config("network-plugin=cni")).without(POD_NETWORK_FILE),
    )?;
    let fault = vm.wait_for_fault("kubelet-config-invalid")?;
    ensure!(
        fault.mentions("unknown flag: --network-plugin"),
        "the kubelet's error is not quoted: {fault:#?}"
    );
    vm.run("joinagent bundle --output - | tar -xzO --wildcards '*/kubelet.log' | grep 'unknown flag'")?;

    // By hand, the agent restarts with a certificate that has no Node. joinagent would remove that first.
    vm.run("systemctl restart --no-block rke2-agent")?;
    let logged = |line: &str| vm.run(&format!("journalctl --unit rke2-agent | grep '{line}'"));
    wait::until("a refused login", || logged("Node authorization rejected"), |_| true)?;

    vm.write(CONFIG_FILE, config("v=1"))?;
    wait::until("the Node", || lab.cluster.node(vm.name()), |_| true)?;
    vm.wait_for_status("the stage ready", |it| it.stage.as_deref() == Some("ready"))?;
    let registered = Instant::now();
    let waiting =
        vm.wait_for_status("time to pass", |it| registered.elapsed() > LATE || !it.faults.is_empty())?;
    ensure!(waiting.state == "running", "a join that waits for its pod network shows {waiting:#?}");
    vm.write(POD_NETWORK_FILE, POD_NETWORK)?;
    lab.wait_until_joined(&vm)?;

    logged("Failed to get image from endpoint")?;
    let mut others = vm.journal()?;
    others.retain(|entry| entry.fault.as_ref().is_some_and(|it| *it != fault.code && it != "hostname-drift"));
    ensure!(others.is_empty(), "harmless lines gave faults: {others:#?}");
    Ok(())
}
