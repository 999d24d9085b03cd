//! A running clone.

mod channel;
mod disk;
mod guest;
mod qemu;
mod reports;
mod spec;

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};

use crate::error::Doing;
use crate::process::{Daemon, fresh_folder, write};
use crate::sandbox::RUNTIME_FOLDER;
use crate::setup::Profile;
use crate::status::STATUS_FILE;
use crate::{Lab, Result, wait};
use channel::Channel;
pub use guest::Output;
use qemu::Wiring;
pub use reports::JournalEntry;
pub use spec::{CONFIG_FILE, POD_NETWORK, POD_NETWORK_FILE, VmSpec};

pub struct Vm {
    spec: VmSpec,
    wiring: Wiring,
    artefacts: PathBuf,
    command_line: RefCell<Command>,
    qemu: RefCell<Daemon>,
}

impl Vm {
    pub(crate) fn create(lab: &Lab, spec: VmSpec, number: usize) -> Result<Self> {
        // Numbered, because two clones may share a name.
        let label = format!("vm{number}-{}", spec.name);
        let (artefacts, scratch) = (lab.artefacts.join(&label), lab.scratch.join(&label));
        fresh_folder(&artefacts)?;
        fresh_folder(&scratch)?;
        let wiring = Wiring {
            disks: disk::create(lab, &spec, &scratch)?,
            tap: format!("tap{number}"),
            console: artefacts.join("console.log"),
            guest_agent: format!("{RUNTIME_FOLDER}/vm{number}.qga").into(),
            second_guest_agent: (lab.profile == Profile::Enterprise)
                .then(|| format!("{RUNTIME_FOLDER}/vm{number}.lab").into()),
            monitor: format!("{RUNTIME_FOLDER}/vm{number}.qmp").into(),
        };
        lab.network.add_tap(&wiring.tap)?;
        let mut command_line = qemu::command_line(lab, &spec, &wiring);
        let qemu = Daemon::start(&mut command_line, &artefacts.join("qemu.log"))?;
        Ok(Self { spec, wiring, artefacts, command_line: command_line.into(), qemu: qemu.into() })
    }

    pub fn name(&self) -> &str {
        &self.spec.name
    }

    pub fn uuid(&self) -> &str {
        &self.spec.uuid
    }

    pub fn disk(&self) -> &Path {
        &self.wiring.disks[0]
    }

    pub fn tap(&self) -> &str {
        &self.wiring.tap
    }

    pub fn guest_agent_socket(&self) -> &Path {
        &self.wiring.guest_agent
    }

    pub fn boot_id(&self) -> Result<String> {
        Ok(self.read("/proc/sys/kernel/random/boot_id")?.trim().to_owned())
    }

    /// The kernel's host name.
    pub fn host_name(&self) -> Result<String> {
        Ok(self.read("/proc/sys/kernel/hostname")?.trim().to_owned())
    }

    /// The files and devices in use as swap, sorted.
    pub fn swaps(&self) -> Result<Vec<String>> {
        Ok(swaps_in(&self.read("/proc/swaps")?))
    }

    /// Whether the name resolves for the guest's own programs.
    pub fn resolves(&self, name: &str) -> Result<bool> {
        Ok(self.exec(&format!("getent ahostsv4 {name}"))?.code == 0)
    }

    /// The lines that joinagent has marked as its own in `/etc/hosts`, without the mark.
    pub fn pinned_names(&self) -> Result<Vec<String>> {
        let hosts = self.read("/etc/hosts")?;
        Ok(hosts.lines().filter_map(|line| line.strip_suffix(" # joinagent")).map(str::to_owned).collect())
    }

    /// The id and the start time of a running unit's main process.
    pub fn main_process(&self, unit: &str) -> Result<String> {
        let properties = "MainPID,ExecMainStartTimestampMonotonic";
        self.run(&format!(
            "systemctl is-active --quiet {unit}; systemctl show --property {properties} {unit}"
        ))
    }

    /// Where a setting's value is in force: in the routes, in containerd's environment, and in the names and
    /// texts of the files under `/etc` and `/run/systemd`. joinagent's own configuration is left out.
    pub fn traces_of(&self, value: &str) -> Result<Vec<String>> {
        let found = self.run(&format!(
            "ip route show table all | grep -F '{value}' || true
            tr '\\0' '\\n' </proc/$(systemctl show --value --property MainPID containerd)/environ | grep -F '{value}' || true
            {{ find /etc /run/systemd -name '*{value}*'; grep -rlsF -D skip '{value}' /etc /run/systemd; }} |
                grep -v ^/etc/joinagent/config || true"
        ))?;
        Ok(found.lines().map(str::to_owned).collect())
    }

