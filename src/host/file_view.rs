//! Files under a root, for those who may only read them.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use nix::fcntl::OFlag;

use super::HostError;

const LARGEST_READ: usize = 8 << 20;
const MOST_LINKS: usize = 40;

/// `None` stands for a removal.
type Planned = BTreeMap<PathBuf, Option<Vec<u8>>>;

#[derive(Clone)]
pub struct FileView {
    root: PathBuf,
    /// Shown in place of what is on the disk, so that a dry run sees its own changes.
    planned: Arc<Mutex<Planned>>,
}

/// A named pipe must not hang the agent.
fn open(located: &Path) -> io::Result<fs::File> {
    OpenOptions::new().read(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(located)
}

impl FileView {
    pub fn new(root: PathBuf) -> FileView {
        FileView { root, planned: Arc::default() }
    }

    fn planned(&self) -> MutexGuard<'_, Planned> {
        self.planned.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A view whose further plans this one does not see.
    pub(super) fn fork(&self) -> FileView {
        FileView { root: self.root.clone(), planned: Arc::new(self.planned().clone().into()) }
    }

    pub fn plan(&self, path: &str, content: Option<Vec<u8>>) {
        self.planned().insert(self.locate(path), content);
    }

    /// `Some(None)` if the path, or a directory above it, is planned away.
    fn plan_for(&self, located: &Path) -> Option<Option<Vec<u8>>> {
        let planned = self.planned();
        located.ancestors().find_map(|path| planned.get(path).cloned())
    }

    fn planned_in(&self, dir: &Path) -> Vec<OsString> {
        let name = |path: &PathBuf| Some(path.strip_prefix(dir).ok()?.iter().next()?.to_owned());
        self.planned()
            .iter()
            .filter(|(_, content)| content.is_some())
            .filter_map(|(path, _)| name(path))
            .collect()
    }

    pub fn is_planned(&self, path: &str) -> bool {
        self.plan_for(&self.locate(path)).is_some()
    }

    pub fn modified(&self, path: &str) -> Option<SystemTime> {
        let located = self.locate(path);
        match self.plan_for(&located) {
            Some(content) => content.map(|_| SystemTime::now()),
            None => located.metadata().and_then(|it| it.modified()).ok(),
        }
    }

    /// Unlike `exists`, true of a link that leads nowhere.
    pub fn has_entry(&self, path: &str) -> bool {
        let is_on_disk = || self.entry(path).symlink_metadata().is_ok();
        self.plan_for(&self.locate(path)).map_or_else(is_on_disk, |content| content.is_some())
    }

    /// Where `path` really is. Symbolic links are followed, and cannot lead out of the root.
    pub fn locate(&self, path: &str) -> PathBuf {
        let parts = |path: &Path| -> Vec<OsString> {
            path.components().rev().map(|it| it.as_os_str().into()).collect()
        };
        let (mut left, mut found, mut links) = (parts(Path::new(path)), self.root.clone(), 0);
        while let Some(part) = left.pop() {
            match Path::new(&part).components().next() {
                Some(Component::RootDir) => found.clone_from(&self.root),
                Some(Component::ParentDir) if found != self.root => drop(found.pop()),
                Some(Component::Normal(name)) => match fs::read_link(found.join(name)) {
                    Ok(target) if links < MOST_LINKS => {
                        links += 1;
                        left.extend(parts(&target));
                    }
                    _ => found.push(name),
                },
                _ => {}
            }
        }
        found
    }

    /// Like `locate`, but a link at the end stands for itself.
    pub fn entry(&self, path: &str) -> PathBuf {
        let (parent, name) = path.trim_end_matches('/').rsplit_once('/').unwrap_or(("", path));
        self.locate(parent).join(name)
    }

    /// Whether this user owns the root, as root does the real one.
    pub fn is_ours(&self) -> bool {
        let user = nix::unistd::geteuid();
        user.is_root() || self.root.metadata().is_ok_and(|root| root.uid() == user.as_raw())
    }

    pub fn exists(&self, path: &str) -> bool {
        let located = self.locate(path);
        !self.planned_in(&located).is_empty()
            || self.plan_for(&located).map_or_else(|| located.exists(), |it| it.is_some())
    }

    /// Up to `limit` bytes; `None` if there is no such file.
    pub fn read_up_to(&self, path: &str, limit: usize) -> Result<Option<Vec<u8>>, HostError> {
        let located = self.locate(path);
        if let Some(content) = self.plan_for(&located) {
            return Ok(content);
        }
        let read = || {
            let mut bytes = Vec::new();
            open(&located)?.take(limit as u64).read_to_end(&mut bytes).map(|_| bytes)
        };
        match read() {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
            result => result.map(Some).map_err(HostError::file("read", path)),
        }
    }

    pub fn read_bytes(&self, path: &str) -> Result<Option<Vec<u8>>, HostError> {
        match self.read_up_to(path, LARGEST_READ + 1)? {
            Some(bytes) if bytes.len() > LARGEST_READ => {
                Err(HostError::file("read", path)(io::Error::other("it is larger than 8 MiB")))
            }
            bytes => Ok(bytes),
        }
    }

    pub fn read(&self, path: &str) -> Result<Option<String>, HostError> {
        Ok(self.read_bytes(path)?.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
    }

    /// The whole lines among the last `limit` bytes of a log.
    pub fn tail(&self, path: &str, limit: u64) -> Option<String> {
        let mut file = open(&self.locate(path)).ok()?;
        let start = file.seek(SeekFrom::Start(file.metadata().ok()?.len().saturating_sub(limit))).ok()?;
        let mut bytes = Vec::new();
        file.take(limit).read_to_end(&mut bytes).ok()?;
        Some(String::from_utf8_lossy(&bytes).split_inclusive('\n').skip((start > 0).into()).collect())
    }

    /// For a file that has to be there.
    pub fn require(&self, path: &str) -> Result<String, HostError> {
        self.read(path)?.ok_or_else(|| HostError::file("read", path)(ErrorKind::NotFound.into()))
    }

    /// A hint, trimmed: a file that is absent, unreadable or empty says nothing.
    pub fn peek(&self, path: &str) -> Option<String> {
        self.read(path).ok()?.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty())
    }

    /// The paths in a directory, sorted.
    pub fn list(&self, dir: &str) -> Vec<String> {
        let located = self.locate(dir);
        let on_disk = fs::read_dir(&located).into_iter().flatten().flatten().map(|it| it.file_name());
        let kept = on_disk.filter(|name| self.plan_for(&located.join(name)).is_none());
        let names: BTreeSet<OsString> = kept.chain(self.planned_in(&located)).collect();
        names.iter().map(|name| format!("{dir}/{}", name.to_string_lossy())).collect()
    }
}
