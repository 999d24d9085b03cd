//! Units as files and links, which also works on an image that is not running.

use std::os::unix::fs::MetadataExt;

use crate::host::{Files, Host, HostError};
pub use crate::state::seal::Link;

pub const DIR: &str = "/etc/systemd/system";
pub const AGENT: &str = "joinagent.service";
pub const EARLY: &str = "joinagent-early.service";

/// A worker's template can have the servers' too: k3s's installer enables one unless it is given a server.
pub fn of_distributions(files: &Files) -> Vec<String> {
    crate::distro::node_units(files)
        .into_iter()
        .chain(["k3s.service", "rke2-server.service"].map(str::to_owned))
        .collect()
}

impl Link {
    pub fn new(wanted_by: &str, unit: &str) -> Link {
        Link { path: format!("{DIR}/{wanted_by}.wants/{unit}"), target: format!("{DIR}/{unit}") }
    }

    pub fn create(&self, files: &Files) -> Result<(), HostError> {
        files.remove(&self.path)?;
        files.symlink(&self.target, &self.path)
    }
}

pub fn links(files: &Files, unit: &str) -> Vec<Link> {
    let dirs =
        files.list(DIR).into_iter().filter(|dir| dir.ends_with(".wants") || dir.ends_with(".requires"));
    let link = |path: String| {
        let target = files.entry(&path).read_link().ok()?.to_str()?.to_owned();
        Some(Link { path, target })
    };
    dirs.filter_map(|dir| link(format!("{dir}/{unit}"))).collect()
}

/// False for a mounted image, and in the chroot of an image builder.
pub fn is_booted(host: &Host) -> bool {
    let inode = |path| host.files.entry(path).metadata().ok().map(|it| (it.dev(), it.ino()));
    // A builder's /run may be mounted in the chroot.
    host.files.exists("/run/systemd/system")
        && inode("/proc/1/root").is_none_or(|root| Some(root) == inode("/."))
}
