//! The first boot's other work has gone well. None of it holds the join up: it may not matter.

use std::os::unix::fs::MetadataExt;

use crate::checks::prelude::*;
use crate::platform::cloud_init;

const PACKAGE_LOCKS: [&str; 3] =
    ["/var/lib/dpkg/lock-frontend", "/var/lib/rpm/.rpm.lock", "/usr/lib/sysimage/rpm/.rpm.lock"];

/// The command that holds a lock on `path`.
fn holder(files: &FileView, path: &str) -> Option<String> {
    let metadata = files.locate(path).metadata().ok()?;
    let (major, minor) = (nix::sys::stat::major(metadata.dev()), nix::sys::stat::minor(metadata.dev()));
    let file = format!(" {major:02x}:{minor:02x}:{} ", metadata.ino());
    let locks = files.peek("/proc/locks")?;
    let pid = locks.lines().find_map(|line| line.split_once(&file))?.0.rsplit(' ').next()?;
    files.peek(&format!("/proc/{pid}/comm"))
}

pub async fn observe(facts: &Facts) -> Observation {
    if facts.lifecycle.has_registered() {
        return Err(Trouble::Skipped("the node has joined"));
    }
    let (files, errors) = (&facts.files, cloud_init::errors(&facts.files));
    let incomplete = |summary: &str| Fault::new(Code::FirstBootIncomplete, summary);
    let failed =
        (!errors.is_empty()).then(|| incomplete("a step of cloud-init failed").evidence_lines(errors));
    let upgrading = PACKAGE_LOCKS.iter().find_map(|lock| holder(files, lock)).map(|command| {
            incomplete(&format!("{command} is changing packages, and may restart what the join uses"))
                .remedy("Upgrade the template rather than each clone (on Proxmox, ciupgrade=0), or set wait_for_cloud_init.")
        });
    let pending = files.exists("/run/reboot-required").then(|| {
        incomplete("an upgrade is waiting for a reboot").remedy("Upgrade the template, or").command("reboot")
    });
    Ok([failed, upgrading, pending].into_iter().flatten().map(Finding::warning).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::testing::*;

    #[tokio::test]
    async fn a_failed_step_and_a_held_lock_are_named() {
        let scratch = Scratch::new();
        scratch.write("/run/cloud-init/status.json", r#"{"v1": {"init": {"errors": ["bootcmd failed"]}}}"#);
        scratch.write(PACKAGE_LOCKS[0], "");
        let lock = scratch.host.files.locate(PACKAGE_LOCKS[0]).metadata().unwrap();
        let (major, minor) = (nix::sys::stat::major(lock.dev()), nix::sys::stat::minor(lock.dev()));
        scratch.write(
            "/proc/locks",
            &format!("1: POSIX  ADVISORY  WRITE 42 {major:02x}:{minor:02x}:{} 0 EOF\n", lock.ino()),
        );
        scratch.write("/proc/42/comm", "apt-get\n");
        let warnings = check("first boot", &scratch.facts(K3s, "")).await.warnings;
        assert_eq!(
            (warnings[0].code, &warnings[0].evidence[0][..]),
            (Code::FirstBootIncomplete, "init: bootcmd failed")
        );
        assert!(warnings[1].summary.starts_with("apt-get is changing packages"));
    }
}
