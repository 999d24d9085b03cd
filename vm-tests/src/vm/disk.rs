//! A clone's disks, made without mounting anything.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::spec::{Entry, VmSpec};
use crate::error::Doing;
use crate::process::{command, outputs, read, run, run_with_input, write};
use crate::setup::{Assets, repository};
use crate::{Error, Lab, Result};

const AGENT_UNITS: [&str; 2] = ["joinagent.service", "joinagent-early.service"];
const MIB: u64 = 1 << 20;
/// These two follow the partition table that `template/profile.sh` writes.
const ROOT_START: u64 = MIB;
const SWAP_START_MIB: u64 = 6200;
const SWAP_MIB: u64 = 16;

/// Makes the clone's disks in `folder`, and gives them in the order in which they are attached.
pub fn create(lab: &Lab, spec: &VmSpec, folder: &Path) -> Result<Vec<PathBuf>> {
    let root = RootDisk { image: folder.join("root.raw"), staging: folder.join("staging") };
    let template = spec.parent_disk.clone().unwrap_or_else(|| lab.template().join("disk.raw"));
    run(command("cp").args(["--reflink=auto", "--sparse=always"]).arg(template).arg(&root.image))?;

    for (path, entry) in additions(&lab.assets, spec)?.entries.iter().chain(&spec.entries) {
        root.put(Path::new(path), entry)?;
    }
    if spec.swap_partition {
        root.add_swap_partition()?;
    }
    let mut disks = vec![root.image];
    for (number, mib) in spec.extra_disks_mib.iter().enumerate() {
        let disk = folder.join(format!("extra-{number}.raw"));
        File::create(&disk).and_then(|file| file.set_len(mib * MIB)).doing("create an extra disk")?;
        disks.push(disk);
    }
    if let Some(drive) = &spec.drive {
        for (path, contents) in &drive.files {
            let file = folder.join("drive").join(path);
            std::fs::create_dir_all(file.parent().unwrap_or(folder)).doing("stage the drive")?;
            write(&file, contents)?;
        }
        let arguments = ["-quiet", "-rock", "-volid", &drive.label, "-o", "drive.iso", "drive"];
        run(command("genisoimage").current_dir(folder).args(arguments))?;
        disks.push(folder.join("drive.iso"));
    }
    Ok(disks)
}

/// What a clone has beyond the cached template: the agent, as its package would install it.
fn additions(assets: &Assets, spec: &VmSpec) -> Result<VmSpec> {
    let mut additions = VmSpec::new(&spec.name);
    if spec.has_agent {
        additions = additions.program("/usr/bin/joinagent", &assets.agent).folder("/etc/joinagent/config.d");
        for name in AGENT_UNITS {
            let text = read(&repository().join("systemd").join(name))?;
            additions = additions.unit_in("/usr/lib/systemd/system", name, &String::from_utf8_lossy(&text));
        }
    }
    let switch = "/etc/cloud/cloud-init.disabled";
    Ok(if spec.runs_cloud_init { additions.without(switch) } else { additions.file(switch, "") })
}

struct RootDisk {
    image: PathBuf,
    staging: PathBuf,
}

impl RootDisk {
    fn put(&self, path: &Path, entry: &Entry) -> Result {
        match entry {
            Entry::Folder => self.make_folder(path),
            Entry::Absent if !self.exists(path) => Ok(()),
            Entry::Absent => self.debugfs(&format!("rm {path:?}")),
            Entry::Symlink { target } => self.replace(path, |name| format!("symlink {name} {target:?}")),
            Entry::Copy { source } => self.copy(source, path, 0o755),
            Entry::File { contents, mode } => {
                write(&self.staging, contents)?;
                self.copy(&self.staging, path, *mode)
            }
            Entry::SwapFile => {
                self.stage_swap()?;
                self.copy(&self.staging, path, 0o600)
            }
        }
    }

    fn copy(&self, source: &Path, path: &Path, mode: u32) -> Result {
        self.replace(path, |name| {
            format!("write {source:?} {name}\nset_inode_field {name} mode 0100{mode:o}")
        })
    }

    /// debugfs creates names only in its current folder, and never over an old one.
    fn replace(&self, path: &Path, create: impl Fn(&str) -> String) -> Result {
        let folder = path.parent().unwrap_or(path);
        self.make_folder(folder)?;
        if self.exists(path) {
            self.debugfs(&format!("rm {path:?}"))?;
        }
        let name = format!("{:?}", path.file_name().unwrap_or_default());
        self.debugfs(&format!("cd {:?}\n{}", folder.join("."), create(&name)))
    }

    fn make_folder(&self, path: &Path) -> Result {
        match path.parent() {
            Some(parent) if !self.exists(path) => {
                self.make_folder(parent)?;
                self.debugfs(&format!("mkdir {path:?}"))
            }
            _ => Ok(()),
        }
    }

    fn exists(&self, path: &Path) -> bool {
        self.debugfs(&format!("stat {path:?}")).is_ok()
    }

    fn debugfs(&self, script: &str) -> Result {
        let device = format!("{}?offset={ROOT_START}", self.image.display());
        let mut debugfs = command("debugfs");
        let (_, errors) = outputs(debugfs.args(["-w", "-f", "-", &device]), &format!("{script}\n"))?;
        // debugfs exits with 0 whatever happens; anything after its banner is a complaint.
        match errors.lines().nth(1) {
            None => Ok(()),
            Some(reason) => {
                Err(Error::Refused { command: format!("debugfs: {script}"), reason: reason.into() })
            }
        }
    }

    fn stage_swap(&self) -> Result {
        // Not zeros: debugfs would turn them into holes, which a swap file must not have.
        write(&self.staging, vec![0xAA; (SWAP_MIB * MIB) as usize])?;
        run(command("mkswap").arg(&self.staging)).map(drop)
    }

    fn add_swap_partition(&self) -> Result {
        let partition = format!("start={SWAP_START_MIB}MiB, size={SWAP_MIB}MiB, type=swap\n");
        run_with_input(
            command("sfdisk").args(["--append", "--no-tell-kernel"]).arg(&self.image),
            &partition,
        )?;
        self.stage_swap()?;
        let swap = read(&self.staging)?;
        let image = File::options().write(true).open(&self.image);
        image
            .and_then(|image| image.write_all_at(&swap, SWAP_START_MIB * MIB))
            .doing("write the swap partition")
    }
}
