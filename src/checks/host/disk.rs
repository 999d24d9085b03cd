//! The data directories have room. Nothing is ever deleted to make some.

use crate::checks::prelude::*;
use crate::host::mounts::{self, Mount, Space};
use crate::host::programs;

const MIB: u64 = 1 << 20;
const LEAST_BYTES: u64 = 64 * MIB;
const LEAST_INODES: u64 = 256;
/// Below this share the kubelet evicts pods, unless it is told otherwise.
const EVICTION_PERCENT: u64 = 10;
/// The same for the file system of the images. Many nodes are told otherwise, so the Node has to bear this out.
const IMAGE_EVICTION_PERCENT: u64 = 15;
const SECTOR: u64 = 512;
const ALLOW_GROWTH: &str = "echo 'repairs: {disk-full: true}' > /etc/joinagent/config.d/zz-grow.yaml";

fn judge(dir: &str, space: Space, percent: u64) -> Option<Finding> {
    let Space { free_bytes, total_bytes, free_inodes } = space;
    let room = format!("{} of {} MiB are free", free_bytes / MIB, total_bytes / MIB);
    let fault = |state: &str| {
        fault!(Code::DiskFull, "the file system of {dir} {state}")
            .remedy("Enlarge the disk, or free some of it. See")
            .see(format!("df -h {dir}; df -i {dir}"))
    };
    if free_bytes < LEAST_BYTES {
        Some(Finding::fault(fault("has less than 64 MiB free").evidence(room)))
    } else if free_inodes.is_some_and(|free| free < LEAST_INODES) {
        Some(Finding::fault(fault("has run out of inodes").evidence(room)))
    } else {
        (free_bytes < total_bytes / 100 * percent)
            .then(|| Finding::warning(fault("is nearly full, so pods may be evicted").evidence(room)))
    }
}

/// A partition with unused disk behind it, as after a template's disk was enlarged.
struct Growable {
    mount: Mount,
    disk: String,
    number: String,
    spare_mib: u64,
}

fn growable(files: &FileView, dir: &str) -> Option<Growable> {
    let mount = mounts::holding(files, dir).filter(|mount| matches!(mount.kind.as_str(), "ext4" | "xfs"))?;
    let partition = format!("/sys/dev/block/{}", mount.device);
    let sectors = |dir: &str, name: &str| files.peek(&format!("{dir}/{name}"))?.parse::<u64>().ok();
    let end_of = |dir: &str| Some(sectors(dir, "start")? + sectors(dir, "size")?);
    let (whole, end) = (format!("{partition}/.."), end_of(&partition)?);
    if files.list(&whole).iter().filter_map(|other| end_of(other)).any(|other| other > end) {
        return None;
    }
    let spare_mib = sectors(&whole, "size")?.checked_sub(end)? * SECTOR / MIB;
    let disk = format!("/dev/{}", files.locate(&whole).file_name()?.to_string_lossy());
    (spare_mib >= LEAST_BYTES / MIB).then_some(Growable {
        mount,
        disk,
        number: files.peek(&format!("{partition}/partition"))?,
        spare_mib,
    })
}

fn short_of_room(facts: &Facts, percent: u64) -> Vec<(String, Finding)> {
    let mut dirs = vec![facts.layout.data_dir.clone(), "/var/lib/kubelet".to_owned()];
    dirs.dedup_by_key(|dir| mounts::holding(&facts.files, dir));
    dirs.into_iter()
        .filter_map(|dir| Some((dir.clone(), judge(&dir, facts.space(&dir)?, percent)?)))
        .collect()
}

