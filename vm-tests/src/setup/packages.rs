//! The host's Debian or Ubuntu packages.

use std::path::PathBuf;

use super::cache;
use crate::Result;
use crate::process::{command, run, run_visibly};
use crate::sandbox::as_root;

const PACKAGES: &[&str] = &[
    "binutils",
    "ca-certificates",
    "curl",
    "debian-archive-keyring",
    "dnsmasq-base",
    "e2fsprogs",
    "fdisk",
    "genisoimage",
    "iproute2",
    "mmdebstrap",
    "openssl",
    "python3",
    "qemu-system-x86",
    "uidmap",
];

pub const LIBVIRT: &[&str] = &["libvirt-clients", "libvirt-daemon", "libvirt-daemon-driver-qemu"];

pub fn install_missing(extra: &[&str]) -> Result {
    let listing =
        run(command("dpkg-query").args(["--show", "--showformat=${Package} ${db:Status-Status}\n"]))?;
    let installed: Vec<_> = listing.lines().filter_map(|line| line.strip_suffix(" installed")).collect();
    let missing: Vec<_> =
        PACKAGES.iter().chain(extra).copied().filter(|name| !installed.contains(name)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    println!("Installing {}", missing.join(" "));
    // One unreachable third-party source fails the update; the install says whether that mattered.
    if let Err(error) = run_visibly(as_root("apt-get").args(["update", "-qq"])) {
        eprintln!("warning: {error}");
    }
    let install = ["DEBIAN_FRONTEND=noninteractive", "apt-get", "install", "-qqy", "--no-install-recommends"];
    run_visibly(as_root("env").args(install).args(missing))
}

/// The host's own Debian mirror. Ubuntu has none, and mmdebstrap then takes its default.
pub fn debian_mirror() -> Result<Option<String>> {
    let targets = run(command("apt-get").args(["indextargets", "--format", "$(LABEL)|$(REPO_URI)"]))?;
    Ok(targets.lines().find_map(|line| line.strip_prefix("Debian|")).map(str::to_owned))
}

/// Packages that are only unpacked into the cache, since installing them would start a service.
pub fn unpacked(names: &[&str]) -> Result<PathBuf> {
    cache::folder("packages", names.join(" ").as_bytes(), |folder| {
        let unpack =
            r#"for name; do apt-get download "$name"; dpkg-deb -x "$name"_*.deb "$name"; rm ./*.deb; done"#;
        run(command("sh").current_dir(folder).args(["-ec", unpack, "sh"]).args(names)).map(drop)
    })
}
