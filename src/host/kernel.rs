//! What the kernel says of this machine.

use std::time::Duration;

use nix::time::{ClockId, clock_gettime};

use super::{FileView, HostError};

pub const HOST_NAME: &str = "/proc/sys/kernel/hostname";

pub fn host_name(files: &FileView) -> String {
    files.peek(HOST_NAME).unwrap_or_else(|| "(none)".to_owned())
}

pub fn boot_id(files: &FileView) -> String {
    files.peek("/proc/sys/kernel/random/boot_id").unwrap_or_default()
}

pub fn dmi(files: &FileView, field: &str) -> Option<String> {
    files.peek(&format!("/sys/class/dmi/id/{field}"))
}

/// The addresses that real NICs came with. Bridges and tunnels invent theirs.
pub fn permanent_macs(files: &FileView) -> Vec<String> {
    let is_permanent = |nic: &String| {
        files.exists(&format!("{nic}/device"))
            && files.peek(&format!("{nic}/addr_assign_type")).as_deref() == Some("0")
    };
    files
        .list("/sys/class/net")
        .into_iter()
        .filter(is_permanent)
        .filter_map(|nic| files.peek(&format!("{nic}/address")))
        .collect()
}

/// Monotonic, and the same for every process of one boot.
pub fn uptime() -> Duration {
    clock_gettime(ClockId::CLOCK_MONOTONIC).map(Duration::from).unwrap_or_default()
}

/// Hexadecimal digits from the kernel's generator.
pub fn random_hex<const BYTES: usize>() -> Result<String, HostError> {
    let random = ring::rand::generate::<[u8; BYTES]>(&ring::rand::SystemRandom::new());
    let unavailable = |_| HostError::file("read", "the random generator")(std::io::ErrorKind::Other.into());
    random.map(|bytes| hex::encode(bytes.expose())).map_err(unavailable)
}
