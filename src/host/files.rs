//! Files under a root. Writes are atomic and durable, and nothing of the user's is lost.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use super::{FileView, HostError, STATE_DIR};

pub const PUBLIC: u32 = 0o644;
pub const PRIVATE: u32 = 0o600;

const MOST_BACKUPS: usize = 10;
const SELINUX_LABEL: &str = "security.selinux";

#[derive(Clone)]
pub struct Files(FileView);

impl std::ops::Deref for Files {
    type Target = FileView;

    fn deref(&self) -> &FileView {
        &self.0
    }
}

impl Files {
    pub fn new(root: PathBuf) -> Files {
        Files(FileView::new(root))
    }

    /// The same files, with plans of their own.
    pub fn fork(&self) -> Files {
        Files(self.0.fork())
    }

    /// Does work that may wait for the disk on a passing thread, since the daemon has only the one.
    pub async fn off_thread<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Files) -> Result<T, HostError> + Send + 'static,
    ) -> Result<T, HostError> {
        let files = self.clone();
        let done = tokio::task::spawn_blocking(move || work(&files)).await;
        done.map_err(|error| HostError::file("write", "the disk")(error.into()))?
    }

    pub fn create_dir(&self, dir: &str, mode: u32) -> Result<(), HostError> {
        let located = self.locate(dir);
        let create = || {
            if !located.is_dir() {
                create_durably(&located)?;
            }
            // Setting the mode that it has would still write to the disk.
            match located.metadata()?.mode() & 0o7777 == mode {
                true => Ok(()),
                false => fs::set_permissions(&located, Permissions::from_mode(mode)),
            }
        };
        create().map_err(HostError::file("create", dir))
    }

    /// Writes one of the agent's own files, and says whether it changed.
    pub fn write(&self, path: &str, content: impl AsRef<[u8]>, mode: u32) -> Result<bool, HostError> {
        if self.read_bytes(path)?.as_deref() == Some(content.as_ref()) {
            discard_unfinished(&self.locate(path));
            return Ok(false);
        }
        replace(&self.locate(path), content.as_ref(), mode).map_err(HostError::file("write", path))?;
        Ok(true)
    }

    /// Copies a program from outside the root, and says whether that changed anything.
    pub fn install_program(&self, source: &Path, path: &str) -> Result<bool, HostError> {
        let program = fs::read(source).map_err(HostError::file("read", &source.to_string_lossy()))?;
        if self.read_up_to(path, program.len() + 1)?.as_ref() == Some(&program) {
            return Ok(false);
        }
        replace(&self.locate(path), &program, 0o755).map(|()| true).map_err(HostError::file("write", path))
    }

    /// Replaces somebody else's file after backing it up. `PRIVATE` also takes others' access away.
    pub fn rewrite(&self, path: &str, content: impl AsRef<[u8]>, mode: u32) -> Result<bool, HostError> {
        if let Some(old) = self.read_bytes(path)?.filter(|old| old != content.as_ref()) {
            self.back_up(path, &old)?;
        }
        self.write(path, content, mode)
    }

    /// Returns the backup's path. The first is the original. When the slots run out, the last is reused.
    pub fn back_up(&self, path: &str, content: &[u8]) -> Result<String, HostError> {
        self.create_dir(STATE_DIR, 0o700)?;
        let slot = |number| format!("{STATE_DIR}/backups{path}.{number}");
        let fits = |&number: &usize| matches!(self.read_bytes(&slot(number)), Ok(old) if old.as_ref().is_none_or(|old| old == content));
        let backup = slot((1..MOST_BACKUPS).find(fits).unwrap_or(MOST_BACKUPS));
        self.write(&backup, content, PRIVATE).map(|_| backup)
    }

    pub fn touch(&self, path: &str) -> Result<(), HostError> {
        self.write(path, "", PUBLIC)?;
        let now = std::time::SystemTime::now();
        File::open(self.locate(path))
            .and_then(|file| file.set_modified(now))
            .map_err(HostError::file("write", path))
    }

    pub fn set_mode(&self, path: &str, mode: u32) -> Result<(), HostError> {
        fs::set_permissions(self.locate(path), Permissions::from_mode(mode))
            .map_err(HostError::file("set the mode of", path))
    }

    /// Writes a kernel setting, which cannot be replaced by a rename.
    pub fn poke(&self, path: &str, value: &str) -> Result<(), HostError> {
        let open = OpenOptions::new().write(true).truncate(true).open(self.locate(path));
        open.and_then(|mut file| file.write_all(value.as_bytes())).map_err(HostError::file("set", path))
    }

    pub fn symlink(&self, target: &str, path: &str) -> Result<(), HostError> {
        let entry = self.entry(path);
        let link = || {
            create_parent(&entry)?;
            std::os::unix::fs::symlink(target, &entry)?;
            sync_parent(&entry)
        };
        link().map_err(HostError::file("link", path))
    }

    /// Removes one of the agent's own files or directories, if it is there.
    pub fn remove(&self, path: &str) -> Result<(), HostError> {
        let entry = self.entry(path);
        discard_unfinished(&entry);
        remove_tree(&entry).map_err(HostError::file("remove", path))
    }

    pub fn rename(&self, from: &str, to: &str) -> Result<(), HostError> {
        move_tree(&self.entry(from), &self.entry(to)).map_err(HostError::file("move", from))
    }

    /// Makes durable what other programs wrote to the file system that holds `path`.
    pub fn flush(&self, path: &str) -> Result<(), HostError> {
        let flush = || Ok(nix::unistd::syncfs(File::open(self.locate(path))?)?);
        flush().map_err(HostError::file("flush", path))
    }
}

