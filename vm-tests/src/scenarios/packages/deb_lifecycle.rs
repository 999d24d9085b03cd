//! The end of `deb-template`: the package is upgraded, removed, put back and purged under a working node.

use super::{ENABLED_AND_NOT_STARTED, units};
use crate::status::STATUS_FILE;
use crate::vm::CONFIG_FILE;
use crate::{Lab, Result, Vm, ensure, ensure_eq};

pub const UPGRADE: &str = "/root/upgrade.deb";
const STATE: &str = "/var/lib/joinagent/state.json";

pub fn run(lab: &Lab, vm: &Vm) -> Result {
    let kubelet = invocation(vm, "kubelet")?;
    upgrade(lab, vm)?;
    remove(lab, vm)?;
    ensure_eq!(invocation(vm, "kubelet")?, kubelet);
    ensure_eq!(vm.run("systemctl is-enabled kubelet")?, "enabled");
    ensure_eq!(lab.cluster.run_pod(vm.name(), "echo alive")?.trim(), "alive");
    ensure!(lab.cluster.node(vm.name())?.is_ready(), "the Node went with the package");
    Ok(())
}

fn upgrade(lab: &Lab, vm: &Vm) -> Result {
    let (run, state, early) = (vm.status()?.run, vm.read(STATE)?, invocation(vm, "joinagent-early")?);
    vm.run(&format!("dpkg -i {UPGRADE}"))?;
    vm.wait_for_status("a new run to be ready", |status| status.run != run && status.state == "ready")?;
    ensure!(vm.read(STATE)? == state, "the upgrade changed {STATE}");
    ensure_eq!(invocation(vm, "joinagent-early")?, early);
    ensure_eq!(units(vm)?, ["enabled active"; 2]);
    lab.note("an upgrade restarts the agent alone");

    vm.run(&format!("systemctl disable --now joinagent joinagent-early; dpkg -i {UPGRADE}"))?;
    ensure_eq!(units(vm)?, ["disabled inactive"; 2]);
    lab.note("an upgrade leaves a disabled agent as it is");
    vm.run("systemctl enable joinagent; systemctl start joinagent").map(drop)
}

fn remove(lab: &Lab, vm: &Vm) -> Result {
    vm.run("pgrep --exact joinagent; dpkg --remove joinagent")?;
    ensure_eq!(vm.exec("pgrep --exact joinagent")?.code, 1);
    ensure_eq!(vm.run("find /etc/systemd /usr/lib/systemd /usr/bin -name 'joinagent*'")?, "");
    ensure!(vm.read(STATUS_FILE).is_err(), "a status is left that nothing keeps true");
    vm.read(STATE)?;
    lab.note("removal stops and disables it");

    // With an empty /run and so no systemd in reach, as under virt-customize.
    vm.run(&format!(
        "unshare --mount sh -ec 'mount --bind / /mnt; mount --bind /dev /mnt/dev; mount --bind /proc /mnt/proc
        test ! -e /mnt/run/systemd/system; chroot /mnt dpkg -i {UPGRADE}'
        systemctl daemon-reload"
    ))?;
    ensure_eq!(units(vm)?, ENABLED_AND_NOT_STARTED);
    lab.note("installed again in a chroot, it is enabled again");

    let backup = "/var/lib/joinagent/backups/kept";
    vm.run(&format!("install -D /dev/null {backup}; dpkg --purge joinagent"))?;
    ensure!(vm.read(STATE).is_err(), "{STATE} outlasts a purge");
    [backup, CONFIG_FILE].iter().try_for_each(|kept| vm.read(kept).map(drop))
}

/// Changes whenever the unit starts.
fn invocation(vm: &Vm, unit: &str) -> Result<String> {
    let id = vm.run(&format!("systemctl show --value --property InvocationID {unit}"))?;
    ensure!(!id.is_empty(), "{unit} has not run");
    Ok(id)
}
