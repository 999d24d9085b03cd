//! A node that was joined by hand is adopted untouched. Its clone never acts as that node.

use std::collections::BTreeSet;

use super::clone_joins_beside;
use crate::vm::CONFIG_FILE;
use crate::{Lab, Result, VmSpec, ensure, ensure_eq};

pub fn run(lab: &Lab) -> Result {
    let token = lab.cluster.token()?;
    let parent = lab.boot(VmSpec::new("by-hand").named_by_smbios().prepared_for_kubeadm())?;
    parent.run(&format!("{} --node-name by-hand", token.join_command))?;
    lab.cluster.wait_for_ready_node("by-hand")?;
    let invocations = || parent.run("systemctl show --property InvocationID kubelet containerd");
    let before = (invocations()?, parent.host_name()?);

    parent.write(CONFIG_FILE, token.config())?;
    let status = lab.wait_until_joined(&parent)?;
    ensure!(status.repairs.is_empty(), "an adopted node was changed: {status:#?}");
    ensure_eq!((invocations()?, parent.host_name()?), before);
    ensure_eq!(parent.exec("joinagent seal")?.code, 1);
    lab.note("the node is adopted");

    clone_joins_beside(lab, &parent, "its-clone", "kubelet")?;
    for name in ["by-hand", "its-clone"] {
        let address = lab.cluster.node(name)?.0["status"]["addresses"][0]["address"].clone();
        let own = BTreeSet::from_iter(address.as_str().map(str::to_owned));
        ensure_eq!(lab.cluster.addresses_of(&format!("system:node:{name}"))?, own);
    }
    Ok(())
}
