//! QEMU's command line.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::spec::VmSpec;
use crate::Lab;
use crate::process::command;

/// x86-64-v2 and no more: emulating wider vector instructions is slower than doing without them.
const EMULATED_CPU: &str = "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt";

/// `norandmaps` lets the emulator reuse its translation of a library from one process to the next.
const KERNEL_ARGUMENTS: &str = "root=/dev/vda1 rw console=ttyS0 quiet mitigations=off nokaslr norandmaps \
    init_on_alloc=0 cryptomgr.notests no_timer_check tsc=reliable audit=0 apparmor=0";

pub struct Wiring {
    pub disks: Vec<PathBuf>,
    pub tap: String,
    pub console: PathBuf,
    /// The hypervisor's channel.
    pub guest_agent: PathBuf,
    /// The lab's own, where the profile blocks the first.
    pub second_guest_agent: Option<PathBuf>,
    pub monitor: PathBuf,
}

pub fn command_line(lab: &Lab, spec: &VmSpec, wiring: &Wiring) -> Command {
    let mut qemu = command("qemu-system-x86_64");
    let (accelerator, cpu) = if lab.assets.kvm { ("kvm", "host") } else { ("tcg", EMULATED_CPU) };
    qemu.args(["-nodefaults", "-no-user-config", "-display", "none", "-machine", "pc"])
        .args(["-accel", accelerator, "-cpu", cpu, "-smp", "2", "-m", &spec.memory_mib.to_string()])
        .args(["-name", &spec.name, "-uuid", &spec.uuid])
        .args(["-append", &format!("{KERNEL_ARGUMENTS} {}", spec.kernel_arguments.join(" "))])
        .arg("-kernel")
        .arg(lab.template().join("kernel"))
        .arg("-initrd")
        .arg(lab.template().join("initrd"))
        .args(["-chardev", &format!("file,id=console,append=on,path={}", escaped(&wiring.console))])
        .args(["-serial", "chardev:console"])
        .args(["-chardev", &listener("monitor", &wiring.monitor), "-mon", "monitor,mode=control"])
        .args(["-chardev", &listener("agent", &wiring.guest_agent), "-device", "virtio-serial-pci"])
        .args(["-device", "virtserialport,chardev=agent,name=org.qemu.guest_agent.0"])
        .args(["-device", "virtio-rng-pci"])
        .args(["-netdev", &format!("tap,id=lab,ifname={},script=no,downscript=no", wiring.tap)]);
    if spec.nic_at_boot {
        qemu.args(["-device", &format!("virtio-net-pci,netdev=lab,mac={},romfile=", spec.mac)]);
    }
    if let Some(socket) = &wiring.second_guest_agent {
        qemu.args([
            "-chardev",
            &listener("second", socket),
            "-device",
            "virtserialport,chardev=second,name=lab",
        ]);
    }
    for disk in &wiring.disks {
        qemu.args([
            "-drive",
            &format!("if=virtio,format=raw,cache={},file={}", spec.disk_cache, escaped(disk)),
        ]);
    }
    qemu.args(&spec.qemu_arguments);
    qemu
}

fn listener(id: &str, socket: &Path) -> String {
    format!("socket,id={id},server=on,wait=off,path={}", escaped(socket))
}

fn escaped(path: &Path) -> String {
    path.to_string_lossy().replace(',', ",,")
}
