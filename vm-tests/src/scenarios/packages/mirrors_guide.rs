//! The steps of `docs/guides/kubeadm-mirrors.md`, with its own files.

use serde_json::json;

use crate::network::HOST;
use crate::registry::{self, Registry};
use crate::{Lab, Result, VmSpec, ensure_eq};

const MIRRORS: &str = include_str!("../../../../docs/guides/kubeadm-mirrors/mirrors.yaml");
const USER_DATA: &str = include_str!("../../../../docs/guides/kubeadm-mirrors/user-data.yaml");
const MAKE_TEMPLATE: &str = "cd /root
dpkg -i joinagent.deb
install -m 644 mirrors.yaml /etc/joinagent/config.d/
install -m 644 mirror-ca.pem /etc/ssl/
joinagent seal
joinagent seal --check";

pub fn run(lab: &Lab) -> Result {
    let mirror = Registry::start(lab, &format!("docker/{}", registry::REPOSITORY))?;
    let _fallback = lab.network.other_resolver("192.0.2.53", registry::NAME, HOST)?;
    let [package, _] = lab.assets.installers.debs()?;
    let stock = VmSpec::new("template").without_agent().program("/root/joinagent.deb", package);
    let template =
        lab.boot(stock.file("/root/mirrors.yaml", MIRRORS).file("/root/mirror-ca.pem", mirror.ca.clone()))?;
    template.run(MAKE_TEMPLATE)?;
    template.shut_down()?;

    let filled_in = USER_DATA
        .replace("<mirror-password>", registry::PASSWORD)
        .replace("<kubeadm-join-line>", &lab.cluster.token()?.join_command);
    let vm =
        lab.boot(VmSpec::new("guided-1").clone_of(&template).cloud_init(json!({})).vendor_data(&filled_in))?;
    lab.wait_until_joined(&vm)?;
    vm.run("joinagent wait")?;
    ensure_eq!(lab.cluster.node(vm.name())?.0["metadata"]["labels"]["topology.kubernetes.io/zone"], "rack-1");
    let image = registry::image();
    ensure_eq!(lab.cluster.run_pod_from(&image, vm.name(), "echo pulled")?.trim(), "pulled");
    Ok(())
}
