//! Where the machine's name and configuration come from.

pub mod cloud_init;
pub mod config_files;
mod delivery;
pub mod drive;
pub mod gather;
mod guestinfo;
pub(crate) mod seed;
pub(crate) mod smbios;
#[cfg(test)]
mod tests;
pub mod user_data;

use std::net::IpAddr;

pub use smbios::{identity, provider_id};

use crate::host::{FileView, kernel};
use crate::lifecycle::naming::Candidate;

/// The names that the platform gives this machine, in order of precedence.
pub fn names(files: &FileView) -> Vec<Candidate> {
    let (drive, guestinfo) = (gather::DRIVE.names(files), gather::GUESTINFO.names(files));
    [cloud_init::names(files), drive, smbios::names(files), guestinfo].concat()
}

/// The names that are given, as cloud-init would give them to the host.
fn candidates(
    files: &FileView,
    given: impl IntoIterator<Item = (&'static str, Option<String>)>,
) -> Vec<Candidate> {
    let current = kernel::host_name(files);
    let candidate = |(source, name): (&'static str, Option<String>)| {
        let name =
            name.as_deref().map(str::trim).filter(|it| !it.is_empty() && it.parse::<IpAddr>().is_err())?;
        // cloud-init drops the domain, except where the distribution prefers to keep it.
        let name = if name == current { name } else { name.split('.').next()? };
        Some(Candidate { source, name: name.to_owned() })
    };
    given.into_iter().filter_map(candidate).collect()
}
