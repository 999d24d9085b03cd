//! With the kubelet's credentials alone, each distribution's node finds the DNS pod and passes the test.

use std::time::Instant;

use stand_in::Program;

use super::test_now;
use crate::overlay::Overlay;
use crate::rancher::{Server, Variant};
use crate::{Lab, Result, VmSpec, ensure, ensure_eq, wait};

pub fn kubeadm(lab: &Lab) -> Result {
    passes(lab, None, VmSpec::new("worker-1").config(&lab.cluster.token()?.config()))
}

pub fn k3s(lab: &Lab) -> Result {
    rancher(lab, Program::K3s)
}

pub fn rke2(lab: &Lab) -> Result {
    rancher(lab, Program::Rke2)
}

fn rancher(lab: &Lab, program: Program) -> Result {
    let server = Server::start(lab, program, Variant::default())?;
    passes(lab, Some(program), server.clone_with_images("worker-1")?.config(&server.config()))
}

fn passes(lab: &Lab, program: Option<Program>, clone: VmSpec) -> Result {
    let overlay = Overlay::start(lab, program)?;
    let vm = lab.boot(overlay.equip(clone)?)?;
    overlay.connect(&vm)?;
    wait::closely("the Node", || lab.cluster.node(vm.name()), |it| it.is_ready())?;
    let turned_ready = Instant::now();
    vm.wait_for_state("ready")?;
    lab.note(&format!("`ready` came {:.1?} after the Node's", turned_ready.elapsed()));
    lab.wait_until_joined(&vm)?;
    let first = vm.wait_for_status("a pass", |it| it.pod_network_is("ok"))?;
    lab.note(&format!("before the first pod: {:?}", first.pod_network));

    let judge = overlay.judge(&vm)?;
    judge.confirms("ok")?;
    test_now(&vm)?;
    let is_bridged =
        |reason: &str| reason.contains("so does its Service") && reason.ends_with("a pod's link on cni0");
    let status = vm.wait_for_status("a test on the bridge", |it| {
        it.pod_network.as_ref().is_some_and(|it| is_bridged(&it.reason))
    })?;
    ensure!(status.warnings.is_empty(), "a healthy node is warned of: {status:#?}");
    ensure_eq!(vm.run("journalctl --quiet --unit joinagent --priority warning")?, "");
    Ok(())
}
