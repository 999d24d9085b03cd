//! Units as Flatcar has them: containerd reads a file under a read-only `/usr`, and systemd upholds the kubelet.

use crate::{Lab, Result, VmSpec, ensure, ensure_eq};

const UNITS: &str = "/usr/lib/systemd/system";
const CONTAINERD: &str = "[Service]\nEnvironment=CONTAINERD_CONFIG=/usr/share/containerd/config.toml\n\
    ExecStart=\nExecStart=/usr/bin/containerd --config ${CONTAINERD_CONFIG}\n";

pub fn run(lab: &Lab) -> Result {
    let clone = VmSpec::new("worker-1")
        .without("/etc/containerd/config.toml")
        .file("/usr/share/containerd/config.toml", "version = 2\noom_score = -999\n")
        .file(&format!("{UNITS}/containerd.service.d/10-flatcar.conf"), CONTAINERD)
        .file(&format!("{UNITS}/multi-user.target.d/10-kubelet.conf"), "[Unit]\nUpholds=kubelet.service\n");
    let vm = lab.boot(clone)?;
    vm.wait_for_end_of_boot()?;
    vm.run(&format!(
        "mount -o bind,ro /usr /usr; joinagent join --name {} '{}'",
        vm.name(),
        lab.cluster.token()?.join_command
    ))?;

    for reboots in [false, true] {
        if reboots {
            vm.reboot()?;
        }
        let status = lab.wait_until_joined(&vm)?;
        ensure!(status.warnings.is_empty(), "not a clean join: {status:#?}");
        ensure_eq!(vm.run("journalctl --quiet --boot --unit joinagent --priority warning")?, "");
        let in_force =
            vm.run("containerd --config $(ps -o args= -C containerd | sed 's/.*--config //') config dump")?;
        ensure!(
            in_force.contains("SystemdCgroup = true") && in_force.contains("oom_score = -999"),
            "{in_force}"
        );
        ensure_eq!(lab.cluster.run_pod(vm.name(), "echo runs")?, "runs\n");
    }
    Ok(())
}
