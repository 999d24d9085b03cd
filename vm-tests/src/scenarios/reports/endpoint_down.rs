//! The control endpoint is down during a whole join and a reboot, and still gets every stage in order.
//! The same clone shows the serial port, the Node's Events and Cluster API's file.

use std::io::{BufRead, BufReader};
use std::os::unix::net::UnixStream;

use serde_json::Value;

use crate::control::Endpoint;
use crate::error::Doing;
use crate::sandbox::RUNTIME_FOLDER;
use crate::{Lab, Result, Vm, VmSpec, ensure, ensure_eq, fail, wait};

const WARNING: &str = "report-undelivered";
const QUEUE: &str = "/var/lib/joinagent/reports/queue.jsonl";
const STAGES: [&str; 10] =
    ["config", "network", "identity", "host", "server", "install", "runtime", "join", "ready", "finish"];

pub fn run(lab: &Lab) -> Result {
    let mut endpoint = Endpoint::prepare(lab)?;
    let chardev = format!("socket,id=reports,server=on,wait=off,path={}", port_socket());
    let spec = VmSpec::new("worker-20")
        .config(&lab.cluster.token()?.config())
        .file("/etc/joinagent/config.d/30-report.yaml", "report: {cluster_api: true}\n")
        .qemu_arguments(&[
            "-chardev",
            &chardev,
            "-device",
            "virtserialport,chardev=reports,name=io.joinagent.0",
        ]);
    let vm = lab.boot(endpoint.configure(spec, false)?)?;

    let first_run = lab.wait_until_joined(&vm)?.run;
    ensure_eq!(vm.read("/run/cluster-api/bootstrap-success.complete")?, "success\n");
    let warning = vm.wait_for_warning(WARNING)?;
    ensure!(warning.mentions("the control endpoint") && warning.mentions("refused"), "{warning:#?}");
    // Nothing changes any more, so only a reader's coming can bring these lines.
    for _ in 0..2 {
        ensure_eq!(Port::connect()?.next_status()?["state"], "ready");
        ensure_eq!(vm.exec("joinagent status")?.code, 0);
    }
    lab.note("late readers of the serial port got the status");
    the_repair_is_one_event(lab, &vm)?;

    vm.reboot()?;
    let second_run = lab.wait_until_joined(&vm)?.run;
    vm.wait_for_warning(WARNING)?;
    let mut port = Port::connect()?;
    ensure!(is_warned(&port.next_status()?), "the port does not show the warning");

    endpoint.start(&[])?;
    lab.note("the endpoint is up");
    let is_settled = |it: &Value| it["run"] == second_run && it["state"] == "ready" && !is_warned(it);
    let is_whole = |reports: &Vec<Value>| reports.last().is_some_and(is_settled);
    let reports = wait::until("the queued reports", || endpoint.reports(vm.uuid()), is_whole)?;
    lab.note(&format!("{} reports have arrived", reports.len()));
    let (join, reboot) = reports.split_at(reports.iter().take_while(|it| it["run"] == first_run).count());
    ensure!(reboot.iter().all(|it| it["run"] == second_run), "the runs are mixed: {reports:#?}");
    for run in [join, reboot] {
        ensure!(run.is_sorted_by(|a, b| a["sequence"].as_u64() < b["sequence"].as_u64()), "{run:#?}");
        let mut stages = run.iter().map(|it| &it["stage"]);
        ensure!(STAGES.iter().all(|stage| stages.any(|it| it == stage)), "a stage is missing: {run:#?}");
    }
    ensure!(join.iter().any(|it| it["state"] == "ready"), "the join's end is missing: {join:#?}");

    wait::until("the warning to leave the port", || port.next_status(), is_settled)?;
    wait::until("the queue's file to go", || vm.exec(&format!("test -e {QUEUE}")), |it| it.code == 1)?;
    the_repair_is_one_event(lab, &vm)
}

fn is_warned(status: &Value) -> bool {
    status["warnings"].as_array().into_iter().flatten().any(|warning| warning["code"] == WARNING)
}

/// The clone had its template's host name, which was put right long before there was a Node.
/// All else was set-up, which makes no Event.
fn the_repair_is_one_event(lab: &Lab, vm: &Vm) -> Result {
    let events = || -> Result<Vec<String>> {
        let description = lab.cluster.kubectl(&["describe", "node", vm.name()])?;
        Ok(description
            .lines()
            .filter(|line| line.contains("repaired hostname-drift"))
            .map(str::to_owned)
            .collect())
    };
    let events = wait::until("the repair in kubectl describe node", events, |lines| !lines.is_empty())?;
    let [event] = &events[..] else { fail!("the repair is there more than once: {events:#?}") };
    ensure!(event.contains("Repaired") && event.contains("joinagent"), "{event}");
    let all = lab.cluster.event_messages("Repaired")?;
    ensure!(all.len() == 1, "set-up is told as a repair: {all:#?}");
    Ok(())
}

fn port_socket() -> String {
    format!("{RUNTIME_FOLDER}/reports.port")
}

/// The host's end of `io.joinagent.0`.
struct Port(BufReader<UnixStream>);

impl Port {
    fn connect() -> Result<Port> {
        let stream = UnixStream::connect(port_socket()).doing("use the serial port")?;
        stream.set_read_timeout(Some(wait::patience())).doing("use the serial port")?;
        Ok(Port(BufReader::new(stream)))
    }

    fn next_status(&mut self) -> Result<Value> {
        let mut line = String::new();
        self.0.read_line(&mut line).doing("use the serial port")?;
        Ok(serde_json::from_str(&line)?)
    }
}
