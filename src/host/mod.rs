//! Every effect on this machine, each behind one narrow seam.

pub mod cgroups;
pub mod dns;
pub mod download;
#[cfg(test)]
pub mod fake;
mod file_view;
mod files;
pub mod inotify;
pub mod journal;
pub mod kernel;
pub mod lock;
pub mod mounts;
pub mod network;
pub mod packages;
pub mod pod_probe;
pub mod programs;
pub mod systemd;
pub mod unit_files;
pub mod vmware;
pub mod watch;

use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

pub use file_view::FileView;
pub use files::{Files, PRIVATE, PUBLIC};

pub const RUN_DIR: &str = "/run/joinagent";
pub const STATE_DIR: &str = "/var/lib/joinagent";
/// The C library keeps the stacks of ended threads, and the kernel fills one of the usual 2 MiB with a huge page.
pub const THREAD_STACK_BYTES: usize = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum HostError {
    #[error("cannot {action} {path}: {source}")]
    File { action: &'static str, path: String, source: io::Error },
    #[error("{0} is not installed")]
    NoProgram(String),
    #[error("{program} {ending}{}", last_line.as_ref().map(|line| format!(": {line}")).unwrap_or_default())]
    Program { program: String, ending: programs::Ending, last_line: Option<String> },
    #[error("cannot {action} over D-Bus: {cause}")]
    Bus { action: String, cause: String },
    #[error("cannot {action} over netlink: {cause}")]
    Netlink { action: &'static str, cause: String },
}

impl HostError {
    fn file(action: &'static str, path: &str) -> impl FnOnce(io::Error) -> HostError {
        move |source| HostError::File { action, path: path.to_owned(), source }
    }

    pub fn io_kind(&self) -> Option<io::ErrorKind> {
        match self {
            HostError::File { source, .. } => Some(source.kind()),
            _ => None,
        }
    }
}

#[derive(Clone)]
pub struct Host {
    pub files: Files,
    pub systemd: Rc<dyn systemd::Systemd>,
    pub network: Rc<dyn network::Network>,
    pub dns: dns::Dns,
    pub space: fn(&FileView, &str) -> Option<mounts::Space>,
}

impl Host {
    /// Under any root but `/`, the running system's units and network are out of reach.
    pub fn at(root: PathBuf) -> Host {
        let is_live = root == Path::new("/");
        let files = Files::new(root);
        Host {
            systemd: Rc::new(systemd::Bus::new(is_live)),
            network: Rc::new(network::Netlink { is_live }),
            dns: dns::Dns::new((*files).clone(), 53),
            space: mounts::space,
            files,
        }
    }

    /// The same machine, for a dry run: what is planned on its files shows nowhere else.
    pub fn fork(&self) -> Host {
        let files = self.files.fork();
        Host { dns: self.dns.reading((*files).clone()), files, ..self.clone() }
    }
}