/// Makes it durable that `path` came or went.
fn sync_parent(path: &Path) -> io::Result<()> {
    File::open(path.parent().ok_or(ErrorKind::IsADirectory)?)?.sync_all()
}

fn create_durably(dir: &Path) -> io::Result<()> {
    create_parent(dir)?;
    // Unlike `create_dir`, this lets another thread be first.
    fs::create_dir_all(dir)?;
    sync_parent(dir)
}

fn create_parent(path: &Path) -> io::Result<()> {
    let parent = path.parent().ok_or(ErrorKind::IsADirectory)?;
    if parent.exists() { Ok(()) } else { create_durably(parent) }
}

fn temporary_for(target: &Path) -> PathBuf {
    target.with_file_name(format!(
        ".{}.joinagent-new",
        target.file_name().unwrap_or_default().to_string_lossy()
    ))
}

/// What a write that was cut short has left. It may hold a secret.
fn discard_unfinished(target: &Path) {
    let _ = remove_tree(&temporary_for(target));
}

fn replace(target: &Path, content: &[u8], mode: u32) -> io::Result<()> {
    // A link to /dev/null is how files are masked, and the rename would destroy the device.
    if target.metadata().is_ok_and(|old| !old.is_file()) {
        return Err(io::Error::other("it is not a regular file"));
    }
    create_parent(target)?;
    let temporary = temporary_for(target);
    let write = || {
        remove_tree(&temporary)?;
        let mut file = OpenOptions::new().write(true).create_new(true).mode(PRIVATE).open(&temporary)?;
        let mut final_mode = mode;
        if let Ok(old) = fs::metadata(target) {
            std::os::unix::fs::fchown(&file, Some(old.uid()), Some(old.gid()))?;
            final_mode = old.mode() & if mode == PRIVATE { 0o700 } else { 0o7777 };
            if let Ok(Some(label)) = xattr::get(target, SELINUX_LABEL) {
                xattr::set(&temporary, SELINUX_LABEL, &label)?;
            }
        }
        file.write_all(content)?;
        file.set_permissions(Permissions::from_mode(final_mode))?;
        file.sync_all()?;
        fs::rename(&temporary, target)?;
        sync_parent(target)
    };
    write().inspect_err(|_| discard_unfinished(target))
}

fn remove_tree(path: &Path) -> io::Result<()> {
    match path.symlink_metadata() {
        Ok(metadata) if metadata.is_dir() => fs::remove_dir_all(path)?,
        Ok(_) => fs::remove_file(path)?,
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        Err(error) => return Err(error),
    }
    sync_parent(path)
}

