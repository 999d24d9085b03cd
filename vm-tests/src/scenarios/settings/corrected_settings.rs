//! A wrong gateway, a dead proxy and a wrong mirror are corrected one at a time, as each remedy says. The last
//! two corrections come after the Node has registered. Nothing of the wrong values is left.

use crate::network::HOST;
use crate::proxy::{self, Proxy};
use crate::registry::{self, Registry};
use crate::vm::{CONFIG_FILE, POD_NETWORK_FILE};
use crate::{Lab, Result, Vm, VmSpec, ensure, ensure_eq, wait};

const WRONG_GATEWAY: &str = "192.0.2.77";
const DEAD_PROXY: &str = "192.0.2.1:3999";
const WRONG_MIRROR: &str = "mirorr.example.com";
const OTHER_GATEWAY: &str = "192.0.2.9";

fn wait_for_no_trace(vm: &Vm, value: &str) -> Result {
    wait::until(&format!("{value} to go"), || vm.traces_of(value), Vec::is_empty).map(drop)
}

pub fn run(lab: &Lab) -> Result {
    let (mirror, proxy) = (Registry::start(lab, registry::REPOSITORY)?, Proxy::start(lab, HOST)?);
    // As on Hetzner, nothing is on the link but the gateway.
    lab.network.add_dnsmasq_option("--dhcp-option=option:netmask,255.255.255.255")?;
    lab.network.withhold_route()?;
    lab.network.withhold_dns()?;
    let (name, user, password) = (registry::NAME, registry::USER, registry::PASSWORD);
    let mut config = lab.cluster.token()?.config()
        + &format!(
            "node: {{labels: {{example.com/rack: wrong}}, kubelet: {{maxPods: 41, resolvConf: ''}}}}
network: {{gateway: {WRONG_GATEWAY}, proxy: {{https: 'http://{DEAD_PROXY}'}}}}
registries:
  docker.io: {{mirrors: ['https://{WRONG_MIRROR}']}}
  {name}: {{username: {user}, password: {password}, ca_file: /etc/mirror-ca.pem}}
"
        );
    let sandbox = registry::image();
    let containerd =
        format!("version = 2\n[plugins.'io.containerd.grpc.v1.cri']\nsandbox_image = '{sandbox}'\n");
    let clone = VmSpec::new("worker-9").config(&config).file("/etc/mirror-ca.pem", mirror.ca.clone());
    let vm = lab.boot(clone.file("/etc/containerd/config.toml", containerd))?;
    let mut correct = |pairs: &[(&str, &str)]| {
        config = pairs.iter().fold(config.clone(), |config, (wrong, right)| config.replace(wrong, right));
        vm.write(CONFIG_FILE, config.clone())
    };

    let fault = vm.wait_for_fault("server-unreachable")?;
    ensure!(fault.remedy.contains("network.gateway") && fault.mentions(WRONG_GATEWAY), "{fault:#?}");
    // A pod network's own pod would need the mirror, so this Node stays unready.
    vm.run(&format!("mv {POD_NETWORK_FILE} /root/network"))?;
    correct(&[(WRONG_GATEWAY, HOST)])?;
    wait_for_no_trace(&vm, WRONG_GATEWAY)?;
    vm.wait_for_status("the Node to register", |status| status.stage.as_deref() == Some("ready"))?;
    lab.note("the gateway is corrected, and the Node has registered");

    let warning = vm.wait_for_warning("image-pull-failed")?;
    ensure!(warning.remedy.contains("network.proxy") && warning.mentions("refused"), "{warning:#?}");
    correct(&[(DEAD_PROXY, proxy::ADDRESS)])?;
    wait_for_no_trace(&vm, DEAD_PROXY)?;
    wait::until(
        "the proxy to be asked",
        || proxy.asked(),
        |asked| asked.contains(&format!("{WRONG_MIRROR}:443")),
    )?;
    let warning = vm.wait_for_warning("image-pull-failed")?;
    ensure!(warning.remedy.contains("mirrors") && warning.mentions(WRONG_MIRROR), "{warning:#?}");
    lab.note("the proxy is corrected");

    correct(&[(WRONG_MIRROR, name), ("rack: wrong", "row: right"), ("maxPods: 41", "maxPods: 42")])?;
    let node = || Ok(lab.cluster.node(vm.name())?.0);
    wait::until("the kubelet's new settings", node, |node| node["status"]["capacity"]["pods"] == "42")?;
    vm.wait_for_status("the warning to go", |status| status.warnings.is_empty())?;
    vm.run(&format!("mv /root/network {POD_NETWORK_FILE}"))?;
    let status = lab.wait_until_joined(&vm)?;
    ensure!(status.warnings.is_empty(), "{status:#?}");
    ensure_eq!(lab.cluster.run_pod(vm.name(), "echo $((6 * 7))")?, "42\n");
    let labels = node()?["metadata"]["labels"].take();
    ensure!(labels["example.com/row"] == "right" && labels["example.com/rack"].is_null(), "{labels}");
    for wrong in [WRONG_GATEWAY, DEAD_PROXY, WRONG_MIRROR] {
        ensure_eq!(vm.traces_of(wrong)?, [""; 0]);
        ensure!(vm.changes()?.mentioning(wrong).is_empty(), "{wrong} is in {:#?}", vm.changes()?);
    }
    ensure_eq!(vm.run("ls /etc/kubernetes")?, "kubelet.conf\nmanifests\npatches\npki");

    // The gateway stays live on a member, and the proxy does not.
    lab.network.add_address(OTHER_GATEWAY)?;
    let runtime = vm.main_process("containerd")?;
    correct(&[
        (&format!("gateway: {HOST}"), &format!("gateway: {OTHER_GATEWAY}")),
        (proxy::ADDRESS, DEAD_PROXY),
    ])?;
    let is_the_only = |routes: &String| routes.contains(OTHER_GATEWAY) && routes.lines().count() == 1;
    wait::until("the new gateway", || vm.run("ip route show default"), is_the_only)?;
    vm.wait_for_warning("config-changed")?;
    ensure_eq!((vm.traces_of(DEAD_PROXY)?.len(), vm.main_process("containerd")?), (0, runtime));
    Ok(())
}
