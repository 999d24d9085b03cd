//! A load balancer closes connections, then answers 503, and then the server behind it starts.

use std::time::Duration;

use stand_in::Program;
use stand_in::balancer::Mode;
use stand_in::supervisor::{Ca, Record};

use crate::rancher::{BALANCER, Server, Variant};
use crate::status::Status;
use crate::{Lab, Result, Vm, ensure, ensure_eq, wait};

/// From the server's recovery to the end of the `server` stage, under emulation.
const RECOVERY: Duration = Duration::from_secs(30);

pub fn run(lab: &Lab) -> Result {
    let server = Server::start(lab, Program::K3s, Variant { ca: Ca::Chain, ..Variant::default() })?;
    let balancer = server.balancer(Mode::Closing)?;
    let config = server.config_through(BALANCER) + "deadline: 20s\n";
    let vm = lab.boot(server.installed_clone("flapping-1")?.config(&config))?;
    vm.run("mount -o bind,ro /usr /usr")?;

    blames_the_real_server(&vm, "server-unreachable")?;
    balancer.set(Mode::Unavailable);
    blames_the_real_server(&vm, "server-not-ready")?;
    let verdict = vm.exec("joinagent wait")?;
    ensure!(verdict.code == 1 && verdict.stdout.contains("server-not-ready"), "wait gave {verdict:#?}");
    lab.note("wait has ended at the deadline");

    if let Some(supervisor) = server.stand_in() {
        supervisor.switches().starting = true;
        balancer.set(Mode::Forwarding);
        let is_refused = |record: &Record| record.path.ends_with("/readyz") && record.status == 503;
        wait::until("a probe of readyz", || Ok(supervisor.records()), |all| all.iter().any(is_refused))?;
        blames_the_real_server(&vm, "server-not-ready")?;
        supervisor.switches().starting = false;
    }
    balancer.set(Mode::Forwarding);
    lab.note("the server has recovered");
    let is_past_server =
        |status: &Status| status.stages.iter().any(|stage| stage.name == "server" && stage.outcome == "done");
    wait::within(RECOVERY, "the agent to notice", || vm.status(), is_past_server)?;

    let status = lab.wait_until_joined(&vm)?;
    ensure!(status.faults.is_empty(), "a fault outlived its cause: {:#?}", status.faults);
    ensure_eq!(server.claimed_names()?, [vm.name()]);
    server.ensure_no_probe_claimed_a_name()
}

fn blames_the_real_server(vm: &Vm, code: &str) -> Result {
    let fault = vm.wait_for_fault(code)?;
    ensure!(fault.mentions(&BALANCER.to_string()), "the server is not named: {fault:#?}");
    ensure!(!fault.mentions("127.0.0.1:6444"), "the local proxy is blamed: {fault:#?}");
    Ok(())
}
