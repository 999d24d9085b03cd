//! A real pod, started by the kubelet, whose experience the agent's verdict has to match.

use serde_json::json;

use super::peer::RECORD;
use super::{DNS_SERVICE, Overlay, PEER};
use crate::cluster::{BUSYBOX_IMAGE, pod};
use crate::status::Status;
use crate::{Lab, Result, Vm, ensure, wait};

/// The kubelet's port may be closed, so scripts reach it through a pipe.
const SERVE: &str = "cd /judge; rm -f *; mkfifo ask answer; touch up
    while :; do if sh -c \"$(cat ask)\" >log 2>&1; then echo yes >answer; else echo no >answer; fi; done";

pub struct Judge<'a> {
    lab: &'a Lab,
    vm: &'a Vm,
    network: &'static str,
}

impl<'lab> Overlay<'lab> {
    pub fn judge(&self, vm: &'lab Vm) -> Result<Judge<'lab>> {
        let mut spec = pod(BUSYBOX_IMAGE, vm.name(), SERVE);
        spec["restartPolicy"] = "Always".into();
        spec["volumes"] =
            json!([{"name": "pipes", "hostPath": {"path": "/run/judge", "type": "DirectoryOrCreate"}}]);
        spec["containers"][0]["volumeMounts"] = json!([{"name": "pipes", "mountPath": "/judge"}]);
        self.lab.cluster.create(
            &json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "judge"}, "spec": spec}),
        )?;
        Ok(Judge { lab: self.lab, vm, network: self.network })
    }
}

impl Judge<'_> {
    fn succeeds(&self, script: &str) -> Result<bool> {
        wait::until("the judge's pod", || self.vm.read("/run/judge/up"), |_| true)?;
        Ok(self.vm.run(&format!("cat >/run/judge/ask <<'END'\n{script}\nEND\ncat /run/judge/answer"))?
            == "yes")
    }

    /// The Service may hand a query to a dead pod, so a failure counts only if all of many fail.
    pub fn resolves(&self) -> Result<bool> {
        let (name, address) = RECORD;
        let once = format!("timeout 3 nslookup -type=a {name} {DNS_SERVICE} | grep {address}");
        self.succeeds(&format!("{once} || {{ for try in $(seq 12); do {once} & done; wait; }} | grep ."))
    }

    /// A name's answer is too small to show a narrow MTU.
    pub fn passes_full_size(&self) -> Result<bool> {
        self.succeeds(&format!("ping -c 1 -W 3 -s 1422 {}.{PEER}.10", self.network))
    }

    pub fn address(&self) -> Result<String> {
        self.lab.cluster.kubectl(&["get", "pod", "judge", "-o", "jsonpath={.status.podIP}"])
    }

    /// Waits until the status and the Node's condition say `ok` or `broken`, and checks that the pod finds the same.
    pub fn confirms(&self, result: &str) -> Result<Status> {
        let status =
            self.vm.wait_for_status(&format!("the result {result}"), |it| it.pod_network_is(result))?;
        let works = self.resolves()? && self.passes_full_size()?;
        ensure!(
            works == (result == "ok"),
            "the pod's network works: {works}; the agent says {:?}",
            status.pod_network
        );
        let (node, expected) =
            (|| self.lab.cluster.node(self.vm.name()), if works { "True" } else { "False" });
        wait::until("the Node's condition", node, |it| it.condition("PodNetworkVerified") == Some(expected))?;
        Ok(status)
    }
}
