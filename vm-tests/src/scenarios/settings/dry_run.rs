//! Each dry run leaves the machine untouched, and the real run then makes just what it listed.

use crate::changes::Changes;
use crate::vm::CONFIG_FILE;
use crate::{Lab, Result, VmSpec, ensure, ensure_eq};

/// Every file's name, size and time of change, and what the kernel and systemd hold.
const EVERYTHING: &str = "find /etc /usr/local /opt /var/lib/joinagent /var/lib/kubelet /run/joinagent /run/systemd/system \
    -printf '%p %s %C@\\n' 2>&1 || true
    hostname; cat /proc/swaps; cut -d' ' -f1 /proc/modules; sysctl net.ipv4.ip_forward; systemctl show -p MainPID containerd";

pub fn run(lab: &Lab) -> Result {
    let token = lab.cluster.token()?;
    for (name, command) in [("doctor-1", "joinagent doctor --repair"), ("join-1", "joinagent join")] {
        let fstab = "LABEL=root / ext4 defaults 0 0\n/swapfile none swap sw 0 0\n";
        let vm = lab.boot(VmSpec::new(name).swap_file("/swapfile").file("/etc/fstab", fstab))?;
        vm.wait_for_end_of_boot()?;
        vm.run("systemctl stop joinagent joinagent-early")?;
        let settings = format!(
            "node: {{name: {name}}}
network: {{proxy: {{https: 'http://u:a-proxy-password@192.0.2.1:3128'}}}}
registries: {{192.0.2.1: {{username: u, password: pw}}}}
hooks: {{prepare: [{{run: touch /etc/prepared}}]}}\n"
        );
        vm.write(CONFIG_FILE, token.config() + &settings)?;

        let before = vm.run(EVERYTHING)?;
        let (text, json) =
            (vm.run(&format!("{command} --dry-run"))?, vm.run(&format!("{command} --dry-run --json"))?);
        ensure_eq!(vm.run(EVERYTHING)?, before);

        ensure!(text.contains("+/swapfile none swap sw,noauto"), "there is no diff of fstab");
        ensure!(!json.contains("a-proxy-password") && !json.contains(&token.secret), "a secret is in {json}");
        let plan: Changes = serde_json::from_str(&json)?;
        ensure!(plan.undecided.as_ref().is_some_and(Vec::is_empty), "{:#?}", plan.undecided);

        vm.run(command)?;
        let made = vm.changes()?;
        ensure_eq!(made.changes, plan.changes);
        lab.destroy(&vm)?;
    }
    Ok(())
}
