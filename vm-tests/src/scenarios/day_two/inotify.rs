//! Root's inotify instances run out before the join, and its watches after it.

use super::is_clean;
use crate::vm::CONFIG_FILE;
use crate::{Lab, Result, VmSpec, ensure};

pub fn run(lab: &Lab) -> Result {
    let vm = lab.boot(VmSpec::new("worker-1").named_by_smbios())?;
    vm.wait_for_state("idle")?;
    vm.run("sysctl -w fs.inotify.max_user_instances=4")?;
    vm.write(CONFIG_FILE, lab.cluster.token()?.config())?;
    vm.run("joinagent retry")?;
    let status = lab.wait_until_joined(&vm)?;
    ensure!(status.repaired("inotify-exhausted"), "{status:#?}");

    vm.run("sysctl -w fs.inotify.max_user_watches=10; joinagent retry")?;
    let warning = vm.wait_for_warning("inotify-exhausted")?;
    ensure!(warning.mentions("max_user_watches"), "{warning:#?}");
    lab.follow_remedy(&vm, "inotify-exhausted")?;
    is_clean(&vm)
}
