//! Namespaces for a scenario or a build, with the least privilege that this machine allows.

use std::ffi::OsString;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::error::Doing;
use crate::process::{command, remove_folder, run};
use crate::{Error, Result};

/// The first process of a PID namespace takes every other with it, and so the mounts and links too.
const CONTAINED: [&str; 5] = ["--mount", "--pid", "--fork", "--kill-child", "--mount-proc"];

/// The start of the only variable names that reach a scenario.
const PASSED_ON: &str = "JOINAGENT_";

/// A file system in memory that only the scenario sees.
pub const RUNTIME_FOLDER: &str = "/run";

fn user_id() -> Option<u32> {
    std::fs::metadata("/proc/self").ok().map(|process| process.uid())
}

pub fn as_root(program: &str) -> Command {
    if user_id() == Some(0) {
        return command(program);
    }
    let mut sudo = command("sudo");
    sudo.arg(program);
    sudo
}

/// `unshare`, in a user namespace if `trial` works in one, else as root.
fn unshare(mapping: &[&str], namespaces: &[&str], trial: &[&str]) -> Command {
    let unprivileged = || {
        let mut unshare = command("unshare");
        unshare.args(mapping).args(CONTAINED).args(namespaces);
        unshare
    };
    if user_id() != Some(0) && run(unprivileged().args(trial)).is_ok() {
        return unprivileged();
    }
    let mut unshare = as_root("unshare");
    unshare.args(CONTAINED).args(namespaces);
    unshare
}

/// The start of a command that can own files under many user ids, and keeps the host's network.
pub fn for_building() -> Command {
    unshare(&["--map-root-user", "--map-auto"], &[], &["true"])
}

/// Runs this program again with no network but its own, and says whether it succeeded.
pub fn run_isolated(arguments: &[&str], artefacts: &Path) -> Result<bool> {
    let mut isolated = unshare(&["--map-root-user"], &["--net"], &["ip", "tuntap", "add", "mode", "tap"]);
    // The environment stays out: a proxy or a KUBECONFIG of the user's would mislead the lab's programs.
    isolated.args(["env", "-i", "PATH=/usr/sbin:/usr/bin:/sbin:/bin", &format!("HOME={RUNTIME_FOLDER}")]);
    let own = |name: &OsString| name.to_str().is_some_and(|name| name.starts_with(PASSED_ON));
    for (name, value) in std::env::vars_os().filter(|(name, _)| own(name)) {
        isolated.arg([name, value].join("=".as_ref()));
    }
    isolated.arg(std::env::current_exe().doing("find the lab's own program")?).args(arguments);
    let mut child = isolated.stdin(Stdio::piped()).spawn().doing("run unshare")?;
    let lifeline = child.stdin.take();
    let status = child.wait().doing("wait for the scenario")?;
    drop(lifeline);
    if isolated.get_program() == "sudo" {
        run(as_root("chown").args(["--recursive", "--reference"]).arg(artefacts).arg(artefacts))?;
    }
    Ok(status.success())
}

/// Settles into the namespaces, and ends them as soon as the runner is gone, however it died.
pub fn enter(scratch: PathBuf) -> Result {
    if std::process::id() != 1 {
        return Err(Error::Usage("--inside is for the runner's own use".into()));
    }
    std::thread::spawn(move || {
        // Nothing is ever written: the copy returns when the runner's end of the pipe closes.
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        let _ = remove_folder(&scratch);
        std::process::exit(1);
    });
    run(command("mount").args(["-t", "tmpfs", "lab", RUNTIME_FOLDER])).map(drop)
}
