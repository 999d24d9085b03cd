//! firewalld drops the overlay of a node that is held, while a pod waits for a node. Then the agent may open it itself.

use serde_json::json;

use super::{grace_period, named, test_now};
use crate::cluster::{BUSYBOX_IMAGE, pod};
use crate::overlay::Overlay;
use crate::tour::Tour;
use crate::{Lab, Result, VmSpec, ensure, ensure_eq, wait};

const CODES: [&str; 2] = ["firewall-blocks", "kubelet-port-blocked"];
const RULES: &str = "for when in '' --permanent; do firewall-cmd $when --list-all-zones; done";

pub fn run(lab: &Lab) -> Result {
    let overlay = Overlay::start(lab, None)?;
    let _scheduler = lab.cluster.start_scheduler()?;
    let config = lab.cluster.token()?.config() + "verify: hold\n";
    let vm = lab.boot(overlay.equip(VmSpec::new("worker-1").config(&config))?)?;
    let waiting =
        json!({"containers": pod(BUSYBOX_IMAGE, "", "true")["containers"], "restartPolicy": "Never"});
    lab.cluster.create(
        &json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "waiting"}, "spec": waiting}),
    )?;
    let its_node = || lab.cluster.kubectl(&["get", "pod", "waiting", "-o", "jsonpath={.spec.nodeName}"]);
    overlay.connect(&vm)?;
    let due = grace_period(lab, &vm)?;
    let judge = overlay.judge(&vm)?;
    let (agent, stock) = (vm.main_process("joinagent")?, vm.run(RULES)?);

    let fault = named(lab, &vm, due, "firewall-blocks", "firewalld drops")?;
    judge.confirms("broken")?;
    ensure_eq!(its_node()?, "");
    lab.follow_remedy(&vm, "firewall-blocks")?;
    judge.confirms("ok")?;
    wait::until("the pod to land", its_node, |node| node == vm.name())?;
    lab.wait_until_joined(&vm)?;
    ensure_eq!(vm.main_process("joinagent")?, agent);

    vm.run(&fault.commands.join("\n").replace("--add-", "--remove-"))?;
    ensure_eq!(vm.run(RULES)?, stock);
    vm.run(&CODES.map(|code| Tour::switching(code, true)).join("\n"))?;
    test_now(&vm)?;
    vm.wait_for_status("the repairs", |it| {
        CODES.iter().all(|code| it.repaired(code)) && it.warnings.is_empty()
    })?;
    judge.confirms("ok")?;
    let (rules, changes) = (vm.run(RULES)?, vm.changes()?);
    ensure!(CODES.iter().all(|code| changes.has_code(code)), "the ledger has {changes:#?}");
    for line in rules.lines().filter(|line| !stock.lines().any(|it| it == *line)) {
        let is_confined = ["source address=\"192.0.2.0/24\"", "sources: 10.244.0.0/16", "trusted (active)"];
        ensure!(
            is_confined.iter().any(|it| line.contains(it)),
            "this is open to more than the cluster: {line}"
        );
    }

    vm.reboot()?;
    let status = judge.confirms("ok")?;
    ensure!(!CODES.iter().any(|code| status.repaired(code)), "the rules have not lasted: {status:#?}");
    lab.cluster.kubectl(&["logs", "judge"])?;
    lab.note("the rules outlast a reboot");

    vm.run(&CODES.map(|code| Tour::switching(code, false)).join("\n"))?;
    judge.confirms("broken")?;
    ensure_eq!(vm.run(RULES)?, stock);
    let changes = vm.changes()?;
    ensure!(!CODES.iter().any(|code| changes.has_code(code)), "the ledger still has {changes:#?}");
    Ok(())
}