pub async fn observe(facts: &Facts) -> Observation {
    let with_outlook = |(dir, mut finding): (String, Finding)| {
        let Some(Growable { mount, disk, number, spare_mib }) = growable(&facts.files, &dir) else {
            return finding;
        };
        let resize =
            if mount.kind == "xfs" { ["xfs_growfs", &mount.point] } else { ["resize2fs", &mount.source] };
        let absent =
            ["growpart", resize[0]].into_iter().find(|name| programs::find(&facts.files, name).is_none());
        finding.fault = (finding
            .fault
            .evidence(format!("{disk} has {spare_mib} MiB unused behind {}", mount.source)))
        .evidence_lines(absent.map(|name| format!("to grow it takes {name}, which is not installed")));
        if absent.is_none() {
            let is_unwritable =
                facts.space("/etc").is_some_and(|it| it.free_bytes < MIB || it.free_inodes == Some(0));
            finding.fault = if is_unwritable {
                finding
                    .fault
                    .remedy("Free a few MiB, so that files can be written. Then have the partition grown")
                    .see(ALLOW_GROWTH)
            } else {
                finding.fault.remedy("Have the partition grown").command(ALLOW_GROWTH)
            };
        }
        let changes = vec![
            Change::Run(vec!["growpart".to_owned(), disk, number]),
            Change::Run(resize.map(str::to_owned).into()),
        ];
        finding
            .repaired_by(format!("grew {} by {spare_mib} MiB", mount.source), changes)
            .curable_if(absent.is_none())
    };
    let mut short = short_of_room(facts, IMAGE_EVICTION_PERCENT);
    if !short.is_empty() && !facts.ready_node().await.is_some_and(|(node, _)| node.is("DiskPressure")) {
        short = short_of_room(facts, EVICTION_PERCENT);
    }
    Ok(short.into_iter().map(with_outlook).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::testing::*;

    #[test]
    fn bytes_and_inodes_are_judged() {
        let verdict = |free_mib, free_inodes| {
            judge(
                "/d",
                Space { free_bytes: free_mib * MIB, total_bytes: 10_000 * MIB, free_inodes },
                EVICTION_PERCENT,
            )
            .map(|it| it.fault.summary)
        };
        assert_eq!(verdict(5000, None), None);
        assert!(verdict(900, None).unwrap().contains("nearly full"));
        assert!(verdict(5000, Some(3)).unwrap().contains("inodes"));
        assert!(verdict(10, None).unwrap().contains("less than 64 MiB"));
    }

    fn enlarged_disk() -> Scratch {
        let scratch = Scratch::new();
        scratch.write("/proc/self/mountinfo", "1 0 254:1 / / rw - ext4 /dev/vda1 rw\n");
        for (path, value) in
            [("size", "4196352"), ("vda1/start", "2048"), ("vda1/size", "2097152"), ("vda1/partition", "1")]
        {
            scratch.write(&format!("/sys/block/vda/{path}"), value);
        }
        scratch.host.files.symlink("../../block/vda/vda1", "/sys/dev/block/254:1").unwrap();
        scratch.program("growpart", "echo \"$@\" > grown");
        scratch.program("resize2fs", "echo \"$@\" > resized");
        scratch
    }

    #[tokio::test]
    async fn no_command_writes_a_setting_where_there_is_no_room_for_it() {
        for (etc_has_room, commands) in [(true, 1), (false, 0)] {
            let mut scratch = enlarged_disk();
            if etc_has_room {
                scratch.write("/room", "");
            }
            scratch.host.space = |files, dir| {
                let free_bytes = if dir == "/etc" && files.exists("/room") { 1 << 30 } else { 0 };
                Some(Space { free_bytes, total_bytes: 1 << 31, free_inodes: None })
            };
            let fault = check("disk", &scratch.facts(K3s, "")).await.faults.remove(0);
            assert!(fault.remedy.contains("zz-grow.yaml") && fault.commands.len() == commands, "{fault:?}");
        }
    }

    #[tokio::test]
    async fn the_last_partition_is_grown_on_request() {
        let mut scratch = enlarged_disk();
        scratch.host.space = |files, _| {
            Some(Space {
                free_bytes: if files.exists("/resized") { 1 << 30 } else { 0 },
                total_bytes: 1 << 31,
                free_inodes: None,
            })
        };
        assert_repairs("disk", Code::DiskFull, &scratch, &mut scratch.facts(K3s, "")).await;
        assert_eq!(
            (scratch.read("/grown").as_str(), scratch.read("/resized").as_str()),
            ("/dev/vda 1\n", "/dev/vda1\n")
        );
    }
}
