//! The kernel offers the cgroups that the kubelet needs. Changing that takes a reboot.

use crate::checks::prelude::*;

const NEEDED: [&str; 4] = ["cpu", "cpuset", "memory", "pids"];
const FIRST_MINOR_TO_REFUSE_V1: u64 = 35;

pub async fn observe(facts: &Facts) -> Observation {
    let files = &facts.files;
    let unified = files.read("/sys/fs/cgroup/cgroup.controllers")?;
    let legacy = || {
        let table = files.peek("/proc/cgroups")?;
        let enabled = table
            .lines()
            .filter(|line| line.ends_with('1'))
            .filter_map(|line| line.split_whitespace().next());
        Some(enabled.collect::<Vec<_>>().join(" "))
    };
    let enabled =
        unified.clone().or_else(legacy).ok_or(Trouble::Skipped("the kernel does not list its cgroups"))?;
    let missing: Vec<&str> =
        NEEDED.into_iter().filter(|name| !enabled.split_whitespace().any(|it| it == *name)).collect();
    let mut findings = Vec::new();
    if !missing.is_empty() {
        let arguments = files.peek("/proc/cmdline").unwrap_or_default();
        let culprits = arguments
            .split(' ')
            .filter(|it| it.starts_with("cgroup_disable"))
            .map(|it| format!("the kernel was started with {it}"));
        let fault = fault!(
            Code::CgroupControllerMissing,
            "the kernel lacks the cgroup controllers: {}",
            missing.join(", ")
        );
        findings.push(Finding::fault(fault.evidence_lines(culprits)));
    }
    if unified.is_none() && !facts.lifecycle.has_registered() {
        let Some(fails) = facts.kubelet_setting("failCgroupV1").await else {
            return if findings.is_empty() { Err(Trouble::Undecided(UNKNOWN_KUBELET)) } else { Ok(findings) };
        };
        let program = facts.features.kubelet;
        let version = facts.version_of(program).await.ok();
        if let Some(version) = version.filter(|it| fails != false && it.minor >= FIRST_MINOR_TO_REFUSE_V1) {
            let fault = fault!(
                Code::CgroupV1Unsupported,
                "the host uses cgroup v1, which {program} v{version} refuses"
            );
            let summary = "set failCgroupV1: false for the kubelet".to_owned();
            let settings = json!({"kubelet": {"failCgroupV1": false}});
            findings.push(Finding::fault(fault).overridden_by(facts, summary, "cgroups", settings));
        }
    }
    Ok(findings)
}

#[cfg(test)]
mod tests {
    use crate::checks::testing::*;

    #[tokio::test]
    async fn a_disabled_controller_is_named() {
        let scratch = Scratch::new();
        let facts = scratch.facts(K3s, "");
        for (controllers, faults) in [
            ("cpuset cpu io memory pids", vec![]),
            ("cpuset cpu io pids", vec![Code::CgroupControllerMissing]),
        ] {
            scratch.write("/sys/fs/cgroup/cgroup.controllers", controllers);
            assert_eq!(seen("cgroups", &facts).await.0, faults);
        }
    }

    #[tokio::test]
    async fn v1_is_a_fault_only_from_1_35_and_is_allowed_only_on_request() {
        let scratch = Scratch::new();
        scratch.write(
            "/proc/cgroups",
            "#name hierarchy count enabled\ncpu 1 1 1\ncpuset 2 1 1\nmemory 3 1 1\npids 4 1 1\n",
        );
        scratch.program("k3s", "echo k3s version v1.34.3+k3s1");
        assert_eq!(seen("cgroups", &scratch.facts(K3s, "")).await.0, []);
        scratch.program("k3s", "echo k3s version v1.35.0+k3s1");
        let mut facts = scratch.facts(K3s, "");
        assert_repairs("cgroups", Code::CgroupV1Unsupported, &scratch, &mut facts).await;
        assert_eq!(facts.own_kubelet_config()["failCgroupV1"], false);
    }
}
