//! Programs' output that `seal`, or the early unit while the machine boots, fetches for the daemon.
//!
//! Whoever makes a command's file first runs the command. The early unit keeps its file locked meanwhile.

use std::fs::{File, OpenOptions, TryLockError};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::time::Duration;

use crate::changes::digest;
use crate::host::{Files, HostError, PRIVATE};

const DIR: &str = "/run/joinagent/head-start";
/// What `seal` has fetched, until the first boot takes it.
const SEALED: &str = "/var/lib/joinagent/head-start";
const POLL: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
pub enum HeadStart {
    Seal,
    Give,
    Take,
}

fn place(files: &Files, command: &str) -> PathBuf {
    files.locate(&format!("{DIR}/{}", digest(command)))
}

/// Private: containerd's settings may hold passwords.
fn options() -> OpenOptions {
    File::options().read(true).write(true).mode(PRIVATE).clone()
}

pub fn seal(files: &Files, command: &str, output: &str) -> Result<(), HostError> {
    files.create_dir(SEALED, 0o700)?;
    files.write(&format!("{SEALED}/{}", digest(command)), output, PRIVATE).map(drop)
}

fn take_sealed(files: &Files, command: &str) -> Option<String> {
    let path = format!("{SEALED}/{}", digest(command));
    files.peek(&path).filter(|_| files.remove(&path).is_ok())
}

/// Runs the command for a later `take`, unless the daemon has got there first.
pub async fn give(
    files: &Files,
    command: &str,
    run: impl AsyncFnOnce() -> Result<String, HostError>,
) -> Result<String, HostError> {
    files.create_dir(DIR, 0o700)?;
    let Ok(mut file) = options().create_new(true).open(place(files, command)) else {
        return Ok(String::new());
    };
    let _ = file.try_lock();
    let output = match take_sealed(files, command) {
        Some(output) => output,
        None => run().await?,
    };
    // As JSON, so that a part cannot pass for the whole.
    let _ = file.write_all(serde_json::json!(output).to_string().as_bytes());
    Ok(output)
}

/// Gives an output once, so that `joinagent retry` asks the program itself.
pub async fn take(files: &Files, command: &str) -> Option<String> {
    take_given(files, command).await.or_else(|| take_sealed(files, command))
}

async fn take_given(files: &Files, command: &str) -> Option<String> {
    let file = options().create(true).open(place(files, command)).ok()?;
    while matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
        tokio::time::sleep(POLL).await;
    }
    let text = std::io::read_to_string(&file).ok()?;
    file.set_len(0).ok()?;
    serde_json::from_str(&text).ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::fake::Scratch;

    #[tokio::test]
    async fn an_output_on_its_way_is_waited_for_and_given_once() {
        let scratch = Scratch::new();
        let files = &scratch.host.files;
        let slow = async || {
            tokio::time::sleep(POLL * 3).await;
            Ok("v1.34.3".to_owned())
        };
        let (_, taken) = tokio::join!(biased; give(files, "kubelet", slow), take(files, "kubelet"));
        assert_eq!(taken.as_deref(), Some("v1.34.3"));
        assert_eq!(take(files, "kubelet").await, None);
    }

    #[tokio::test]
    async fn what_seal_has_fetched_is_given_once_whoever_asks_first() {
        for is_early_unit_first in [true, false] {
            let scratch = Scratch::new();
            let files = &scratch.host.files;
            seal(files, "containerd", "sealed").unwrap();
            if is_early_unit_first {
                give(files, "containerd", async || Ok("ran".into())).await.unwrap();
            }
            assert_eq!(take(files, "containerd").await.as_deref(), Some("sealed"));
            assert_eq!((take(files, "containerd").await, files.list(SEALED).len()), (None, 0));
        }
    }

    #[tokio::test]
    async fn a_failure_is_not_handed_on_and_a_command_that_the_daemon_runs_is_not_run_twice() {
        let scratch = Scratch::new();
        let files = &scratch.host.files;
        give(files, "kubelet", async || Err(HostError::NoProgram("kubelet".into()))).await.unwrap_err();
        assert_eq!(take(files, "kubelet").await, None);
        assert_eq!(take(files, "kubeadm").await, None);
        assert_eq!(give(files, "kubeadm", async || Ok("ran".into())).await.unwrap(), "");
    }
}
