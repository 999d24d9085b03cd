//! From a stock image to three nodes: install the `.deb`, seal, and clone.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::{ENABLED_AND_NOT_STARTED, deb_lifecycle, units};
use crate::vm::CONFIG_FILE;
use crate::{Lab, Result, Vm, VmSpec, ensure, ensure_eq};

const NAMES: [&str; 3] = ["clone-1", "clone-2", "clone-3"];

pub fn run(lab: &Lab) -> Result {
    let (template, template_id) = make_template(lab)?;
    let clone = |name| lab.power_on(VmSpec::new(name).clone_of(&template).named_by_smbios());
    let first = clone(NAMES[0])?;
    let second = clone(NAMES[1])?;
    let mut identities = vec![identity_once_joined(lab, &first)?, identity_once_joined(lab, &second)?];
    let third = clone(NAMES[2])?;
    identities.push(identity_once_joined(lab, &third)?);

    for name in NAMES {
        ensure!(lab.cluster.node(name)?.is_ready(), "{name} is no longer Ready");
    }
    let (ids, certificates): (BTreeSet<_>, BTreeSet<_>) = identities.into_iter().unzip();
    ensure!(ids.len() == NAMES.len() && !ids.contains(&template_id), "a machine-id is shared: {ids:?}");
    ensure_eq!(certificates.len(), NAMES.len());
    second.power_off();
    third.power_off();

    template.power_cycle()?;
    template.wait_for_warning("template-unsealed")?;
    lab.note("the template, booted again, asks to be sealed");
    // This takes longer than a join, which the template is thus given time for.
    deb_lifecycle::run(lab, &first)?;
    ensure_eq!(template.status()?.state, "idle");
    ensure_eq!(lab.cluster.node_names()?, NAMES);
    lab.follow_remedy(&template, "template-unsealed")?;
    // This template has its token baked in on purpose.
    template.run("joinagent seal --check --ignore token-expires").map(drop)
}

/// The template, powered off, and the machine-id that it had.
fn make_template(lab: &Lab) -> Result<(Rc<Vm>, String)> {
    let [package, upgrade] = lab.assets.installers.debs()?;
    let stock = VmSpec::new("template").without_agent();
    let vm =
        lab.boot(stock.program("/root/joinagent.deb", package).program(deb_lifecycle::UPGRADE, upgrade))?;
    vm.run("dpkg -i /root/joinagent.deb; test -d /etc/joinagent/config.d")?;
    ensure_eq!(units(&vm)?, ENABLED_AND_NOT_STARTED);
    vm.write(CONFIG_FILE, lab.cluster.token()?.config())?;
    let machine_id = vm.read("/etc/machine-id")?;
    vm.run("joinagent seal")?;
    lab.note("the package is installed, and the template sealed");
    vm.shut_down()?;
    Ok((vm, machine_id.trim().to_owned()))
}

/// The machine-id and the kubelet's certificate.
fn identity_once_joined(lab: &Lab, vm: &Vm) -> Result<(String, String)> {
    vm.wait_for_guest_agent()?;
    lab.wait_until_joined(vm)?;
    ensure_eq!(vm.host_name()?, vm.name());
    let machine_id = vm.read("/etc/machine-id")?.trim().to_owned();
    ensure_eq!(lab.cluster.node(vm.name())?.0["status"]["nodeInfo"]["machineID"], machine_id);
    Ok((machine_id, vm.read("/var/lib/kubelet/pki/kubelet-client-current.pem")?))
}
