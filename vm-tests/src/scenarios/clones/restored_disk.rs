//! A joined node's disk comes back in a machine with another UUID, as after a restore.

use crate::{Lab, Result, VmSpec, ensure, ensure_eq};

pub fn run(lab: &Lab) -> Result {
    let vm = lab.boot(VmSpec::new("restored-1").config(&lab.cluster.token()?.config()))?;
    lab.wait_until_joined(&vm)?;
    let (certificate, machine_id) = ("/var/lib/kubelet/pki/kubelet-client-current.pem", "/etc/machine-id");
    let before = (vm.read(certificate)?, vm.read(machine_id)?);
    vm.run("sync")?;
    vm.power_cycle_as("0f1e2d3c-4b5a-6978-8796-a5b4c3d2e1f0")?;

    let fault = vm.wait_for_fault("identity-changed")?;
    ensure!(fault.mentions(vm.uuid()), "the earlier machine is not named: {fault:#?}");
    ensure!(vm.status()?.repaired("machine-id-cloned"), "no new machine-id is recorded");
    ensure!(vm.read(machine_id)? != before.1, "the machine-id is the same");
    ensure_eq!(vm.run("systemctl show --value --property InvocationID kubelet")?, "");
    lab.follow_remedy(&vm, "identity-changed")?;
    ensure!(lab.wait_until_joined(&vm)?.repaired("identity-changed"), "the repair is not recorded");
    ensure_eq!(vm.read(certificate)?, before.0);
    Ok(())
}
