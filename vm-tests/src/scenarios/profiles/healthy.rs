//! A clone joins with no fault, though its pod network comes a minute late, and pulls from a registry with tokens.

use std::time::{Duration, Instant};

use serde_json::json;

use super::make_template;
use crate::cluster::{BUSYBOX_IMAGE, pod};
use crate::network::HOST;
use crate::proxy::{self, Proxy};
use crate::registry::{self, NAME, PASSWORD, Registry, USER};
use crate::setup::Profile;
use crate::vm::{CONFIG_FILE, POD_NETWORK_FILE};
use crate::{Lab, Result, Vm, VmSpec, ensure, ensure_eq, wait};

const LATE: Duration = Duration::from_secs(60);
/// The lab's own loopback, which no guest can reach.
const OUTSIDE: &str = "127.0.0.1";

pub fn run(lab: &Lab) -> Result {
    let proxy = (lab.profile == Profile::Enterprise).then(|| Proxy::start(lab, OUTSIDE)).transpose()?;
    let mirror = Registry::with_tokens(lab, if proxy.is_some() { OUTSIDE } else { HOST })?;
    let mut config = lab.cluster.token()?.config()
        + &format!(
            "registries:
  docker.io: {{mirrors: ['https://{NAME}']}}
  {NAME}: {{username: {USER}, password: {PASSWORD}, ca_file: /etc/mirror-ca.pem}}\n"
        );
    match proxy {
        Some(_) => config += &format!("network: {{proxy: {{https: 'http://{}'}}}}\n", proxy::ADDRESS),
        None => lab.network.add_name(NAME, HOST)?,
    }
    let stock = VmSpec::new("template").without(POD_NETWORK_FILE);
    let template = make_template(lab, stock.file("/etc/mirror-ca.pem", mirror.ca.clone()))?;
    let vm = lab.boot(
        VmSpec::new("worker-1").clone_of(&template).named_by_smbios().private_file(CONFIG_FILE, config),
    )?;

    wait::until("the Node", || lab.cluster.node(vm.name()), |_| true)?;
    let registered = Instant::now();
    let waiting =
        vm.wait_for_status("a minute to pass", |it| registered.elapsed() > LATE || !it.faults.is_empty())?;
    ensure!(waiting.state == "running", "a join that waits for its pod network shows {waiting:#?}");
    install_pod_network(lab, &vm)?;
    works(lab, &vm)?;
    lab.note(&vm.run("containerd --version")?);
    let leaks = vm.exec(&format!("setpriv --reuid nobody --regid nogroup --clear-groups grep -rlsF -D skip {PASSWORD} /etc /run /var/lib/joinagent"))?;
    ensure_eq!(leaks.stdout, "");
    if let Some(proxy) = &proxy {
        let asked = proxy.asked()?;
        ensure!(
            !asked.is_empty() && asked.iter().all(|it| it.starts_with(NAME)),
            "the proxy was asked for {asked:?}"
        );
    }

    vm.reboot()?;
    works(lab, &vm)
}

/// As an add-on's DaemonSet does it: a pod on the host's network brings a plugin, and then a file that names it.
fn install_pod_network(lab: &Lab, vm: &Vm) -> Result {
    let network = json!({"cniVersion": "1.0.0", "name": "add-on", "plugins": [
        {"type": "add-on", "bridge": "cni0", "ipam": {"type": "host-local", "subnet": "10.244.0.0/24"}},
    ]});
    let script = format!(
        "cp /plugins/bridge /plugins/add-on; echo '{network}' >/net.d/new; mv /net.d/new /net.d/10-add-on.conflist"
    );
    let mut installer = pod(BUSYBOX_IMAGE, vm.name(), &script);
    installer["hostNetwork"] = true.into();
    installer["volumes"] = json!([
        {"name": "plugins", "hostPath": {"path": "/opt/cni/bin"}},
        {"name": "networks", "hostPath": {"path": "/etc/cni/net.d", "type": "DirectoryOrCreate"}},
    ]);
    installer["containers"][0]["volumeMounts"] =
        json!([{"name": "plugins", "mountPath": "/plugins"}, {"name": "networks", "mountPath": "/net.d"}]);
    lab.cluster.succeed(installer)
}

fn works(lab: &Lab, vm: &Vm) -> Result {
    let status = lab.wait_until_joined(vm)?;
    ensure!(status.warnings.is_empty(), "not a clean join: {status:#?}");
    ensure_eq!(vm.run("journalctl --quiet --boot --unit joinagent --priority warning")?, "");
    let mut pulled = pod(&registry::image(), vm.name(), "true");
    pulled["containers"][0]["imagePullPolicy"] = "Always".into();
    lab.cluster.succeed(pulled)?;
    vm.run("joinagent doctor").map(drop)
}
