//! Making a template, and the first moments of its clones.

pub mod early;
mod guest_agent;
pub mod hazards;

mod network;
#[cfg(test)]
mod network_tests;
mod node_files;

pub mod seal;
pub mod setup;
#[cfg(test)]
mod tests;
mod units;

use crate::faults::Fault;
use crate::host::HostError;

#[derive(Debug, thiserror::Error)]
pub enum TemplateError {
    #[error("this needs root; try sudo")]
    NotRoot,
    #[error("this is not the root of a Linux system: it has no /etc")]
    NoSystem,
    #[error("this is a control-plane machine ({0} exists), which joinagent never changes")]
    ControlPlane(String),
    #[error("this machine has joined a cluster ({0}); --force stops the node and deletes its credentials")]
    Joined(String),
    #[error("another joinagent is changing the machine; stop it and try again")]
    Busy,
    #[error("a package has installed joinagent here ({0} exists); upgrade or remove that instead")]
    Packaged(String),
    #[error("{0} is masked; first run: systemctl unmask {0}")]
    Masked(&'static str),
    #[error("{0} cannot stand in a unit file: give an absolute path of letters, digits and . _ - + /")]
    OddPath(String),
    #[error("{}", .0.summary)]
    State(Fault),
    #[error(transparent)]
    Host(#[from] HostError),
}

fn require_system(files: &crate::host::Files) -> Result<(), TemplateError> {
    match (files.is_ours(), files.exists("/etc")) {
        (false, _) => Err(TemplateError::NotRoot),
        (_, false) => Err(TemplateError::NoSystem),
        _ => Ok(()),
    }
}
