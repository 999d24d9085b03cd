//! kubeadm's preflight, which the agent skips where it has established the same.

use std::collections::BTreeSet;

use crate::process::{command, run};
use crate::vm::CONFIG_FILE;
use crate::{Lab, Result, VmSpec, ensure, ensure_eq};

/// Its table lists each check beside what covers it.
const MANUAL: &str = include_str!("../../../docs/design/performance.md");
const SOURCE: &str = include_str!("../../../src/distro/kubeadm/preflight.rs");

/// Go keeps the name of every function in the program. No VM is booted.
pub fn every_check_is_listed(lab: &Lab) -> Result {
    let mut grep = command("grep");
    grep.args(["-aoE", r"app/preflight\.[A-Za-z0-9]+Check\.Check"])
        .arg(lab.assets.kubernetes.program("kubeadm"));
    let found = run(&mut grep)?;
    let checks = BTreeSet::from_iter(
        found.lines().filter_map(|it| it.strip_prefix("app/preflight.")?.strip_suffix("Check.Check")),
    );
    let unlisted = Vec::from_iter(checks.iter().filter(|it| !MANUAL.contains(&format!("`{it}`"))));
    ensure!(
        checks.len() > 15 && unlisted.is_empty(),
        "of {checks:?}, docs/design/performance.md lacks {unlisted:?}"
    );
    Ok(())
}

pub fn it_is_skipped_only_where_it_is_covered(lab: &Lab) -> Result {
    let recording = "echo \"$@\" >>/run/kubeadm-calls; exec /usr/bin/kubeadm \"$@\"";
    let vm = lab.boot(
        VmSpec::new("worker-1")
            .named_by_smbios()
            .prepared_for_kubeadm()
            .script("/usr/local/bin/kubeadm", recording),
    )?;
    let token = lab.cluster.token()?;
    let log = vm
        .run(&format!("/usr/bin/{} -v=5 2>&1", token.join_command.replace("join", "join phase preflight")))?;
    let programs = Vec::from_iter(
        log.lines().filter_map(|it| it.split_once("validating the presence of executable ")).map(|it| it.1),
    );
    ensure!(
        !programs.is_empty() && programs.iter().all(|it| SOURCE.contains(&format!("\"{it}\""))),
        "kubeadm looks for {programs:?}"
    );

    vm.run("mv /usr/sbin/losetup /root")?;
    vm.write(CONFIG_FILE, token.config())?;
    let fault = vm.wait_for_fault("binary-missing")?;
    ensure!(
        fault.mentions("losetup") && !vm.read("/run/kubeadm-calls")?.contains("--skip-phases"),
        "{fault:#?}"
    );
    vm.run("mv /root/losetup /usr/sbin; joinagent retry")?;
    lab.wait_until_joined(&vm)?;
    ensure!(vm.read("/run/kubeadm-calls")?.contains("join --skip-phases=preflight"), "the preflight has run");

    let certificate = vm.read("/var/lib/kubelet/pki/kubelet.crt")?;
    let told = crate::process::run_with_input(
        command("openssl").args(["x509", "-noout", "-text", "-checkend", "31000000"]),
        &certificate,
    )?;
    ensure!(["id-ecPublicKey", "DNS:worker-1", "worker-1-ca@"].iter().all(|it| told.contains(it)), "{told}");
    ensure_eq!(lab.cluster.kubectl(&["get", "--raw", "/api/v1/nodes/worker-1/proxy/healthz"])?, "ok");
    vm.run("kubeadm upgrade node && kubeadm reset --force && test ! -e /var/lib/kubelet/pki/kubelet.key")
        .map(drop)
}
