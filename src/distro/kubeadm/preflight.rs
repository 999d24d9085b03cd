//! Whether kubeadm's preflight would only repeat what is established. `docs/design/performance.md` lists its checks.
//!
//! kubeadm runs all of them or none, so any doubt leaves all to it.

use std::ops::RangeInclusive;

use semver::Version;

use crate::facts::{Facts, credentials};

/// The minor releases whose checks the lab's `preflight-checks` compares with that list.
const KNOWN: RangeInclusive<u64> = 33..=34;
const PROGRAMS: [&str; 3] = ["cp", "losetup", "mount"];
const KERNEL_OPTIONS: &str = "CGROUPS CGROUP_BPF CGROUP_CPUACCT CGROUP_DEVICE CGROUP_FREEZER CGROUP_PIDS CGROUP_SCHED CPUSETS EXT4_FS \
    FAIR_GROUP_SCHED INET IPC_NS MEMCG NAMESPACES NETFILTER_XT_MATCH_COMMENT NETFILTER_XT_TARGET_REDIRECT NET_NS PID_NS PROC_FS UTS_NS";

/// What `SystemVerification` asks beyond the cgroup controllers.
fn has_verified_kernel(facts: &Facts) -> Option<bool> {
    let release = facts.files.peek("/proc/sys/kernel/osrelease")?;
    let mut numbers = release.split('.').map(str::parse::<u32>);
    let is_supported = matches!((numbers.next()?.ok()?, numbers.next()?.ok()?), (5, 10 | 15) | (6.., _));
    let config = facts.files.peek(&format!("/boot/config-{release}"))?;
    let enabled = config
        .lines()
        .filter_map(|line| line.strip_suffix("=y").or(line.strip_suffix("=m"))?.strip_prefix("CONFIG_"));
    let needed = Vec::from_iter(KERNEL_OPTIONS.split_whitespace());
    let has_options = enabled.filter(|it| needed.contains(it)).count() == needed.len();
    Some(is_supported && has_options && facts.files.exists("/sys/fs/cgroup/cgroup.controllers"))
}

/// The runtime, swap, the port, forwarding and the cgroup controllers have stopped the join by now, if need be.
pub async fn is_covered(facts: &Facts, kubeadm: &Version) -> bool {
    kubeadm.major == 1
        && KNOWN.contains(&kubeadm.minor)
        // A flag would override the user's own list.
        && facts.agent_setting("skipPhases").is_null()
        && facts.agent_setting("caCertPath").is_null()
        && credentials::obstacles(facts).is_empty()
        && PROGRAMS.iter().all(|it| facts.program(it).is_some())
        && has_verified_kernel(facts) == Some(true)
        && facts.version_of("kubelet").await.is_ok_and(|it| it.minor == kubeadm.minor)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::testing::*;

    #[tokio::test]
    async fn any_doubt_leaves_the_checks_to_kubeadm() {
        let options =
            String::from_iter(KERNEL_OPTIONS.split_whitespace().map(|it| format!("CONFIG_{it}=y\n")));
        for (minor, path, text, is_skipped) in [
            (34, "/unrelated", "", true),
            (35, "/unrelated", "", false),
            (34, "/boot/config-6.1.0", &options.replace("MEMCG=y", "MEMCG=n"), false),
            (34, "/proc/sys/kernel/osrelease", "6.2.0", false),
            (34, "/etc/kubernetes/pki/ca.crt", "left over", false),
        ] {
            let scratch = Scratch::new();
            PROGRAMS.iter().for_each(|it| scratch.program(it, ""));
            scratch.program("kubelet", &format!("echo Kubernetes v1.{minor}.0"));
            for (path, text) in [
                ("/proc/sys/kernel/osrelease", "6.1.0\n"),
                ("/boot/config-6.1.0", &options),
                ("/sys/fs/cgroup/cgroup.controllers", ""),
                (path, text),
            ] {
                scratch.write(path, text);
            }
            assert_eq!(
                is_covered(&scratch.facts(Kubeadm, ""), &Version::new(1, minor, 0)).await,
                is_skipped,
                "{minor} {path}"
            );
        }
    }
}
