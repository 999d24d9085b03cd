//! A node that has joined: what it says of itself, and how it takes edits and upgrades.

mod apply;
mod guard_faults;
mod inotify;
mod k3s_apply;
mod kubelet_upgrade;

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::Scenario;
use crate::cluster::{BUSYBOX_IMAGE, pod};
use crate::{Lab, Result, Vm, ensure, wait};

pub const ALL: &[Scenario] = &[
    Scenario::new("apply", apply::run),
    Scenario::new("k3s-apply", k3s_apply::run),
    Scenario::new("kubelet-upgrade", kubelet_upgrade::run),
    Scenario::new("guard-faults", guard_faults::run),
    Scenario::new("inotify", inotify::run),
];

const EDITS: &str = "/etc/joinagent/config.d/edits.yaml";

/// A pod that has to outlast whatever the scenario does.
struct Resident<'lab> {
    lab: &'lab Lab,
    container: String,
}

impl Resident<'_> {
    fn start<'lab>(lab: &'lab Lab, vm: &Vm) -> Result<Resident<'lab>> {
        let spec = pod(BUSYBOX_IMAGE, vm.name(), "sleep 9999");
        lab.cluster.create(
            &json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "resident"}, "spec": spec}),
        )?;
        let container = wait::until(
            "the pod to run",
            || Self::container(lab),
            |it| it.starts_with("Running containerd"),
        )?;
        Ok(Resident { lab, container })
    }

    fn container(lab: &Lab) -> Result<String> {
        lab.cluster.kubectl(&[
            "get",
            "pod",
            "resident",
            "-o",
            "jsonpath={.status.phase} {.status.containerStatuses[0].containerID}",
        ])
    }

    fn is_undisturbed(&self, vm: &Vm) -> Result {
        let now = Self::container(self.lab)?;
        ensure!(now == self.container, "the pod was {}, and is {now}", self.container);
        vm.run("pgrep -f '^sleep 9999'").map(drop)
    }
}

fn most_pods(lab: &Lab, vm: &Vm, expected: &str) -> Result {
    let capacity = || Ok(lab.cluster.node(vm.name())?.0["status"]["capacity"]["pods"].take());
    wait::until(&format!("a capacity of {expected} pods"), capacity, |it| it == expected).map(drop)
}

/// The codes of the faults and warnings that a command gives, whatever its exit.
fn codes(vm: &Vm, command: &str) -> Result<BTreeSet<String>> {
    let seen: Value = serde_json::from_str(&vm.exec(&format!("joinagent --json {command}"))?.stdout)?;
    let findings = ["faults", "warnings"].into_iter().filter_map(|key| seen[key].as_array()).flatten();
    Ok(findings.filter_map(|it| it["code"].as_str().map(str::to_owned)).collect())
}

/// `wait` has a new pass made, after which the node is ready and nothing is warned of.
fn is_clean(vm: &Vm) -> Result {
    vm.run("joinagent wait --timeout 90s")?;
    let status = vm.status()?;
    ensure!(status.faults.is_empty() && status.warnings.is_empty(), "something is left: {status:#?}");
    Ok(())
}
