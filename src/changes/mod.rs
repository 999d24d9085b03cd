//! Changes to the machine, as values. From that one form come the dry run, the ledger and the undo.

mod applier;
mod file;
mod ledger;
mod legacy;
mod rollback;
#[cfg(test)]
pub mod tests;
mod undo;

use std::net::IpAddr;
use std::os::unix::fs::MetadataExt;

use serde::{Deserialize, Serialize};

pub use applier::{Applier, Origin};
pub use file::{FileChange, digest};
pub use ledger::{Entry, Ledger, Listing};

use crate::host::network::Link;
use crate::host::{FileView, STATE_DIR, kernel};

#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    File(FileChange),
    SetAside {
        path: String,
        to: String,
    },
    /// A link to `/dev/null` at this path.
    Mask(String),
    /// A directory that only root may enter. It is made if need be, and never opened up again.
    PrivateDir(String),
    /// The key has slashes.
    Sysctl {
        key: String,
        value: String,
    },
    HostName(String),
    Route {
        gateway: IpAddr,
        link: Link,
    },
    Mtu {
        link: Link,
        mtu: u32,
    },
    LinkDns {
        link: Link,
        servers: Vec<IpAddr>,
    },
    LoadModule(String),
    SwapOff(String),
    /// Without `reloads`, systemd goes on telling the old state.
    Enable {
        unit: String,
        reloads: bool,
    },
    Disable {
        unit: String,
        reloads: bool,
    },
    Start(String),
    Stop(String),
    Restart(String),
    /// Ends the processes of this control group.
    Kill(String),
    Unmount(String),
    /// A directory in which nothing is mounted.
    Remove(String),
    DeleteLink(Link),
    Run(Vec<String>),
    /// A program's own setting, which another run puts back.
    Set {
        run: Vec<String>,
        undo: Vec<String>,
    },
    /// What the caller goes on to have done by a hook, an installer or the distribution.
    Delegated {
        target: String,
        summary: String,
    },
}

/// What has to be told of a changed file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reader {
    Systemd,
    Networkd,
    Resolved,
    NetworkManager,
    /// It needs a restart, which all its files share, and which a check or the join makes.
    Unit(String),
}

impl From<FileChange> for Change {
    fn from(file: FileChange) -> Change {
        Change::File(file)
    }
}

impl Change {
    /// Moves those of `paths` that exist into a new directory, which is returned too.
    pub fn set_aside(files: &FileView, paths: &[String], label: &str) -> (String, Vec<Change>) {
        let first = format!("{STATE_DIR}/aside/{label}");
        let numbered = (2..).map(|number| format!("{first}.{number}"));
        let dir =
            std::iter::once(first.clone()).chain(numbered).find(|dir| !files.exists(dir)).unwrap_or_default();
        let change = |path: &String| Change::SetAside { path: path.clone(), to: format!("{dir}{path}") };
        let changes = paths.iter().filter(|path| files.has_entry(path)).map(change).collect();
        (dir, changes)
    }

    pub fn is_in_place(&self, files: &FileView) -> bool {
        match self {
            Change::File(file) => {
                files.read_bytes(&file.path).is_ok_and(|it| it.as_ref() == Some(&file.content))
            }
            Change::Mask(path) => is_masked(files, path),
            Change::PrivateDir(path) => files.locate(path).metadata().is_ok_and(|it| it.mode() & 0o077 == 0),
            _ => {
                self.kernel_setting().is_some_and(|(path, value)| files.peek(&path).as_deref() == Some(value))
            }
        }
    }

    /// The file under `/proc`, and its new value.
    fn kernel_setting(&self) -> Option<(String, &str)> {
        match self {
            Change::Sysctl { key, value } => Some((format!("/proc/sys/{key}"), value)),
            Change::HostName(name) => Some((kernel::HOST_NAME.to_owned(), name)),
            _ => None,
        }
    }

    /// Kind, target and summary.
    fn describe(&self) -> (&'static str, String, String) {
        let plain = |kind, verb: &str, target: &str| (kind, target.to_owned(), format!("{verb} {target}"));
        match self {
            Change::File(file) => plain("file", "write", &file.path),
            Change::SetAside { path, to } => ("set-aside", path.clone(), format!("move {path} to {to}")),
            Change::Mask(path) => plain("file", "mask", path),
            Change::PrivateDir(path) => plain("file", "keep other users out of", path),
            Change::Sysctl { key, value } => {
                let key = key.replace('/', ".");
                ("sysctl", key.clone(), format!("set {key} to {value}"))
            }
            Change::HostName(name) => {
                ("hostname", "kernel.hostname".to_owned(), format!("set the host name to {name}"))
            }
            Change::Route { gateway, .. } => plain("route", "add a default route via", &gateway.to_string()),
            Change::Mtu { link, mtu } => plain("mtu", &format!("set the MTU to {mtu} on"), &link.name),
            Change::LinkDns { link, .. } => plain("resolver", "add the fallback name servers to", &link.name),
            Change::LoadModule(name) => plain("module", "load the module", name),
            Change::SwapOff(path) => plain("swap", "turn off swap on", path),
            Change::Enable { unit, .. } => plain("unit", "enable", unit),
            Change::Disable { unit, .. } => plain("unit", "disable", unit),
            Change::Start(unit) => plain("unit", "start", unit),
            Change::Stop(unit) => plain("unit", "stop", unit),
            Change::Restart(unit) => plain("unit", "restart", unit),
            Change::Kill(group) => plain("run", "end the processes of", group),
            Change::Unmount(point) => plain("mount", "unmount", point),
            Change::Remove(path) => plain("file", "remove", path),
            Change::DeleteLink(link) => plain("link", "delete the link", &link.name),
            Change::Run(words) | Change::Set { run: words, .. } => plain("run", "run", &words.join(" ")),
            Change::Delegated { target, summary } => ("run", target.clone(), summary.clone()),
        }
    }
}

pub fn is_masked(files: &FileView, path: &str) -> bool {
    files.entry(path).read_link().is_ok_and(|target| target.as_os_str() == "/dev/null")
}
