//! A node that the first release joined and repaired is upgraded, and neither its kubelet nor its runtime notices.

use crate::network::HOST;
use crate::vm::CONFIG_FILE;
use crate::{Lab, Result, VmSpec, ensure, ensure_eq};

const FALLBACK: &str = "192.0.2.53";
const PASSWORD: &str = "an-inline-password";

pub fn run(lab: &Lab) -> Result {
    lab.network.withhold_route()?;
    lab.network.add_name("site.lab.test", HOST)?;
    let _fallback = lab.network.other_resolver(FALLBACK, "git.lab.test", HOST)?;
    let clone = VmSpec::new("worker-6").program("/root/first", lab.assets.installers.first_release()?);
    let vm = lab.boot(
        clone
            .swap_file("/swapfile")
            .file("/etc/fstab", "LABEL=root / ext4 defaults 0 0\n/swapfile none swap sw 0 0\n"),
    )?;
    vm.run(&format!(
        "systemctl stop joinagent joinagent-early; rm -r /var/lib/joinagent; rm /etc/resolv.conf
        echo nameserver {HOST} >/etc/resolv.conf; mv /usr/bin/joinagent /root/new; cp /root/first /usr/bin/joinagent"
    ))?;
    let settings = format!(
        "node: {{name: worker-6}}
network: {{gateway: {HOST}, must_resolve: git.lab.test, fallback_dns: {FALLBACK}, proxy: {{https: 'http://{HOST}:3128'}}}}
registries: {{docker.io: {{mirrors: ['https://{HOST}']}}, {HOST}: {{username: u, password: {PASSWORD}}}}}\n"
    );
    vm.write(CONFIG_FILE, lab.cluster.token()?.config() + &settings)?;
    vm.run("systemctl start joinagent")?;
    lab.wait_until_joined(&vm)?;
    ensure!(
        !vm.resolves("site.lab.test")?,
        "the first release's fallback hides nothing, so this shows nothing"
    );
    let processes = || Ok::<_, crate::Error>([vm.main_process("kubelet")?, vm.main_process("containerd")?]);
    let before = processes()?;

    vm.run("mv /root/new /usr/bin/joinagent; systemctl restart joinagent; joinagent wait")?;
    let status = lab.wait_until_joined(&vm)?;
    ensure!(status.warnings.is_empty(), "{status:#?}");
    ensure_eq!(processes()?, before);
    ensure!(
        vm.resolves("site.lab.test")? && vm.resolves("git.lab.test")?,
        "{}",
        vm.read("/etc/resolv.conf")?
    );
    ensure!(!vm.read("/var/lib/joinagent/state.json")?.contains(PASSWORD), "the password is still saved");
    let (changes, text) = (vm.changes()?, vm.run("joinagent changes")?);
    ensure!(changes.complete == Some(false) && text.contains("may be short"), "{text}");
    for code in [
        "no-default-route",
        "hostname-drift",
        "swap-enabled",
        "cgroup-driver-mismatch",
        "proxy-interference",
        "image-pull-failed",
    ] {
        ensure!(changes.has_code(code), "{code} is not among {text}");
    }
    ensure!(!status.has_set_up("route"), "the route was touched: {:#?}", status.setup);
    Ok(())
}