    /// Waits until systemd has nothing left to start, cloud-init included.
    pub fn wait_for_end_of_boot(&self) -> Result {
        // The exit code tells only whether some unit has failed.
        let state = self.exec("systemctl is-system-running --wait")?.stdout;
        crate::ensure!(matches!(state.trim(), "running" | "degraded"), "the system is {state}");
        Ok(())
    }

    /// Shuts down in good order, and returns once the next boot's guest agent answers.
    pub fn reboot(&self) -> Result {
        let before = self.boot_id()?;
        // Not `exec`: the guest agent may be stopped before it can report the command's end.
        let reboot = json!({"path": "systemctl", "arg": ["reboot"]});
        self.guest_agent_within(wait::patience())?.call("guest-exec", reboot)?;
        let boot_id =
            || self.guest_agent_within(Duration::from_secs(2)).map(drop).and_then(|()| self.boot_id());
        let began = std::time::Instant::now();
        wait::until(&format!("{} to reboot", self.name()), boot_id, |now| *now != before)?;
        if began.elapsed() > Duration::from_secs(90) {
            println!("the reboot was slow:\n{}", self.run("journalctl -b -1 -n 60 -o short-monotonic")?);
        }
        Ok(())
    }

    /// Powers off in good order, so that the disk can be cloned.
    pub fn shut_down(&self) -> Result {
        // Delayed, so that the guest agent can still report the command's end.
        self.run("systemd-run --on-active=1 --timer-property AccuracySec=1ms systemctl poweroff")?;
        let is_off = |console: &String| console.contains("reboot: Power down");
        wait::until(&format!("{} to power off", self.name()), || self.console(), is_off)?;
        self.power_off();
        Ok(())
    }

    /// Pulls the plug: what the guest has not written to its disk is lost.
    pub fn power_off(&self) {
        self.qemu.borrow_mut().stop();
    }

    /// Pulls the plug if it is in, and returns once the next boot's guest agent answers.
    pub fn power_cycle(&self) -> Result {
        self.cut_power()?;
        self.wait_for_guest_agent()
    }

    /// A power cycle that returns at once.
    pub fn cut_power(&self) -> Result {
        self.power_off();
        self.qemu
            .replace(Daemon::start(&mut self.command_line.borrow_mut(), &self.artefacts.join("qemu.log"))?);
        Ok(())
    }

    /// A power cycle after which the same disk is in a machine with this UUID.
    pub fn power_cycle_as(&self, uuid: &str) -> Result {
        // QEMU takes the last one given.
        self.command_line.borrow_mut().args(["-uuid", uuid]);
        self.power_cycle()
    }

    /// Adds the NIC that `VmSpec::late_nic` held back. It stays over a reboot, but not over a power cycle.
    pub fn plug_nic(&self) -> Result {
        let nic = json!({"driver": "virtio-net-pci", "netdev": "lab", "mac": self.spec.mac, "romfile": ""});
        self.monitor("device_add", nic).map(drop)
    }

    /// What the guest has cost the host since its power-on.
    pub fn processor_seconds(&self) -> Result<f64> {
        self.qemu.borrow().processor_seconds()
    }

    /// Sends a QMP command.
    pub fn monitor(&self, command: &str, arguments: Value) -> Result<Value> {
        Channel::to_monitor(&self.wiring.monitor)?.call(command, arguments)
    }

    pub(crate) fn remove_disks(&self) -> Result {
        self.wiring.disks.iter().try_for_each(|disk| std::fs::remove_file(disk).doing(disk.display()))
    }

    fn ensure_running(&self) -> Result {
        self.qemu.borrow_mut().ensure_running()
    }

    pub(crate) fn keep_evidence(&self) {
        if let Err(error) = self.guest_agent_within(Duration::from_secs(20)) {
            // A guest that has locked up cannot say where. One that is off has no registers.
            let dump = self.monitor("human-monitor-command", json!({"command-line": "info registers -a"}));
            if let Ok(Value::String(registers)) = dump {
                let _ = write(&self.artefacts.join("registers.txt"), registers);
            }
            return eprintln!("the journal of {} cannot be kept: {error}", self.name());
        }
        let journal = |filter| self.run(&format!("journalctl --output short-monotonic {filter}"));
        for (file, text) in [
            ("status.json", self.read(STATUS_FILE)),
            ("joinagent.log", journal("--unit joinagent")),
            ("journal.log", journal("")),
        ] {
            if let Err(error) = text.and_then(|text| write(&self.artefacts.join(file), text)) {
                eprintln!("could not keep {file} of {}: {error}", self.name());
            }
        }
    }
}

/// The names in a copy of `/proc/swaps`, sorted.
pub fn swaps_in(table: &str) -> Vec<String> {
    let names = table.lines().skip(1).filter_map(|line| line.split_whitespace().next());
    let mut names: Vec<_> = names.map(str::to_owned).collect();
    names.sort();
    names
}
