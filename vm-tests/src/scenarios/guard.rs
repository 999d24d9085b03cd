//! After the join the agent only watches: it warns of swap, and reports a deleted Node without rejoining.

use std::time::Duration;

use crate::status::Status;
use crate::{Lab, Result, VmSpec, ensure, ensure_eq, wait};

pub fn run(lab: &Lab) -> Result {
    let config = lab.cluster.token()?.config();
    let vm = lab.boot(VmSpec::new("worker-8").config(&config).swap_file("/swapfile"))?;
    lab.wait_until_joined(&vm)?;
    vm.wait_for_end_of_boot()?;

    vm.run("swapon /swapfile")?;
    vm.wait_for_warning("swap-enabled")?;
    lab.note("swap is warned of");
    ensure_eq!(vm.swaps()?, ["/swapfile"]);
    ensure_eq!(vm.exec("joinagent status")?.code, 0);

    lab.cluster.delete_node(vm.name())?;
    // The guard has just made a round and rests for 49 s or more, so only the watch can be this quick.
    let is_named = |status: &Status| status.fault("node-deleted").is_some();
    wait::within(Duration::from_secs(25), "node-deleted", || vm.status(), is_named)?;
    vm.wait_for_state("degraded")?;
    lab.note("the deleted Node is reported");
    ensure_eq!(vm.exec("joinagent status")?.code, 1);

    // The warning's going shows that the guard has made a whole further round without rejoining.
    vm.run("swapoff /swapfile")?;
    let later = vm.wait_for_status("the warning to go", |status| status.warning("swap-enabled").is_none())?;
    ensure!(later.state == "degraded" && later.fault("node-deleted").is_some(), "now it is {later:#?}");
    ensure_eq!(lab.cluster.node_names()?, [""; 0]);

    lab.follow_remedy(&vm, "node-deleted")?;
    lab.wait_until_joined(&vm)?;

    vm.run("systemctl stop joinagent")?;
    ensure_eq!(vm.exec("joinagent status")?.code, 4);
    Ok(())
}
