//! A clone with no network is diagnosed from its host: through the guest agent's socket, and through Proxmox.

use serde_json::Value;

use super::call::{Call, status};
use crate::process::write;
use crate::proxmox::{Guest, NODES, Proxmox, Version};
use crate::status::STATUS_FILE;
use crate::{Lab, Result, Vm, VmSpec, ensure, ensure_eq};

pub const FAULT: &str = "interface-missing";
const ID: u32 = 105;
const DEADLINE_FILE: &str = "/etc/joinagent/config.d/deadline.yaml";
const VERSIONS: [Version; 2] = [Version::Pve8, Version::Pve9];

pub fn clone_with_no_network(lab: &Lab) -> Result<VmSpec> {
    Ok(VmSpec::new("dark-1")
        .config(&lab.cluster.token()?.config())
        .file(DEADLINE_FILE, "deadline: 25s\n")
        .late_nic())
}

pub fn run(lab: &Lab) -> Result {
    let proxmox = Proxmox::start(lab)?;
    let early = Call::start(lab, &format!("watch {} --until config", proxmox.options("dark-1")))?;
    early.wait_for("Proxmox has no VM `dark-1`")?;

    let vm = lab.power_on(clone_with_no_network(lab)?)?;
    let socket = format!("--socket {}", vm.guest_agent_socket().display());
    let watch = Call::start(lab, &format!("watch {socket}"))?;
    let told = watch.ends(1, &["config: done", &format!("failed: network: {FAULT}")])?;
    let remedy = vm.wait_for_fault(FAULT)?.remedy;
    ensure!(remedy.split(' ').all(|word| told.contains(word)), "the remedy is missing: {told}");
    lab.note("the missing NIC is named through the socket");

    proxmox.add(ID, &vm);
    early.ends(0, &["the config stage has passed"])?;
    for case in [same_view, refusals, stopped_agent, blocked_then_rebooted] {
        case(lab, &proxmox, &vm, &socket)?;
    }
    Ok(())
}

fn same_view(lab: &Lab, proxmox: &Proxmox, vm: &Vm, socket: &str) -> Result {
    let inside: Value = serde_json::from_str(&vm.exec("joinagent status --json")?.stdout)?;
    let pinned = format!(
        "--proxmox {} --proxmox-fingerprint {} --proxmox-token-file '{}' --vm {ID}",
        proxmox.api.url,
        proxmox.api.fingerprint,
        proxmox.token_file.display()
    );
    for (version, options) in
        [(Version::Pve8, socket), (Version::Pve8, &proxmox.options("dark-1")), (Version::Pve9, &pinned)]
    {
        proxmox.become_version(version);
        let outside: Value = serde_json::from_str(&status(lab, &format!("{options} --json"), 1, &[])?)?;
        for key in ["machine", "boot", "run", "state", "stage", "faults"] {
            ensure_eq!(outside[key], inside[key]);
        }
    }
    let open = vm.run("ls -l /proc/$(pidof qemu-ga)/fd")?;
    ensure!(
        open.contains("/dev/vport") && !open.contains("status.json") && !open.contains("/net/unix"),
        "{open}"
    );
    lab.note("each channel shows what the guest does, and leaves no file open");
    Ok(())
}

fn refusals(lab: &Lab, proxmox: &Proxmox, _: &Vm, _: &str) -> Result {
    let watch =
        |options: String, texts: &[&str]| Call::start(lab, &format!("watch {options}"))?.ends(2, texts);
    let other = Guest::running("dark-1", "0d0d0d0d-0000-4000-8000-000000000106");
    proxmox.put(106, other.clone());
    proxmox.put(
        107,
        Guest { name: "off".into(), started: None, agent_socket: Some("/run/none".into()), ..other },
    );
    for version in VERSIONS {
        proxmox.become_version(version);
        watch(proxmox.options("dark-1"), &["105, 106"])?;
        status(lab, &proxmox.options("106"), 4, &["qm set 106 --agent 1"])?;
        status(lab, &proxmox.options("off"), 4, &["the VM is not running"])?;
        let needed = proxmox.api.datacenter().privileges.pop().unwrap_or_default();
        watch(proxmox.options("105"), &["lacks a privilege", needed])?;
        proxmox.api.datacenter().privileges.clear();
        watch(proxmox.options("105"), &["lacks a privilege", "VM.Audit"])?;
    }
    proxmox.destroy(106);

    let (url, token) = (&proxmox.api.url, proxmox.token_file.display());
    let pinned_to =
        |fingerprint: &str| format!("--proxmox {url} --vm 105 --proxmox-fingerprint {fingerprint}");
    watch(format!("{} --proxmox-token-file '{token}'", pinned_to(&"00".repeat(32))), &["is not the one"])?;
    watch(format!("--proxmox {url} --vm 105 --proxmox-token-file '{token}'"), &["--proxmox-ca-file"])?;
    let wrong = lab.scratch.join("wrong-token");
    write(&wrong, "joinagent@pve!lab=revoked")?;
    let options =
        format!("{} --proxmox-token-file '{}'", pinned_to(&proxmox.api.fingerprint), wrong.display());
    watch(options, &["refuses the API token"])?;
    Ok(())
}

fn stopped_agent(lab: &Lab, proxmox: &Proxmox, vm: &Vm, socket: &str) -> Result {
    vm.run("systemctl stop joinagent")?;
    ensure!(vm.read(STATUS_FILE)?.contains(FAULT), "the old status is gone, so this shows nothing");
    proxmox.become_version(Version::Pve8);
    status(lab, socket, 4, &["systemctl start joinagent"])?;
    status(lab, &proxmox.options("105"), 4, &["systemctl start joinagent"])?;
    lab.note("a stopped joinagent gives exit 4");
    Ok(())
}

/// One `watch` lasts through a restart of the guest agent, a migration and a reboot.
fn blocked_then_rebooted(lab: &Lab, proxmox: &Proxmox, vm: &Vm, socket: &str) -> Result {
    let watch = Call::start(lab, &format!("watch {} --until network", proxmox.options("dark-1")))?;
    watch.wait_for("systemctl start joinagent")?;
    // In /run, so that the reboot lifts it.
    vm.run(&format!(
        "rm {DEADLINE_FILE}
         cd /run/systemd/system; mkdir qemu-guest-agent.service.d
         printf '[Service]\\nExecStart=\\nExecStart=/usr/sbin/qemu-ga -b guest-file-open\\n' > qemu-guest-agent.service.d/block.conf
         systemctl daemon-reload
         systemd-run --on-active=5 --timer-property=AccuracySec=1s systemctl restart qemu-guest-agent"
    ))?;
    let blocked = ["blocked from reading files", "/etc/sysconfig/qemu-ga"];
    watch.wait_for(blocked[0])?;
    status(lab, socket, 4, &blocked)?;
    for version in VERSIONS {
        proxmox.become_version(version);
        status(lab, &proxmox.options("105"), 4, &blocked)?;
    }
    lab.note("the blocked guest agent is named");

    proxmox.change(ID, |guest| guest.node = NODES[1]);
    vm.plug_nic()?;
    vm.run("systemd-run --on-active=3 --timer-property=AccuracySec=1s systemctl reboot")?;
    watch.ends(0, &["the network stage has passed"]).map(drop)
}
