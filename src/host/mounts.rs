//! File systems: which one holds a path, how much room it has, and a look into a removable one.

use std::io;
use std::path::PathBuf;

use nix::errno::Errno;
use nix::mount::{MntFlags, MsFlags, mount, umount2};

use super::{FileView, Files, HostError};

#[derive(Clone, Debug, PartialEq)]
pub struct Mount {
    /// `major:minor`
    pub device: String,
    pub point: String,
    pub options: Vec<String>,
    pub kind: String,
    pub source: String,
}

impl Mount {
    pub fn has(&self, option: &str) -> bool {
        self.options.iter().any(|it| it == option)
    }
}

const TABLE: &str = "/proc/self/mountinfo";

fn parse(line: &str) -> Option<Mount> {
    let (own, file_system) = line.split_once(" - ")?;
    let (own, mut file_system): (Vec<&str>, _) = (own.split(' ').collect(), file_system.split(' '));
    Some(Mount {
        device: (*own.get(2)?).to_owned(),
        point: own
            .get(4)?
            .replace("\\040", " ")
            .replace("\\011", "\t")
            .replace("\\012", "\n")
            .replace("\\134", "\\"),
        options: own.get(5)?.split(',').map(str::to_owned).collect(),
        kind: file_system.next()?.to_owned(),
        source: file_system.next()?.to_owned(),
    })
}

/// As the table spells it, with links followed.
fn resolved(files: &FileView, path: &str) -> PathBuf {
    let (located, root) = (files.locate(path), files.locate("/"));
    std::path::Path::new("/").join(located.strip_prefix(root).unwrap_or(&located))
}

/// The mount points at or below `dir`, outer ones first.
pub fn within(files: &FileView, dir: &str) -> Result<Vec<String>, HostError> {
    let (dir, table) = (resolved(files, dir), files.require(TABLE)?);
    let mut points = Vec::from_iter(table.lines().filter_map(parse).map(|it| it.point));
    points.retain(|point| std::path::Path::new(point).starts_with(&dir));
    points.sort();
    Ok(points)
}

/// Lazily, so that a dead file server cannot hold it up. One that is gone already is no error.
pub fn unmount(files: &Files, point: &str) -> Result<(), HostError> {
    let target = files.entry(point);
    // Or the mounts inside a bound directory would go from their first place too.
    let _ = mount(None::<&str>, &target, None::<&str>, MsFlags::MS_REC | MsFlags::MS_PRIVATE, None::<&str>);
    match umount2(&target, MntFlags::MNT_DETACH | MntFlags::UMOUNT_NOFOLLOW) {
        Ok(()) | Err(Errno::EINVAL | Errno::ENOENT) => Ok(()),
        Err(errno) => Err(HostError::file("unmount", point)(errno.into())),
    }
}

/// A bound directory is on the same device, so only the table tells that a volume is in the way.
pub fn remove_unless_mounted(files: &Files, dir: &str) -> Result<(), HostError> {
    match within(files, dir)?.first() {
        Some(point) => {
            Err(HostError::file("remove", dir)(io::Error::other(format!("{point} is still mounted"))))
        }
        None => files.remove(dir),
    }
}

/// The mount that holds `path`, or that would once it is created.
pub fn holding(files: &FileView, path: &str) -> Option<Mount> {
    let path = resolved(files, path);
    // Of two at one point, the later covers the earlier.
    let table = files.peek(TABLE)?;
    table
        .lines()
        .filter_map(parse)
        .filter(|mount| path.starts_with(&mount.point))
        .max_by_key(|mount| mount.point.len())
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Space {
    pub free_bytes: u64,
    pub total_bytes: u64,
    /// `None` where the file system has no fixed number of them.
    pub free_inodes: Option<u64>,
}

/// An ISO 9660 or FAT volume, mounted for reading until this is dropped.
pub struct Volume {
    /// Links on the volume cannot lead out of it.
    pub files: Files,
    point: Option<PathBuf>,
}

impl Volume {
    /// A directory in place of the device is taken as it is, as on a scratch root.
    pub fn mount(files: &Files, device: &str, point: &str) -> Result<Volume, HostError> {
        let source = files.locate(device);
        if source.is_dir() {
            return Ok(Volume { files: Files::new(source), point: None });
        }
        let target = files.locate(point);
        // A run that was killed may have left it mounted.
        let _ = umount2(&target, MntFlags::MNT_DETACH);
        files.create_dir(point, 0o700)?;
        let flags = MsFlags::MS_RDONLY | MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
        let mut causes = Vec::new();
        for kind in ["iso9660", "vfat"] {
            match mount(Some(&source), &target, Some(kind), flags | MsFlags::MS_SILENT, None::<&str>) {
                Ok(()) => return Ok(Volume { files: Files::new(target.clone()), point: Some(target) }),
                Err(Errno::ENODEV) => causes.push(format!("the kernel lacks {kind}")),
                Err(Errno::EINVAL) => causes.push(format!("it is not {kind}")),
                Err(errno) => causes.push(format!("as {kind}: {}", errno.desc())),
            }
        }
        Err(HostError::file("mount", device)(io::Error::other(causes.join("; "))))
    }
}

impl Drop for Volume {
    fn drop(&mut self) {
        if let Some(point) = &self.point {
            let _ = umount2(point, MntFlags::MNT_DETACH);
        }
    }
}

pub fn space(files: &FileView, path: &str) -> Option<Space> {
    let found = files.locate(path).ancestors().find_map(|dir| nix::sys::statvfs::statvfs(dir).ok())?;
    Some(Space {
        free_bytes: found.blocks_available() * found.fragment_size(),
        total_bytes: found.blocks() * found.fragment_size(),
        free_inodes: (found.files() > 0).then(|| found.files_available()),
    })
}
