//! An advertised address out of reach, then each way in which a node password goes stale.
//!
//! One VM plays every machine in turn: see [`recreate`].

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use stand_in::Program;
use stand_in::supervisor::{SecretRemoval, Switches};

use crate::rancher::{PASSWORD_FILE, SERVER, Server, Variant};
use crate::status::STATUS_FILE;
use crate::vm::CONFIG_FILE;
use crate::{Lab, Result, Vm, ensure, ensure_eq, wait};

const FAULT: &str = "node-password-rejected";
const BAKED: &str = "0123456789abcdef0123456789abcdef";
const PRIVATE_ADDRESS: IpAddr = IpAddr::V4(Ipv4Addr::new(198, 51, 100, 7));
const DERIVED: &str = "node: {password_secret_file: /etc/joinagent/password-secret}\n";

pub fn run(lab: &Lab) -> Result {
    let server =
        Server::start(lab, Program::K3s, Variant { switches: Switches::older(), ..Variant::default() })?;
    server.advertise(PRIVATE_ADDRESS)?;
    let clone = server
        .installed_clone("reused-1")?
        .config(&(server.config() + DERIVED))
        .private_file("/etc/joinagent/password-secret", "what every clone of this template shares\n")
        .private_file(PASSWORD_FILE, format!("{BAKED}\n"));
    let vm = lab.boot(clone)?;

    for case in [unreachable_address, baked, derived, deleted_by_hand, overwritten, swept, renamed] {
        case(lab, &server, &vm)?;
    }
    server.ensure_no_probe_claimed_a_name()
}

fn unreachable_address(lab: &Lab, server: &Server, vm: &Vm) -> Result {
    let fault = vm.wait_for_fault("advertised-address-unreachable")?;
    let names_both = [SERVER, PRIVATE_ADDRESS].iter().all(|address| fault.mentions(&address.to_string()));
    ensure!(names_both && fault.remedy.contains("advertise-address"), "it does not explain: {fault:#?}");
    ensure_eq!(server.claimed_names()?, [""; 0]);
    lab.note("the advertised address is reported");
    server.advertise(SERVER)
}

fn baked(lab: &Lab, _: &Server, vm: &Vm) -> Result {
    let status = lab.wait_until_joined(vm)?;
    ensure!(status.repaired(FAULT), "no repair is recorded: {status:#?}");
    ensure!(vm.read(PASSWORD_FILE)?.trim() != BAKED, "the node joined with the template's password");
    // Moved aside, not deleted.
    vm.run(&format!("grep -rqF -D skip {BAKED} /etc/rancher /var/lib/joinagent")).map(drop)
}

fn derived(lab: &Lab, server: &Server, vm: &Vm) -> Result {
    let (password, secret) = (vm.read(PASSWORD_FILE)?, server.password_secret_uid(vm.name())?);
    recreate(server, vm, DERIVED, || server.orphan(vm.name()))?;
    lab.wait_until_joined(vm)?;
    ensure_eq!(vm.read(PASSWORD_FILE)?, password);
    ensure_eq!(server.password_secret_uid(vm.name())?, secret);
    Ok(())
}

fn deleted_by_hand(lab: &Lab, server: &Server, vm: &Vm) -> Result {
    recreate(server, vm, "guard: repair\n", || server.orphan(vm.name()))?;
    lab.follow_remedy(vm, "node-password-rejected")?;
    lab.wait_until_joined(vm).map(drop)
}

fn overwritten(lab: &Lab, _: &Server, vm: &Vm) -> Result {
    let password = vm.read(PASSWORD_FILE)?;
    vm.write(PASSWORD_FILE, BAKED)?;
    vm.run("joinagent retry")?;
    wait::until(
        "the password to be restored",
        || vm.read(PASSWORD_FILE),
        |now| now.trim() == password.trim(),
    )?;
    vm.wait_for_status("the repair's record", |status| status.repaired(FAULT))?;
    lab.note("the overwritten password is restored");
    Ok(())
}

/// The Secret has no Node, so only the server's answer can show that the name is held.
fn swept(lab: &Lab, server: &Server, vm: &Vm) -> Result {
    recreate(server, vm, "", || {
        lab.cluster.delete_node(vm.name())?;
        wait::until("the Secret to go with its Node", || server.claimed_names(), Vec::is_empty)?;
        server.claim_for_another_machine(vm.name())
    })?;
    vm.wait_for_fault(FAULT)?;
    if let Some(supervisor) = server.stand_in() {
        let stale = server.password_secret_uid(vm.name())?;
        supervisor.switches().secret_removal = SecretRemoval::OwnerReference { orphan_age: Duration::ZERO };
        let secret = || Ok(server.password_secret_uid(vm.name()).ok());
        wait::until("the sweep", secret, |uid| uid.as_ref() != Some(&stale))?;
        *supervisor.switches() = Switches { advertised: vec![SERVER], ..Switches::default() };
    } else {
        // A real sweep is ten minutes away.
        lab.cluster.kubectl(&[
            "delete",
            "-n",
            "kube-system",
            "secret",
            &server.password_secret(vm.name()),
        ])?;
    }
    lab.wait_until_joined(vm).map(drop)
}

fn renamed(lab: &Lab, server: &Server, vm: &Vm) -> Result {
    let secret = server.password_secret_uid(vm.name())?;
    recreate(server, vm, "node: {on_name_conflict: rename}\n", || server.orphan(vm.name()))?;
    let name = vm.wait_for_state("ready")?.node.unwrap_or_default();
    ensure!(name.starts_with(&format!("{}-", vm.name())), "the node joined as {name}");
    ensure!(lab.cluster.node(&name)?.is_ready(), "{name} is not Ready");
    vm.wait_for_warning("node-name-taken")?;
    ensure_eq!(server.password_secret_uid(vm.name())?, secret);
    Ok(())
}

/// Makes the VM forget all that a new clone would lack, which takes far less time than a boot.
fn recreate(server: &Server, vm: &Vm, settings: &str, meanwhile: impl FnOnce() -> Result) -> Result {
    vm.run(&format!(
        "systemctl stop joinagent k3s-agent
         cd /var/lib/rancher/k3s/agent
         rm -rf ./*.crt ./*.key ./*.kubeconfig /etc/rancher/node /etc/rancher/k3s/config.yaml.d \
             /etc/systemd/system/multi-user.target.wants/k3s-agent.service \
             /var/lib/joinagent/state.json {STATUS_FILE}"
    ))?;
    meanwhile()?;
    vm.write(CONFIG_FILE, server.config() + settings)?;
    vm.run("systemctl start joinagent").map(drop)
}
