//! Faults of containerd and of the pods' resolver. Run it on each suite for containerd 1.6, 1.7 and 2.

use crate::tour::Tour;
use crate::{Lab, Result, Vm, VmSpec, ensure, ensure_eq, wait};

const CONFIG: &str = "/etc/containerd/config.toml";
const DOCKERS: &str = "# From Docker's package.\ndisabled_plugins = [\"cri\"]\n";
const IMPORTING: &str = "version = 2\nimports = [\"/etc/containerd/own.d/*.toml\"]\n";
const IMPORTED: &str = r#"version = 2
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/nowhere" # the user's remark
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = { SystemdCgroup = false }
"#;
const SECOND_RUNTIME: &str =
    "systemd-run --unit rival containerd --config /dev/null --address /run/crio/crio.sock \
    --root /run/rival/root --state /run/rival/state
until [ -S /run/crio/crio.sock ]; do sleep 1; done";
const MAIN_PROCESS: &str = "$(systemctl show --value --property MainPID containerd)";
const NESTED_OVERLAY: &str = "mkdir -p /srv/upper /srv/work; systemctl stop containerd
mount -t overlay -o lowerdir=/var/lib/containerd,upperdir=/srv/upper,workdir=/srv/work overlay /var/lib/containerd";

fn writing(path: &str, text: &str) -> String {
    format!("mkdir -p $(dirname {path}); cat >{path} <<'END'\n{text}END")
}

fn ensure_dump_has(vm: &Vm, text: &str) -> Result {
    let dump = vm.run("containerd config dump")?.replace('\'', "\"");
    ensure!(dump.contains(text), "containerd's settings lack {text}:\n{dump}");
    Ok(())
}

fn removed_settings_are_taken_back(tour: &Tour<'_>) -> Result {
    let (proxy, registry) = ("192.0.2.1:3128", "registry.lab.test");
    let traces = || Ok([tour.vm.traces_of(proxy)?, tour.vm.traces_of(registry)?].concat());
    tour.change(&Tour::configuring(&format!(
        "network: {{proxy: {{https: 'http://{proxy}'}}}}\nregistries: {{{registry}: {{mirrors: ['https://192.0.2.1']}}}}"
    )))?;
    let in_force = [format!("HTTPS_PROXY=http://{proxy}"), format!("/etc/containerd/certs.d/{registry}")];
    wait::until("the proxy and the mirror", traces, |found| in_force.iter().all(|it| found.contains(it)))?;
    tour.change(&Tour::configuring(""))?;
    wait::until("the proxy and the mirror to go", traces, Vec::is_empty)?;
    tour.wait_at_gate().map(drop)
}

pub fn run(lab: &Lab) -> Result {
    let tour = Tour::start(lab, VmSpec::new("runtime-1").config(&lab.cluster.token()?.config()))?;
    let vm = &tour.vm;
    lab.note(&vm.run("containerd --version")?);

    // Its socket still takes connections.
    tour.remedy("runtime-down", "says nothing", &format!("kill -STOP {MAIN_PROCESS}"))?;
    tour.remedy(
        "runtime-down",
        "inactive",
        &format!("{}\nsystemctl stop containerd", Tour::switching("runtime-down", false)),
    )?;
    tour.repair("runtime-down", "containerd.sock", "systemctl stop containerd")?;
    tour.set_up("runtime-down", "containerd", "systemctl disable containerd", "enable")?;
    ensure_eq!(vm.run("systemctl is-enabled containerd")?, "enabled");
    tour.remedy("cri-socket-ambiguous", "crio.sock", SECOND_RUNTIME)?;
    tour.change("systemctl stop rival")?;
    removed_settings_are_taken_back(&tour)?;

    tour.repair("cri-disabled", CONFIG, &writing(CONFIG, DOCKERS))?;
    ensure!(vm.read(CONFIG)?.starts_with("# From Docker's package.\n"), "the comment is lost");
    ensure_dump_has(vm, "SystemdCgroup = true")?;
    for fresh in
        [format!("rm {CONFIG}"), format!("containerd config default >/run/new; mv /run/new {CONFIG}")]
    {
        tour.set_up("cgroup-driver-mismatch", "cgroupfs", &fresh, "cgroup")?;
        ensure_dump_has(vm, "SystemdCgroup = true")?;
    }
    let own = "/etc/containerd/own.d/own.toml";
    let importing = format!("{}\n{}", writing(own, IMPORTED), writing(CONFIG, IMPORTING));
    tour.set_up("cni-not-ready", "/nowhere", &importing, "/opt/cni/bin")?;
    ensure_dump_has(vm, "SystemdCgroup = true")?;
    ensure!(vm.read(own)?.contains("bin_dir = \"/opt/cni/bin\" # the user's remark\n"), "{}", vm.read(own)?);
    tour.remedy("snapshotter-unsupported", "overlay", NESTED_OVERLAY)?;
    ensure_dump_has(vm, "snapshotter = \"native\"")?;
    tour.change(&format!("systemctl stop containerd; umount /var/lib/containerd; rm {own}; rm {CONFIG}"))?;

    let pause = "$(ctr -n k8s.io images list -q | grep pause)";
    let (remove, restore) = (
        format!("ctr -n k8s.io images export /root/pause.tar {pause}; ctr -n k8s.io images rm {pause}"),
        "ctr -n k8s.io images import --no-unpack /root/pause.tar",
    );
    tour.wait_at_gate()?;
    tour.fault("image-pull-failed", "pause", &remove, restore)?;
    for (code, path) in [("dns-loop", "/etc/resolv.conf"), ("resolv-conf-missing", "/etc/absent.conf")] {
        lab.cluster.hand_out_resolver_file(path)?;
        tour.repair(code, path, "")?;
    }

    tour.open_gate()?;
    lab.wait_until_joined(vm)?;
    ensure_eq!(lab.cluster.run_pod(vm.name(), "grep nameserver /etc/resolv.conf")?, "nameserver 192.0.2.1\n");
    Ok(())
}
