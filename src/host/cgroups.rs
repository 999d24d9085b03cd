//! Ends the processes of a control group.

use std::io;
use std::path::Path;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{FileView, HostError};

const GRACE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(100);

/// Those of the groups below it too, but never this process.
pub fn processes(files: &FileView, group: &str) -> Vec<Pid> {
    let Some(listed) = files.read(&format!("{group}/cgroup.procs")).ok().flatten() else { return Vec::new() };
    // A process in another PID namespace is listed as 0.
    let own = listed.lines().filter_map(|it| it.parse().ok()).filter(|&id| id > 1).map(Pid::from_raw);
    let below = files.list(group).into_iter().flat_map(|child| processes(files, &child));
    own.filter(|&it| it != Pid::this()).chain(below).collect()
}

/// SIGTERM, and after a while SIGKILL. The numbers under a scratch root are no processes of this machine.
pub async fn end(files: &FileView, group: &str) -> Result<(), HostError> {
    for signal in
        [Signal::SIGTERM, Signal::SIGKILL].into_iter().filter(|_| files.locate("/") == Path::new("/"))
    {
        processes(files, group).into_iter().for_each(|it| _ = kill(it, signal));
        let emptied = async {
            while !processes(files, group).is_empty() {
                tokio::time::sleep(POLL).await;
            }
        };
        if tokio::time::timeout(GRACE, emptied).await.is_ok() {
            return Ok(());
        }
    }
    Err(HostError::file("end the processes of", group)(io::ErrorKind::TimedOut.into()))
}
