//! A real libvirtd, as an ordinary user's session, which needs no account, cgroup or folder of the host's.

use crate::process::{Daemon, command, fresh_folder, run, write};
use crate::sandbox::RUNTIME_FOLDER;
use crate::{Lab, Result, Vm, wait};

const CHANNEL: &str = "<channel type='unix'><target type='virtio' name='org.qemu.guest_agent.0'/></channel>";

pub struct Libvirt<'a> {
    pub uri: String,
    lab: &'a Lab,
    daemon: Daemon,
}

impl<'a> Libvirt<'a> {
    pub fn start(lab: &'a Lab) -> Result<Self> {
        let home = std::path::Path::new(RUNTIME_FOLDER).join("session");
        fresh_folder(&home.join("libvirt"))?;
        write(
            &home.join("libvirt/qemu.conf"),
            "stdio_handler = \"file\"\nsecurity_driver = \"none\"\nmax_core = 0\n",
        )?;
        let mut libvirtd = command("unshare");
        libvirtd.args(["--map-user=65534", "--map-group=65534", "libvirtd"]);
        libvirtd
            .envs(["HOME", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME", "XDG_CACHE_HOME"].map(|name| (name, &home)));
        let uri = format!("qemu+unix:///session?socket={}/libvirt/libvirt-sock", home.display());
        let mut libvirt = Self { uri, lab, daemon: lab.serve("libvirtd", &mut libvirtd)? };
        let answer = || libvirt.daemon.ensure_running().and_then(|()| libvirt.virsh(&["list"]));
        wait::until("libvirtd to answer", answer, |_| true)?;
        Ok(libvirt)
    }

    pub fn virsh(&self, arguments: &[&str]) -> Result<String> {
        run(command("virsh").args(["--connect", &self.uri]).args(arguments))
    }

    /// Makes a domain of a VM that is powered off: its name, UUID and disk and, if wanted, its place in the network.
    pub fn take_over(&self, vm: &Vm, has_nic: bool) -> Result {
        let (template, console) =
            (self.lab.template().display(), self.lab.artefacts.join(format!("console-{}.log", vm.uuid())));
        let system = format!(
            "<kernel>{template}/kernel</kernel><initrd>{template}/initrd</initrd>
            <cmdline>root=/dev/vda1 rw console=ttyS0 quiet mitigations=off nokaslr norandmaps no_timer_check cryptomgr.notests</cmdline>"
        );
        let nic = format!(
            "<interface type='ethernet'><target dev='{}' managed='no'/><model type='virtio'/><rom enabled='no'/></interface>",
            vm.tap()
        );
        let devices = format!(
            "{CHANNEL}<serial type='file'><source path='{}'/></serial>{}
            <rng model='virtio'><backend model='random'>/dev/urandom</backend></rng>
            <disk type='file'><driver type='raw' cache='unsafe'/><source file='{}'/><target dev='vda' bus='virtio'/></disk>",
            console.display(),
            if has_nic { &nic } else { "" },
            vm.disk().display()
        );
        self.define(vm.name(), vm.uuid(), &system, &devices)
    }

    pub fn define(&self, name: &str, uuid: &str, system: &str, devices: &str) -> Result {
        let (file, kind) = (
            self.lab.artefacts.join(format!("{name}.xml")),
            if self.lab.assets.kvm { "kvm" } else { "qemu" },
        );
        let domain = format!(
            "<domain type='{kind}'><name>{name}</name><uuid>{uuid}</uuid><memory unit='MiB'>2048</memory><vcpu>2</vcpu>
            <os><type arch='x86_64' machine='pc'>hvm</type>{system}</os><features><acpi/></features>
            <devices>{devices}</devices></domain>"
        );
        write(&file, domain)?;
        self.virsh(&["define", &file.to_string_lossy()]).map(drop)
    }
}