fn move_tree(from: &Path, to: &Path) -> io::Result<()> {
    create_parent(to)?;
    match fs::rename(from, to) {
        Err(error) if error.kind() == ErrorKind::CrossesDevices => {
            let metadata = from.symlink_metadata()?;
            if metadata.is_dir() {
                fs::create_dir_all(to)?;
                fs::read_dir(from)?.try_for_each(|entry| {
                    entry.and_then(|it| move_tree(&it.path(), &to.join(it.file_name())))
                })?;
            } else if metadata.is_symlink() {
                std::os::unix::fs::symlink(fs::read_link(from)?, to)?;
            } else {
                replace(to, &fs::read(from)?, metadata.mode() & 0o777)?;
            }
            sync_parent(to)?;
            remove_tree(from)
        }
        result => result.and_then(|()| sync_parent(to)).and_then(|()| sync_parent(from)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::fake::Scratch;

    #[test]
    fn a_rewrite_keeps_link_mode_and_a_backup() {
        let scratch = Scratch::new();
        let files = &scratch.host.files;
        files.write("/data/hosts", b"# caf\xe9\n", 0o640).unwrap();
        files.symlink("/data/hosts", "/etc/hosts").unwrap();
        assert!(files.rewrite("/etc/hosts", b"# caf\xe9\nnew\n", PUBLIC).unwrap());
        assert!(files.entry("/etc/hosts").is_symlink());
        assert_eq!(files.read_bytes("/data/hosts").unwrap().unwrap(), b"# caf\xe9\nnew\n");
        assert_eq!(scratch.mode("/data/hosts"), 0o640);
        assert_eq!(
            files.read_bytes("/var/lib/joinagent/backups/etc/hosts.1").unwrap().unwrap(),
            b"# caf\xe9\n"
        );
    }

    #[test]
    fn the_original_backup_outlives_any_number_of_edits() {
        let scratch = Scratch::new();
        for version in 0..30 {
            scratch.host.files.rewrite("/etc/a", version.to_string(), PUBLIC).unwrap();
        }
        assert_eq!(scratch.read("/var/lib/joinagent/backups/etc/a.1"), "0");
        assert_eq!(scratch.host.files.list("/var/lib/joinagent/backups/etc").len(), MOST_BACKUPS);
    }

    #[test]
    fn only_a_regular_file_is_replaced() {
        let scratch = Scratch::new();
        let files = &scratch.host.files;
        nix::unistd::mkfifo(&files.locate("/pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
        files.symlink("/pipe", "/masked").unwrap();
        assert!(
            files.write("/masked", "text", PUBLIC).unwrap_err().to_string().contains("not a regular file")
        );
        assert!(!files.locate("/pipe").is_file());
    }

    #[test]
    fn a_secret_makes_a_public_file_private() {
        let scratch = Scratch::new();
        scratch.write("/etc/a", "old");
        scratch.host.files.rewrite("/etc/a", "secret", PRIVATE).unwrap();
        assert_eq!(scratch.mode("/etc/a"), PRIVATE);
    }

    #[test]
    fn links_and_dots_cannot_leave_the_root() {
        let scratch = Scratch::new();
        let files = &scratch.host.files;
        files.symlink("../../../../../../etc", "/escape").unwrap();
        assert_eq!(files.locate("/escape/../../passwd"), files.locate("/passwd"));
        assert!(files.locate("/escape/passwd").starts_with(files.locate("/")));
    }

    #[test]
    fn what_a_killed_write_left_goes_with_the_next_write_or_removal() {
        let scratch = Scratch::new();
        let files = &scratch.host.files;
        // The second write changes nothing.
        for _ in 0..2 {
            scratch.write("/etc/.a.joinagent-new", "hal");
            scratch.write("/etc/a", "whole");
            assert_eq!(files.list("/etc"), ["/etc/a"]);
        }
        scratch.write("/etc/.a.joinagent-new", "hal");
        files.remove("/etc/a").unwrap();
        assert!(files.list("/etc").is_empty());
    }

    #[test]
    fn a_directory_that_is_right_is_not_touched() {
        let scratch = Scratch::new();
        let create = || {
            scratch.host.files.create_dir(STATE_DIR, 0o700).unwrap();
            scratch.host.files.locate(STATE_DIR).metadata().map(|it| (it.ctime(), it.ctime_nsec())).unwrap()
        };
        let first = create();
        std::thread::sleep(std::time::Duration::from_millis(20));
        assert_eq!((create(), scratch.mode(STATE_DIR)), (first, 0o700));
    }
}
