//! Locks that end with their holder.

use std::fs::{File, OpenOptions, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::time::Duration;

use super::{Files, HostError, PRIVATE, RUN_DIR};

pub struct Lock {
    _held: File,
}

fn try_take(files: &Files, name: &str) -> Result<Option<Lock>, HostError> {
    files.create_dir(RUN_DIR, 0o755)?;
    let path = format!("{RUN_DIR}/{name}.lock");
    // Private, since whoever can open a file can lock it.
    let open = OpenOptions::new().create(true).append(true).mode(PRIVATE).open(files.locate(&path));
    let file = open.map_err(HostError::file("open", &path))?;
    match file.try_lock() {
        Ok(()) => Ok(Some(Lock { _held: file })),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(HostError::file("lock", &path)(error)),
    }
}

/// `None` if another daemon is running.
pub fn only_daemon(files: &Files) -> Result<Option<Lock>, HostError> {
    try_take(files, "daemon")
}

/// Waits for the right to change the machine.
pub async fn for_changes(files: &Files) -> Result<Lock, HostError> {
    take(files, "changes").await
}

/// While the command holds it, the daemon keeps out of the leave.
pub async fn for_leaving(files: &Files) -> Result<Lock, HostError> {
    take(files, "leave").await
}

pub fn is_leave_running(files: &Files) -> Result<bool, HostError> {
    Ok(try_take(files, "leave")?.is_none())
}

async fn take(files: &Files, name: &str) -> Result<Lock, HostError> {
    loop {
        if let Some(lock) = try_take(files, name)? {
            return Ok(lock);
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
