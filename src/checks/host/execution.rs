//! The node may run its programs. A security policy is reported, never weakened.

use crate::checks::prelude::*;
use crate::host::mounts;

pub async fn observe(facts: &Facts) -> Observation {
    let (files, program) = (&facts.files, facts.distribution);
    let mut findings = Vec::new();
    // k3s and RKE2 unpack their programs into the data directory.
    let dir = if facts.features.embeds_runtime { &facts.layout.data_dir } else { "/opt/cni/bin" };
    if let Some(mount) = mounts::holding(files, dir).filter(|mount| mount.has("noexec")) {
        let fault = fault!(Code::ExecDenied, "{dir} is on {}, which is mounted noexec", mount.point)
            .remedy("If policy allows, remove noexec in /etc/fstab and")
            .command(format!("mount -o remount,exec {}", mount.point));
        findings.push(Finding::fault(fault).blocking_if(facts.features.embeds_runtime));
    }
    if !facts.features.embeds_runtime || facts.lifecycle.has_registered() {
        return Ok(findings);
    }
    let rules = files.list("/etc/fapolicyd/rules.d");
    let has_rule = rules.iter().filter_map(|path| files.peek(path)).any(|it| it.contains("rancher"));
    if !has_rule && facts.unit("fapolicyd.service").await.is_ok_and(|unit| unit.is_active()) {
        let advice =
            "Allow that directory, /opt/cni, /run/k3s and /var/lib/kubelet in /etc/fapolicyd/rules.d, then";
        let fault = fault!(Code::ExecDenied, "fapolicyd runs with no rule for {dir}")
            .remedy(advice)
            .command("fagenrules --load");
        findings.push(Finding::warning(fault));
    }
    let stores = ["/var/lib/selinux/targeted/active/modules", "/etc/selinux/targeted/active/modules"];
    let has_policy = stores
        .iter()
        .flat_map(|store| files.list(store))
        .any(|priority| files.exists(&format!("{priority}/{program}")));
    if files.peek("/sys/fs/selinux/enforce").as_deref() == Some("1") && !has_policy {
        let fault = fault!(Code::ExecDenied, "SELinux is enforcing, without the policy of {program}")
            .remedy("Add Rancher's repository at rpm.rancher.io to the template, and its policy")
            .see(format!("dnf install {program}-selinux"));
        findings.push(Finding::warning(fault));
    }
    Ok(findings)
}

#[cfg(test)]
mod tests {
    use crate::checks::testing::*;

    #[tokio::test]
    async fn noexec_blocks_and_a_policy_only_warns() {
        let scratch = Scratch::new();
        let facts = scratch.facts(K3s, "");
        let root = "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n";
        scratch.write(
            "/proc/self/mountinfo",
            &format!("{root}2 1 8:2 / /var/lib/ranch rw,noexec - ext4 /dev/sda2 rw\n"),
        );
        scratch.write("/sys/fs/selinux/enforce", "1");
        assert_eq!(seen("execution", &facts).await, (vec![], vec![Code::ExecDenied]));
        scratch.write("/var/lib/selinux/targeted/active/modules/200/k3s/cil", "");
        scratch
            .write("/proc/self/mountinfo", &format!("{root}2 1 8:2 / /var rw,noexec - ext4 /dev/sda2 rw\n"));
        assert_eq!(seen("execution", &facts).await, (vec![Code::ExecDenied], vec![]));
    }

    #[tokio::test]
    async fn the_policys_remedy_names_its_repository() {
        let scratch = Scratch::new();
        scratch.write("/sys/fs/selinux/enforce", "1");
        assert!(
            check("execution", &scratch.facts(K3s, "")).await.warnings[0].remedy.contains("rpm.rancher.io")
        );
    }
}
