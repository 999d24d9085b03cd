//! The clone with no network again, now as a domain of a real libvirtd.

use super::call::{Call, status};
use super::watched::{FAULT, clone_with_no_network};
use crate::libvirt::Libvirt;
use crate::{Lab, Result};

pub fn run(lab: &Lab) -> Result {
    // Only for its disk.
    let vm = lab.power_on(clone_with_no_network(lab)?)?;
    vm.power_off();
    let libvirt = Libvirt::start(lab)?;
    let options = |domain: &str| format!("--libvirt {domain} --connect '{}'", libvirt.uri);

    let watch = Call::start(lab, &format!("watch {}", options(vm.name())))?;
    watch.wait_for("libvirt has no domain")?;
    libvirt.take_over(&vm, false)?;
    watch.wait_for("the VM is not running")?;
    libvirt.virsh(&["start", vm.name()])?;
    watch.ends(1, &["guest agent does not answer", &format!("failed: network: {FAULT}")])?;
    lab.note("the missing NIC is named through libvirt");

    // A frozen guest agent refuses the same commands as a blocked one, and in nearly the same words.
    libvirt.virsh(&["domfsfreeze", vm.name()])?;
    let refusal = status(lab, &options(vm.name()), 4, &["frozen"]);
    libvirt.virsh(&["destroy", vm.name()])?;
    refusal?;

    libvirt.define("bare", "ba4e0000-1111-4222-8333-444455556666", "", "")?;
    libvirt.virsh(&["start", "bare"])?;
    status(lab, &options("bare"), 4, &["no guest agent channel", "virt-xml bare"]).map(drop)
}
