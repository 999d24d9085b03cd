//! A k3s VM whose user-data hides its name joins by lookup, is stopped, and is made anew under that name.

use serde_json::json;

use super::call::Call;
use crate::deployed::Deployed;
use crate::proxmox::Proxmox;
use crate::rancher::Server;
use crate::vm::CONFIG_FILE;
use crate::{Lab, Result, VmSpec, ensure, ensure_eq};

const NAME: &str = "kp-node-1";
const FAULT: &str = "node-password-rejected";

pub fn run(lab: &Lab) -> Result {
    let (server, proxmox) = (Server::k3s(lab)?, Proxmox::start(lab)?);
    let mut deployed = Deployed::start(lab, &proxmox)?;
    let clone = || -> Result<VmSpec> {
        let config = server.config() + "node: {on_name_conflict: release}\n";
        deployed.endpoint.configure(server.installed_clone(NAME)?.private_file(CONFIG_FILE, config), true)
    };
    let successor = clone()?.uuid("5ec0d000-1111-4222-8333-444455556666").mac("52:54:00:5e:c0:d0");

    let old = lab.power_on(clone()?.cloud_init(json!({"hostname": "k3s-template"})))?;
    proxmox.add(101, &old);
    old.wait_for_guest_agent()?;
    lab.wait_until_joined(&old)?;
    let user_data = old.read("/var/lib/cloud/instance/user-data.txt")?;
    ensure!(user_data.contains("k3s-template") && !user_data.contains(NAME), "it has the name: {user_data}");
    ensure_eq!(lab.cluster.node_names()?, [NAME]);
    let holders = || -> Result<_> {
        Ok((lab.cluster.node(NAME)?.0["metadata"]["uid"].take(), server.password_secret_uid(NAME)?))
    };
    let before = holders()?;

    proxmox.stop(101, &old);
    let new = lab.power_on(successor)?;
    proxmox.add(102, &new);
    new.wait_for_guest_agent()?;
    let refusal = "VM 101, which holds `kp-node-1`, still exists";
    new.wait_for_status("the refusal", |status| status.fault(FAULT).is_some_and(|it| it.mentions(refusal)))?;
    ensure_eq!(holders()?, before);
    lab.note("release is refused while the old VM exists");

    // Stopped first, so that only its data directory can tell the endpoint of the old VM.
    deployed.stop();
    proxmox.destroy(101);
    deployed.resume()?;
    Call::start(lab, &format!("watch {}", proxmox.options(NAME)))?
        .ends(0, &["ready: node kp-node-1 is Ready"])?;
    lab.wait_until_joined(&new)?;
    let after = holders()?;
    ensure!(after.0 != before.0 && after.1 != before.1, "the old Node or Secret is still there");
    let log = deployed.endpoint.log()?;
    ensure!(log.contains(refusal) && log.contains("release granted"), "a decision is not logged:\n{log}");
    server.ensure_no_probe_claimed_a_name()
}
