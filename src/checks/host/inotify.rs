//! The kubelet and containerd do not start without inotify, and every container's shim takes some of root's share.

use crate::checks::prelude::*;
use crate::host::inotify;

/// Each with a value that is enough for a full node, and costs no memory until it is used.
const LIMITS: [(&str, u64); 2] = [("max_user_instances", 8192), ("max_user_watches", 1_048_576)];

pub async fn observe(facts: &Facts) -> Observation {
    let current = LIMITS
        .map(|(name, _)| facts.files.peek(&format!("/proc/sys/fs/inotify/{name}"))?.parse::<u64>().ok());
    let [Some(instances), Some(watches)] = current else { return Ok(Vec::new()) };
    let limits = LIMITS
        .into_iter()
        .zip([instances, watches])
        .zip(inotify::is_used_up(&facts.files, [instances, watches]));
    let finding = |((name, enough), limit): ((&str, u64), u64)| {
        let fault = fault!(Code::InotifyExhausted, "root has used up fs.inotify.{name}, which is {limit}");
        let (key, path) = (
            format!("fs/inotify/{name}"),
            format!("/etc/sysctl.d/99-zz-joinagent-{}.conf", name.replace('_', "-")),
        );
        let raise = |to: u64| format!("echo '{key} = {to}' > {path} && sysctl -p {path}");
        // More would only feed a leak, so that is the operator's call.
        if limit >= enough {
            return Finding::warning(
                fault
                    .remedy("Restart the program that leaks them, or raise the limit")
                    .command(raise(limit * 2)),
            );
        }
        let file = FileChange::new(&path, format!("# Written by joinagent.\n{key} = {enough}\n"), PUBLIC);
        let changes = vec![file.into(), Change::Sysctl { key: key.clone(), value: enough.to_string() }];
        Finding::warning(fault.remedy("Raise it").command(raise(enough)))
            .repaired_by(format!("raised fs.inotify.{name} to {enough}, also for later boots"), changes)
    };
    Ok(limits.filter(|(_, is_used_up)| *is_used_up).map(|(limit, _)| finding(limit)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::testing::*;

    #[tokio::test]
    async fn only_the_limit_that_is_used_up_is_raised() {
        let scratch = Scratch::new();
        let paths = LIMITS.map(|(name, _)| format!("/proc/sys/fs/inotify/{name}"));
        paths.iter().for_each(|path| scratch.write(path, "4"));
        assert_repairs("inotify", Code::InotifyExhausted, &scratch, &mut scratch.facts(Kubeadm, "")).await;
        assert_eq!(paths.map(|it| scratch.read(&it)), ["8192", "4"]);
    }
}
