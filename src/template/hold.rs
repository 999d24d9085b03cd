//! Keeps a node unit from starting in this boot, until the daemon knows whose its credentials are.

use crate::host::programs::Program;
use crate::host::{Files, HostError, PUBLIC};

pub const FLAG: &str = "/run/joinagent/node-is-held";

pub async fn place(files: &Files, unit: &str) -> Result<(), HostError> {
    let drop_in = format!(
        "# Written by joinagent: the credentials on this disk are another machine's. See: joinagent status\n\
         [Unit]\nConditionPathExists=!{FLAG}\n"
    );
    files.write(FLAG, unit, PUBLIC)?;
    files.write(&format!("/run/systemd/system/{unit}.d/joinagent-hold.conf"), drop_in, PUBLIC)?;
    systemctl(files, &["daemon-reload"]).await
}

/// The unit that is held.
pub fn unit(files: &Files) -> Option<String> {
    files.peek(FLAG)
}

/// systemd tests the condition at each start, so the drop-in can stay.
pub fn release(files: &Files) -> Result<(), HostError> {
    files.remove(FLAG)
}

/// D-Bus is not up this early, and `systemctl` has a socket of its own to systemd.
pub(super) async fn systemctl(files: &Files, arguments: &[&str]) -> Result<(), HostError> {
    Program::new(files, "systemctl", arguments)?.stdout().await.map(drop)
}
