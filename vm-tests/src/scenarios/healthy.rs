//! A clone gets its name and a pasted join command from cloud-init, and joins without a warning or a repair.

use serde_json::json;

use crate::cluster::Token;
use crate::status::Status;
use crate::vm::CONFIG_FILE;
use crate::{Lab, Result, Vm, VmSpec, ensure, ensure_eq};

const STAGES: [&str; 10] =
    ["config", "network", "identity", "host", "server", "install", "runtime", "join", "ready", "finish"];

const SETTINGS: &str = r#"
node:
  labels: {topology.kubernetes.io/zone: pve1}
  taints: ["dedicated=gpu:NoSchedule"]
  kubelet: {maxPods: 42}
hooks:
  prepare: [{name: first, run: /usr/local/bin/prepare}]
  before_join: [{name: second, run: /usr/local/bin/before_join}]
  after_ready: [{name: third, run: /usr/local/bin/after_ready}]
"#;

const HOOK: &str = r#"
if [ -e /etc/kubernetes/kubelet.conf ]; then state=joined; else state=unjoined; fi
echo "${0##*/} $state" >>/var/log/hooks"#;

pub fn run(lab: &Lab) -> Result {
    let token = lab.cluster.token()?;
    let config = format!("cluster:\n  join_command: \"{}\"{SETTINGS}", token.join_command);
    let files = json!([{"path": CONFIG_FILE, "permissions": "0600", "content": config}]);
    let vm = lab.boot(
        VmSpec::new("worker-1")
            .cloud_init(json!({"write_files": files}))
            .script("/usr/local/bin/prepare", HOOK)
            .script("/usr/local/bin/before_join", HOOK)
            .script("/usr/local/bin/after_ready", HOOK),
    )?;

    let status = lab.wait_until_joined(&vm)?;
    ensure!(status.faults.is_empty() && status.warnings.is_empty(), "not a clean join: {status:#?}");
    ensure_eq!(vm.read("/var/log/hooks")?, "prepare unjoined\nbefore_join unjoined\nafter_ready joined\n");

    let node = lab.cluster.node(vm.name())?.0;
    ensure_eq!(node["metadata"]["labels"]["topology.kubernetes.io/zone"], "pve1");
    ensure_eq!(node["status"]["capacity"]["pods"], "42");
    let taint = json!({"key": "dedicated", "value": "gpu", "effect": "NoSchedule"});
    let taints = &node["spec"]["taints"];
    ensure!(taints.as_array().is_some_and(|taints| taints.contains(&taint)), "the taints are {taints}");
    ensure_eq!(lab.cluster.run_pod(vm.name(), "echo $((6 * 7))")?, "42\n");

    set_up_is_no_repair(lab, &vm, &status)?;
    every_report_tells_of_the_join(&vm)?;
    token_is_not_left_about(&vm, &token)
}

/// The template lacks modules, sysctls and the cgroup driver, as any does. That is nothing wrong with it.
fn set_up_is_no_repair(lab: &Lab, vm: &Vm, status: &Status) -> Result {
    ensure_eq!(status.repaired_codes(), [""; 0]);
    let journal: Vec<_> = vm.journal()?.into_iter().map(|entry| entry.message).collect();
    for text in ["br_netfilter", "ip_forward", "cgroup"] {
        ensure!(status.has_set_up(text), "{text} is not in the set-up: {:#?}", status.setup);
        let tells = |line: &String| line.starts_with("set up: ") && line.to_lowercase().contains(text);
        ensure!(journal.iter().any(tells), "{text} is not set up in the journal: {journal:#?}");
    }
    ensure!(!journal.iter().any(|line| line.contains("repaired")), "the journal has repairs: {journal:#?}");
    ensure_eq!(lab.cluster.event_messages("Repaired")?, [""; 0]);

    let changes = vm.changes()?;
    ensure_eq!(changes.complete, Some(true));
    for code in ["kernel-module-missing", "sysctl-unset", "cgroup-driver-mismatch"] {
        ensure!(changes.has_code(code), "{code} is not among {changes:#?}");
    }
    Ok(())
}

fn every_report_tells_of_the_join(vm: &Vm) -> Result {
    ensure_eq!(vm.run("journalctl --quiet --unit joinagent --priority warning")?, "");
    let mut stages: Vec<_> = vm.journal()?.into_iter().filter_map(|entry| entry.stage).collect();
    stages.dedup();
    let mut logged = stages.iter();
    ensure!(STAGES.iter().all(|stage| logged.any(|entry| entry == stage)), "the journal has {stages:?}");

    let text = vm.unit_status_text()?;
    ensure!(text.starts_with("ready:"), "the unit's status is {text:?}");
    vm.wait_for_console("ready")?;

    let screen = vm.run("setpriv --reuid nobody --regid nogroup --clear-groups joinagent status")?;
    ensure!(screen.contains(vm.name()), "the status does not name the node:\n{screen}");
    ensure!(!screen.contains('\x1b'), "the status has colour without a terminal:\n{screen}");
    vm.run("joinagent wait --timeout 60s").map(drop)
}

fn token_is_not_left_about(vm: &Vm, token: &Token) -> Result {
    let secret = &token.secret;
    // The config is searched too, to show that the search finds the token where it is.
    let places = format!("{CONFIG_FILE} /etc/kubernetes /run/joinagent /var/lib/joinagent");
    ensure_eq!(vm.run(&format!("grep -rlF -D skip {secret} {places}"))?, CONFIG_FILE);
    ensure_eq!(vm.exec(&format!("journalctl --output export | grep -aF {secret}"))?.stdout, "");
    ensure!(!vm.console()?.contains(secret), "the token is on the console");
    Ok(())
}
