//! The clone with no network again, now as a domain of a real libvirtd.

use std::process::Command;

use super::call::{Call, status};
use super::watched::{FAULT, clone_with_no_network};
use crate::process::{Daemon, command, fresh_folder, run as output_of, write};
use crate::sandbox::RUNTIME_FOLDER;
use crate::{Lab, Result, wait};

const CHANNEL: &str = "<channel type='unix'><target type='virtio' name='org.qemu.guest_agent.0'/></channel>";

pub fn run(lab: &Lab) -> Result {
    // Only for its disk.
    let vm = lab.power_on(clone_with_no_network(lab)?)?;
    vm.power_off();
    let (_daemon, uri) = start_libvirtd(lab)?;
    let options = |domain: &str| format!("--libvirt {domain} --connect '{uri}'");
    let watch = Call::start(lab, &format!("watch {}", options(vm.name())))?;
    watch.wait_for("libvirt has no domain")?;

    let disk = lab.scratch.join(format!("vm0-{}/root.raw", vm.name()));
    let (template, console) = (lab.template().display(), lab.artefacts.join("console.log"));
    let system = format!(
        "<kernel>{template}/kernel</kernel><initrd>{template}/initrd</initrd>
         <cmdline>root=/dev/vda1 rw console=ttyS0 quiet mitigations=off nokaslr norandmaps no_timer_check cryptomgr.notests</cmdline>"
    );
    let devices = format!(
        "{CHANNEL}<serial type='file'><source path='{}'/></serial>
         <rng model='virtio'><backend model='random'>/dev/urandom</backend></rng>
         <disk type='file'><driver type='raw' cache='unsafe'/><source file='{}'/><target dev='vda' bus='virtio'/></disk>",
        console.display(),
        disk.display()
    );
    define(lab, &uri, vm.name(), &system, &devices)?;
    watch.wait_for("the VM is not running")?;
    output_of(virsh(&uri).args(["start", vm.name()]))?;
    watch.ends(1, &["guest agent does not answer", &format!("failed: network: {FAULT}")])?;
    lab.note("the missing NIC is named through libvirt");

    // A frozen guest agent refuses the same commands as a blocked one, and in nearly the same words.
    output_of(virsh(&uri).args(["domfsfreeze", vm.name()]))?;
    let refusal = status(lab, &options(vm.name()), 4, &["frozen"]);
    output_of(virsh(&uri).args(["destroy", vm.name()]))?;
    refusal?;

    define(lab, &uri, "bare", "", "")?;
    output_of(virsh(&uri).args(["start", "bare"]))?;
    status(lab, &options("bare"), 4, &["no guest agent channel", "virt-xml bare"]).map(drop)
}

fn virsh(uri: &str) -> Command {
    let mut virsh = command("virsh");
    virsh.args(["--connect", uri]);
    virsh
}

/// As an ordinary user's session, which needs no account, cgroup or folder of the host's.
fn start_libvirtd(lab: &Lab) -> Result<(Daemon, String)> {
    let home = std::path::Path::new(RUNTIME_FOLDER).join("session");
    fresh_folder(&home.join("libvirt"))?;
    write(
        &home.join("libvirt/qemu.conf"),
        "stdio_handler = \"file\"\nsecurity_driver = \"none\"\nmax_core = 0\n",
    )?;
    let mut libvirtd = command("unshare");
    libvirtd.args(["--map-user=65534", "--map-group=65534", "libvirtd"]);
    libvirtd.envs(["HOME", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME", "XDG_CACHE_HOME"].map(|name| (name, &home)));
    let mut daemon = lab.serve("libvirtd", &mut libvirtd)?;
    let uri = format!("qemu+unix:///session?socket={}/libvirt/libvirt-sock", home.display());
    let answer = || daemon.ensure_running().and_then(|()| output_of(virsh(&uri).arg("list")));
    wait::until("libvirtd to answer", answer, |_| true)?;
    Ok((daemon, uri))
}

fn define(lab: &Lab, uri: &str, name: &str, system: &str, devices: &str) -> Result {
    let (file, kind) =
        (lab.artefacts.join(format!("{name}.xml")), if lab.assets.kvm { "kvm" } else { "qemu" });
    let domain = format!(
        "<domain type='{kind}'><name>{name}</name><memory unit='MiB'>2048</memory><vcpu>2</vcpu>
         <os><type arch='x86_64' machine='pc'>hvm</type>{system}</os><features><acpi/></features>
         <devices>{devices}</devices></domain>"
    );
    write(&file, domain)?;
    output_of(virsh(uri).arg("define").arg(file)).map(drop)
}
