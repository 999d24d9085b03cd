//! A guest that is a container, such as LXC, may do what a kubelet must.

use crate::checks::prelude::*;
use crate::host::mounts;

pub async fn observe(facts: &Facts) -> Observation {
    let files = &facts.files;
    let Some(kind) = files.peek("/run/systemd/container") else { return Ok(Vec::new()) };
    // With this gate the kubelet does without both.
    let is_prepared = facts.kubelet_setting("featureGates").await.unwrap_or_default()["KubeletInUserNamespace"]
        == true
        || facts.agent_setting("kubelet-arg").to_string().contains("KubeletInUserNamespace=true");
    let restricted =
        |lack: &str| fault!(Code::ContainerGuestRestricted, "this guest is a container ({kind}), and {lack}");
    Ok(if is_prepared || facts.lifecycle.has_registered() {
        Vec::new()
    } else if !files.exists("/dev/kmsg") {
        vec![Finding::fault(restricted("has no /dev/kmsg"))]
    } else if mounts::holding(files, "/proc/sys/kernel").is_some_and(|mount| mount.has("ro")) {
        // The host may already have the values that the kubelet would set.
        vec![Finding::warning(restricted("its /proc/sys is read-only"))]
    } else {
        Vec::new()
    })
}

#[cfg(test)]
mod tests {
    use crate::checks::testing::*;

    #[tokio::test]
    async fn only_a_container_is_judged() {
        let scratch = Scratch::new();
        let facts = scratch.facts(K3s, "");
        assert_eq!(seen("container", &facts).await, (vec![], vec![]));
        scratch.write("/run/systemd/container", "lxc\n");
        assert_eq!(seen("container", &facts).await.0, [Code::ContainerGuestRestricted]);
        scratch.write("/dev/kmsg", "");
        scratch.write(
            "/proc/self/mountinfo",
            "1 0 0:1 / / rw - ext4 /dev/vda rw\n2 1 0:2 /sys /proc/sys ro,nosuid - proc proc rw\n",
        );
        assert_eq!(seen("container", &facts).await, (vec![], vec![Code::ContainerGuestRestricted]));
    }
}
