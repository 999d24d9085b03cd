//! `leave` with no endpoint: a disruption budget, a mounted volume, a kill and a power cut, and then two more joins.

use serde_json::json;

use crate::cluster::{BUSYBOX_IMAGE, pod};
use crate::rancher::Server;
use crate::vm::CONFIG_FILE;
use crate::{Lab, Result, Vm, VmSpec, ensure, ensure_eq, wait};

const NAME: &str = "worker-1";
const HOLDUP: &str = "the pod default/guarded may not be evicted";
const KUBELET_MOUNTS: &str = "grep ' /var/lib/kubelet/' /proc/mounts || true";
/// What a join changes under `/etc`.
const SETTINGS: &str =
    "cat /etc/hostname /etc/hosts /etc/containerd/config.toml; ls /etc/sysctl.d /etc/modules-load.d";

pub fn run(lab: &Lab) -> Result {
    let vm = lab.boot(VmSpec::new(NAME).file("/srv/data/volume/precious", "kept").named_by_smbios())?;
    let before = vm.run(SETTINGS)?;
    vm.write(CONFIG_FILE, lab.cluster.token()?.config())?;
    lab.wait_until_joined(&vm)?;
    ensure!(vm.run(SETTINGS)? != before, "the join has changed nothing");
    start_static_pod(&vm)?;
    start_guarded_pod(lab, &vm)?;

    gives_up(lab, &vm)?;
    resumes(lab, &vm)?;
    ensure_eq!(vm.run(SETTINGS)?, before);
    vm.reboot()?;
    vm.wait_for_status("the reason", |it| {
        it.state == "idle" && it.detail.as_ref().is_some_and(|it| it.contains("has left"))
    })?;
    ensure_eq!(vm.exec("systemctl is-active kubelet")?.stdout.trim(), "inactive");

    vm.run("joinagent join")?;
    lab.wait_until_joined(&vm)?;
    ensure!(!lab.cluster.node(NAME)?.is_cordoned(), "the old cordon is left");
    start_guarded_pod(lab, &vm)?;
    let said = vm.run(
        "rm /etc/kubernetes/manifests/static.json; joinagent leave --timeout 3s --force --keep-changes",
    )?;
    ensure!(said.contains("by force") && said.ends_with("kubectl delete node worker-1"), "{said}");
    ensure_eq!((vm.exec("pgrep sleep")?.code, vm.host_name()?), (1, NAME.to_owned()));
    lab.cluster.delete_node(NAME)?;
    lab.cluster.kubectl(&["delete", "pod", "guarded", "--force", "--ignore-not-found"])?;
    lab.note("it has joined again, and left by force");

    joins_and_leaves_k3s(lab, &vm)?;
    vm.run("joinagent seal; joinagent seal --check")?;
    ensure_eq!(vm.run(SETTINGS)?, before);
    Ok(())
}

/// A drain leaves it, so its volume is still mounted when the kubelet stops.
fn start_static_pod(vm: &Vm) -> Result {
    let mut spec = pod(BUSYBOX_IMAGE, NAME, "sleep 7777");
    spec["restartPolicy"] = "Always".into();
    spec["volumes"] = json!([{"name": "data", "hostPath": {"path": "/srv/data"}}]);
    spec["containers"][0]["volumeMounts"] =
        json!([{"name": "data", "mountPath": "/data", "subPath": "volume"}]);
    let manifest = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "static"}, "spec": spec});
    vm.run(&format!(
        "mkdir -p /etc/kubernetes/manifests; echo '{manifest}' > /etc/kubernetes/manifests/static.json; sync"
    ))
    .map(drop)
}

fn start_guarded_pod(lab: &Lab, vm: &Vm) -> Result {
    let mut spec = pod(BUSYBOX_IMAGE, NAME, "trap exit TERM; sleep 9999 & wait");
    spec["restartPolicy"] = "Always".into();
    lab.cluster.create(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "guarded", "labels": {"app": "guarded"}}, "spec": spec}))?;
    lab.cluster.kubectl(&["create", "pdb", "guarded", "--selector=app=guarded", "--min-available=1"])?;
    let healthy =
        || lab.cluster.kubectl(&["get", "pdb", "guarded", "-o", "jsonpath={.status.currentHealthy}"]);
    wait::until("the pod to count", healthy, |it| it == "1")?;
    vm.run("pgrep -f '^sleep 9999'").map(drop)
}

