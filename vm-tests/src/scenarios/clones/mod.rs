//! Templates and their clones: sealing, and whose the files on a disk are.

mod adopted_and_cloned;
mod k3s_node_cloned;
mod restored_disk;

use std::rc::Rc;

use serde_json::Value;

use super::Scenario;
use crate::{Lab, Result, Vm, VmSpec, ensure, ensure_eq};

pub const ALL: &[Scenario] = &[
    Scenario::new("adopted-and-cloned", adopted_and_cloned::run),
    Scenario::new("k3s-node-cloned", k3s_node_cloned::run),
    Scenario::new("restored-disk", restored_disk::run),
];

/// Clones a running node as it is, and sees the clone join beside it, with `unit` held back at first.
fn clone_joins_beside(lab: &Lab, parent: &Vm, name: &str, unit: &str) -> Result<Rc<Vm>> {
    let marks = || -> Result<[Value; 5]> {
        let node = lab.cluster.node(parent.name())?.0;
        let (status, mut conditions) =
            (&node["status"], node["status"]["conditions"].as_array().into_iter().flatten());
        let ready_since =
            conditions.find(|it| it["type"] == "Ready").map(|it| it["lastTransitionTime"].clone());
        let (uid, info) = (&node["metadata"]["uid"], &status["nodeInfo"]);
        Ok([uid, &info["systemUUID"], &info["bootID"], &status["addresses"], &ready_since.into()]
            .map(Value::clone))
    };
    let before = marks()?;
    let clone = parent.while_frozen(|| lab.power_on(VmSpec::new(name).clone_of(parent).named_by_smbios()))?;

    let status = lab.wait_until_joined(&clone)?;
    for code in ["stale-cluster-state", "machine-id-cloned", "hostname-drift"] {
        ensure!(status.repaired(code), "{code} is not among the repairs: {status:#?}");
    }
    let (id, parents_id) = (clone.read("/etc/machine-id")?, parent.read("/etc/machine-id")?);
    ensure!(id != parents_id, "the clone has its parent's machine-id");
    ensure_eq!(lab.cluster.node(name)?.0["status"]["nodeInfo"]["machineID"], id.trim());
    let journal =
        clone.run(&format!("journalctl --boot --output cat --unit {unit} --lines all | head -n 1"))?;
    ensure!(journal.contains("node-is-held"), "{unit} was not held back: {journal}");
    ensure_eq!(clone.run(&format!("systemctl is-enabled {unit}"))?, "enabled");
    ensure_eq!(marks()?, before);
    lab.wait_until_joined(parent)?;
    Ok(clone)
}
