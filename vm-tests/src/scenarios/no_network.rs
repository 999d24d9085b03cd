//! cloud-init holds the boot, and so the daemon, while it waits for a network. The console names the cause meanwhile.

use serde_json::json;

use crate::vm::CONFIG_FILE;
use crate::{Lab, Result, VmSpec, ensure};

pub fn run(lab: &Lab) -> Result {
    let files =
        json!([{"path": CONFIG_FILE, "permissions": "0600", "content": lab.cluster.token()?.config()}]);
    let vm = lab.power_on(VmSpec::new("dark-2").cloud_init(json!({"write_files": files})).late_nic())?;
    vm.wait_for_console("interface-missing")?;
    lab.note("the console names the missing NIC");

    vm.plug_nic()?;
    vm.wait_for_guest_agent()?;
    let status = lab.wait_until_joined(&vm)?;
    ensure!(status.faults.is_empty() && status.warnings.is_empty(), "something is left: {status:#?}");
    let named = vm.journal()?.into_iter().find(|entry| entry.fault.as_deref() == Some("interface-missing"));
    ensure!(named.is_none(), "nothing was said until the daemon could start: {named:#?}");
    Ok(())
}