fn gives_up(lab: &Lab, vm: &Vm) -> Result {
    let plan = vm.run("joinagent leave --dry-run")?;
    for text in [
        "cordon the Node",
        "evict the pod default/guarded",
        "stop kubelet.service",
        "unmount /var/lib/kubelet/pods/",
        "take back",
    ] {
        ensure!(plan.contains(text), "the dry run lacks `{text}`:\n{plan}");
    }
    ensure!(!plan.contains("default/static") && !lab.cluster.node(NAME)?.is_cordoned(), "{plan}");

    let process = vm.run("pgrep -f '^sleep 9999'")?;
    let refused = vm.exec("joinagent leave --timeout 5s")?;
    ensure!(
        refused.code == 1 && refused.stdout.contains(HOLDUP) && refused.stdout.contains("disruption budget"),
        "{refused:#?}"
    );
    ensure_eq!((lab.cluster.node(NAME)?.is_cordoned(), vm.run("pgrep -f '^sleep 9999'")?), (false, process));
    vm.run("joinagent wait --timeout 60s")?;

    lab.cluster.kubectl(&["cordon", NAME])?;
    ensure_eq!(
        (vm.exec("joinagent leave --timeout 1s")?.code, lab.cluster.node(NAME)?.is_cordoned()),
        (1, true)
    );
    lab.cluster.kubectl(&["uncordon", NAME])?;
    lab.note("it gives up at the budget, and lifts only its own cordon");
    Ok(())
}

fn resumes(lab: &Lab, vm: &Vm) -> Result {
    let daemon_drains = || {
        vm.wait_for_status("the daemon's drain", |it| {
            it.detail.as_ref().is_some_and(|it| it.contains(HOLDUP))
        })
    };
    vm.run("systemd-run --unit leaving joinagent leave")?;
    wait::until("the cordon", || lab.cluster.node(NAME), |it| it.is_cordoned())?;
    vm.run("systemctl kill --signal KILL leaving; sync")?;
    daemon_drains()?;
    vm.power_cycle()?;
    daemon_drains()?;
    wait::until("the volume", || vm.run(KUBELET_MOUNTS), |it| it.contains("volume-subpaths"))?;
    wait::until("the static pod", || vm.run("pgrep -f '^sleep 7777'"), |_| true)?;

    lab.cluster.kubectl(&["delete", "pdb", "guarded"])?;
    let status = vm.wait_for_state("idle")?;
    ensure!(
        status.detail.as_ref().is_some_and(|it| it.contains("kubectl delete node worker-1")),
        "{status:#?}"
    );
    ensure_eq!(vm.read("/srv/data/volume/precious")?, "kept");
    ensure_eq!(
        vm.run(&format!(
            "{KUBELET_MOUNTS}; ls /var/lib/kubelet/pods; pgrep -a 'sleep|pause|kubelet' || true"
        ))?,
        ""
    );
    vm.run("test ! -e /etc/kubernetes/kubelet.conf; test ! -e /sys/class/net/cni0; test -e /var/lib/joinagent/aside/left/etc/kubernetes/kubelet.conf")?;
    ensure!(!lab.cluster.node(NAME)?.is_ready(), "its Node is Ready");
    lab.note("it has left, after a kill and a power cut, and the volume is whole");
    Ok(())
}

fn joins_and_leaves_k3s(lab: &Lab, vm: &Vm) -> Result {
    let server = Server::k3s(lab)?;
    let (releases, _) = server.publish_release()?;
    vm.write("/etc/releases.pem", &releases.ca)?;
    let install = format!(
        "install: {{version: server, url: '{}'}}\nnetwork: {{ca_files: /etc/releases.pem}}\n",
        releases.https_url
    );
    vm.write(CONFIG_FILE, format!("{}  distribution: k3s\n{install}", server.config()))?;
    ensure_eq!(vm.status()?.state, "idle");
    vm.run("joinagent join")?;
    ensure_eq!(lab.wait_until_joined(vm)?.distribution.as_deref(), Some("k3s"));

    vm.run("joinagent leave").map(drop)
}
