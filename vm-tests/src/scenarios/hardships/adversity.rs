//! The machine and the server misbehave in turn. Each time the agent names it, and it never dies.

use std::net::TcpListener;

use crate::error::Doing;
use crate::network::HOST;
use crate::process::{command, write};
use crate::tour::Tour;
use crate::{Lab, Result, VmSpec, ensure, ensure_eq};

const STATE: &str = "/var/lib/joinagent/state.json";
/// Runs when kubeadm starts the kubelet, once.
const DISTURB: &str = "
[ ! -e /run/disturbed ] && [ -e /etc/kubernetes/bootstrap-kubelet.conf ] || exit 0
touch /run/disturbed
systemctl --no-block restart dbus containerd";

pub fn run(lab: &Lab) -> Result {
    let clone = VmSpec::new("adverse-1")
        .config(&lab.cluster.token()?.config())
        .script("/usr/local/bin/disturb", DISTURB);
    let tour = Tour::start(
        lab,
        clone.file(
            "/etc/systemd/system/kubelet.service.d/disturb.conf",
            "[Service]\nExecStartPre=/usr/local/bin/disturb\n",
        ),
    )?;
    let vm = &tour.vm;
    let run = vm.status()?.run;

    // A new hook's result has to be saved.
    let hook = |name: &str| Tour::configuring(&format!("hooks: {{prepare: [{{run: 'true {name}'}}]}}"));
    let fill = "cat /dev/zero >/var/rest || true";
    let fill =
        format!("{}\nfallocate -l $(($(stat -f -c '%f*%S' /) - 30000000)) /var/most; {fill}", hook("full"));
    tour.fault("disk-full", "", &fill, "rm /var/most /var/rest")?;
    let protect = format!("mount --bind /var /var; mount -o remount,bind,ro /var\n{}", hook("read-only"));
    tour.fault("disk-read-only", "/var", &protect, "umount --lazy /var")?;
    tour.remedy("stale-cluster-state", "damaged", &format!("truncate -s 40 {STATE}"))?;
    tour.fault("clock-skew", "", "date -s '+20 years'", "date -s '-20 years'")?;

    for (script, evidence) in
        [("sleep 1000", "timed out"), ("head -c 2000000000 /dev/zero; exit 3", "status 3")]
    {
        let limit = if evidence == "timed out" { "2s" } else { "200s" };
        tour.change(&Tour::configuring(&format!(
            "hooks: {{prepare: [{{run: '{script}', timeout: {limit}}}]}}"
        )))?;
        vm.wait_for_status(evidence, |it| {
            it.fault("hook-failed").is_some_and(|fault| fault.mentions(evidence))
        })?;
        lab.note(&format!("a hook was ended: {evidence}"));
    }
    misbehaving_servers(lab, &tour)?;

    tour.open_gate()?;
    let status = lab.wait_until_joined(vm)?;
    vm.run("test -e /run/disturbed")?;
    ensure_eq!(status.run, run);
    let peak = vm.run("awk '/VmHWM/ {print $2}' /proc/$(pidof -s joinagent)/status")?;
    ensure!(peak.parse::<u32>().is_ok_and(|kib| kib < 100 << 10), "the agent grew to {peak} KiB");
    Ok(())
}

fn misbehaving_servers(lab: &Lab, tour: &Tour<'_>) -> Result {
    let at = |port: u16| format!("cluster: {{server: '{HOST}:{port}'}}");
    let silent = TcpListener::bind((HOST, 7001)).doing("listen")?;
    tour.misconfigured("server-unreachable", "7001", &at(7001))?;
    drop(silent);

    // TLS is OpenSSL's; what it is fed is an answer without an end.
    let script = lab.scratch.join("endless.sh");
    let answer = r"{ printf 'HTTP/1.1 200 OK\r\n\r\n'; yes; }";
    let server = "openssl s_server -quiet -naccept 1 -accept 7002 -cert apiserver.crt -key apiserver.key";
    write(&script, format!("for _ in $(seq 50); do {answer} | {server}; done"))?;
    let _endless = lab.serve("endless", command("sh").current_dir(lab.cluster.pki()).arg(script))?;
    tour.misconfigured("server-endpoint-wrong", "7002", &at(7002))
}
