//! Whether the guard grows, writes or works much over many passes.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::{count_from, short_root};
use crate::process::{self, command, read, write};
use crate::status::{STATUS_FILE, Status};
use crate::{Lab, Result, Vm, VmSpec, ensure_eq, wait};

const DRIVER: &str = include_str!("recheck.py");
const BATCH_IN_GUEST: usize = 100;
const BATCH_ON_HOST: usize = 1000;
/// What the guard reads.
const NODE_FILES: &str = "etc/joinagent etc/kubernetes etc/hostname etc/hosts etc/machine-id etc/fstab \
    var/lib/joinagent var/lib/kubelet/pki var/lib/kubelet/config.yaml var/lib/kubelet/kubeadm-flags.env run/joinagent/boot-is-over proc/swaps \
    proc/cpuinfo proc/sys/kernel/hostname proc/sys/kernel/random/boot_id sys/class/dmi/id/product_uuid";

pub fn run(lab: &Lab) -> Result {
    let clone = VmSpec::new("guarded").prepared_for_kubeadm().config(&lab.cluster.token()?.config());
    let vm = lab.boot(clone.file("/opt/recheck.py", DRIVER))?;
    lab.wait_until_joined(&vm)?;
    on_host(lab, &vm)?;
    for batch in 1..=count_from("JOINAGENT_LAB_RECHECKS", 1000).div_ceil(BATCH_IN_GUEST) {
        let figures = vm.run(&format!("python3 -I /opt/recheck.py / {BATCH_IN_GUEST}"))?;
        lab.note(&format!("guest, {} rechecks: {figures}", batch * BATCH_IN_GUEST));
    }
    ensure_eq!(vm.status()?.state, "ready");
    Ok(())
}

/// Unemulated, on a scratch root with the node's files. It asks the real API server, but not systemd or netlink.
fn on_host(lab: &Lab, vm: &Vm) -> Result {
    let (root, archive, driver) =
        (short_root()?, lab.scratch.join("node.tar"), lab.scratch.join("recheck.py"));
    let copy =
        format!("mkdir /run/copy; cd /; cp -rL --parents {NODE_FILES} /run/copy; chmod -R u+w /run/copy");
    write(&archive, BASE64_STANDARD.decode(vm.run(&format!("{copy}; tar -cC /run/copy . | base64 -w0"))?)?)?;
    process::run(command("tar").arg("-xf").arg(archive).arg("-C").arg(&root))?;
    write(&driver, DRIVER)?;

    let _agent = lab.serve("agent", command(&lab.assets.agent).arg("run").env("JOINAGENT_ROOT", &root))?;
    let status = || Ok(serde_json::from_slice::<Status>(&read(&root.join(&STATUS_FILE[1..]))?)?);
    wait::until("the agent on the host", status, |it| it.state == "ready")?;
    for batch in 1..=10 {
        let figures =
            process::run(command("python3").arg(&driver).arg(&root).arg(BATCH_ON_HOST.to_string()))?;
        lab.note(&format!("host, {} rechecks: {}", batch * BATCH_ON_HOST, figures.trim()));
    }
    ensure_eq!(status()?.state, "ready");
    Ok(())
}
