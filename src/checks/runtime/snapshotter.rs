//! The data directory's file system can carry overlayfs.

use crate::checks::prelude::*;
use crate::host::mounts;
use crate::runtime::config::{Config, Part};
use crate::runtime::{in_force, uses_containerd};

const UNFIT: [&str; 9] = ["nfs", "nfs4", "cifs", "smb3", "9p", "overlay", "ecryptfs", "vfat", "exfat"];
const SNAPSHOTTER: [&str; 2] = ["containerd", "snapshotter"];

/// The snapshotter's name and its directory.
async fn in_use(facts: &Facts) -> Option<(String, String)> {
    if facts.features.embeds_runtime {
        return Some((
            facts.agent_setting("snapshotter").as_str().unwrap_or("overlayfs").to_owned(),
            facts.layout.data_dir.clone(),
        ));
    }
    let config = if uses_containerd(facts) { Config::load(facts).await.ok()? } else { return None };
    Some((
        config.text(Part::Images, keys(&config)).to_owned(),
        config.root().unwrap_or(&facts.layout.data_dir).to_owned(),
    ))
}

/// Version 3 of the format moved the key up one table.
fn keys(config: &Config) -> &'static [&'static str] {
    if config.get(Part::Images, &SNAPSHOTTER).is_some() { &SNAPSHOTTER } else { &SNAPSHOTTER[1..] }
}

pub async fn inputs(facts: &Facts) -> Option<Value> {
    let given = &facts.settings.cluster.extra_config;
    Some(json!([given.get("snapshotter"), given.get("data-dir"), uses_containerd(facts)]))
}

pub async fn observe(facts: &Facts) -> Observation {
    let files = &facts.files;
    let (name, dir) = in_use(facts).await.ok_or(Trouble::Skipped("the runtime's settings are not known"))?;
    let is_old_zfs = || {
        files
            .peek("/sys/module/zfs/version")
            .is_some_and(|it| ["0.", "2.0", "2.1"].iter().any(|old| it.starts_with(old)))
    };
    let unfit = mounts::holding(files, &dir)
        .filter(|mount| UNFIT.contains(&mount.kind.as_str()) || (mount.kind == "zfs" && is_old_zfs()));
    let Some(mount) = unfit.filter(|_| name == "overlayfs") else { return Ok(Vec::new()) };
    let fault =
        fault!(Code::SnapshotterUnsupported, "{dir} is on {}, which cannot carry overlayfs", mount.kind)
            .remedy("Put it on ext4 or XFS, or allow the native snapshotter, which needs far more space")
            .command(
                "echo 'repairs: {snapshotter-unsupported: true}' > /etc/joinagent/config.d/zz-native.yaml",
            );
    let (finding, summary) = (Finding::fault(fault), "chose the native snapshotter".to_owned());
    if facts.features.embeds_runtime {
        return finding
            .overridden_by(facts, summary, "snapshotter", json!({"agent": {"snapshotter": "native"}}))
            .into();
    }
    let config = Config::load(facts).await.map_err(|broken| broken.fault)?;
    let keys = if config.main_version() <= 2 { &SNAPSHOTTER } else { &SNAPSHOTTER[1..] };
    finding
        .repaired_by(summary, in_force(files, config.edited(Part::Images, &[(keys, "native".into())], &[])?))
        .into()
}

#[cfg(test)]
mod tests {
    use crate::checks::testing::*;

    #[tokio::test]
    async fn nfs_takes_the_native_snapshotter_on_request() {
        let scratch = Scratch::new();
        scratch.write(
            "/proc/self/mountinfo",
            "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n2 1 0:9 / /data rw - nfs4 nas:/k rw\n",
        );
        assert_eq!(seen("snapshotter", &scratch.facts(K3s, "")).await.0, []);
        let mut facts = scratch.facts(K3s, "cluster: {extra_config: {data-dir: /data/k3s}}");
        assert_repairs("snapshotter", Code::SnapshotterUnsupported, &scratch, &mut facts).await;
    }
}
