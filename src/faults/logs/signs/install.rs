//! Package managers and installers.

use super::{Rule, Sign, hint, symptom};
use crate::faults::Code::*;

/// What names the node's own packages and their repositories.
const OURS: &[&str] = &[
    "kube",
    "k8s.io",
    "rancher",
    "rke2",
    "k3s",
    "containerd",
    "cri-o",
    "cri-tools",
    "docker",
    "container-selinux",
    "packages.cloud.google.com",
    "conntrack",
    "socat",
    " runc",
];
const APT: &[&str] = &[
    "does not have a Release file",
    "no longer has a Release file",
    "is not signed",
    "is no longer signed",
    "NO_PUBKEY",
    "EXPKEYSIG",
    "BADSIG",
    "KEYEXPIRED",
    "E: Failed to fetch",
    "Unable to locate package",
    "has no installation candidate",
    "E: Version ",
    "but it is not going to be installed",
    "but it is not installable",
    "is to be installed",
    "dpkg: error processing",
    "E: Malformed entry",
    "E: Malformed line",
    "is not known on line",
    "E: Conflicting values set",
    "No package matching",
];
const DNF: &[&str] = &[
    "Failed to download metadata for repo",
    "Errors during downloading metadata",
    "Failed to synchronize cache for repo",
    "signature could not be verified",
    "GPG signature verification error",
    "No match for argument",
    "nothing provides",
    "Unable to find a match",
    "Error: Package: ",
    "No more mirrors to try",
    "conflicts with file from package",
    "is not installed. Failing package",
    "Public key for ",
    "filtered out by exclude filtering",
    "not found in package names",
];
/// A package manager's last word, which does not say what it was to install.
const GIVING_UP: &[&str] = &[
    "gpg: no valid OpenPGP data found",
    "gpg: dearmoring failed",
    "gpg: can't create",
    "gpg: cannot open /dev/tty",
    "gpg: keyserver receive failed",
    "E: Unable to correct problems",
    "E: Unmet dependencies",
    "E: Unable to locate package",
    "E: Sub-process /usr/bin/dpkg returned",
    "E: Unable to fetch some archives",
    "E: The repository ",
    "E: Failed to fetch",
    "E: The list of sources could not be read",
    "without --allow-change-held-packages",
    "without --allow-downgrades",
    "GPG check FAILED",
    "Error: Failed to download metadata",
    "Error: Unable to find a match",
    "Error: Transaction test error",
    "Transaction check error",
    "Cannot find a valid baseurl",
    "Error downloading packages",
    "Failed to update apt cache",
    "Depsolve Error occur",
];

pub const SIGNS: &[Rule<Sign>] = rules! {
    symptom(InstallFailed) => ["[ERROR] Download failed", "Download sha256 does not match", "Executable k3s binary not found"];
    // apt goes on after a warning.
    symptom(InstallFailed) => APT and OURS unless [" W: "];
    symptom(InstallFailed) => DNF and OURS unless [" warning: "];
    symptom(InstallFailed) => ["No package kube", "No package rke2", "No package containerd"] and [" available"];
    hint(InstallFailed) => GIVING_UP;
    hint(InstallFailed) => ["curl: (7)", "curl: (22)", "curl: (28)", "curl: (35)", "curl: (60)"]
        and ["get.k3s.io", "get.rke2.io", "update.k3s.io", "update.rke2.io", "pkgs.k8s.io", "dl.k8s.io"];
};
