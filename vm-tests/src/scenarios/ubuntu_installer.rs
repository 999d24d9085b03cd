//! Ubuntu's installer tells cloud-init to read no data source. The clone still gets its name and cluster from its drive.

use serde_json::json;

use crate::vm::CONFIG_FILE;
use crate::{Lab, Result, VmSpec, ensure};

const SETTINGS: &str = "datasource_list: [None]\ndatasource: {None: {userdata_raw: \"#cloud-config\\nhostname: installed\\n\"}}\n";

pub fn run(lab: &Lab) -> Result {
    let files =
        json!([{"path": CONFIG_FILE, "permissions": "0600", "content": lab.cluster.token()?.config()}]);
    let clone = VmSpec::new("worker-1").cloud_init(json!({"write_files": files}));
    let vm = lab.boot(clone.file("/etc/cloud/cloud.cfg.d/99-installer.cfg", SETTINGS))?;
    lab.wait_until_joined(&vm)?;
    let warning = vm.wait_for_warning("first-boot-incomplete")?;
    ensure!(warning.mentions("cloud-init ignores"), "the cause is not named: {warning:#?}");
    Ok(())
}
