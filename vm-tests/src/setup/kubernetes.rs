//! The Kubernetes programs: from PATH, else conda-forge, else the official releases.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::cache;
use crate::error::Doing;
use crate::process::{command, find, read, run};
use crate::{Error, Result};

const VERSION: &str = "1.34.3";
/// What `kubelet-upgrade` starts from.
const PREVIOUS_VERSION: &str = "1.33.4";
const ETCD_RELEASE: &str = "v3.6.5";
const COREDNS_VERSION: &str = "1.8.4";
const PROGRAMS: [&str; 9] = [
    "coredns",
    "etcd",
    "kube-apiserver",
    "kube-controller-manager",
    "kube-proxy",
    "kube-scheduler",
    "kubeadm",
    "kubectl",
    "kubelet",
];

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Kubernetes {
    /// As kubeadm prints it, such as `v1.34.3`.
    pub version: String,
    programs: BTreeMap<String, PathBuf>,
}

impl Kubernetes {
    pub(super) fn obtain() -> Result<Self> {
        // All from one place, so that their versions match.
        let on_path = PROGRAMS.iter().map(|&name| Some((name.to_owned(), find(name)?))).collect();
        let programs: BTreeMap<_, _> = match on_path {
            Some(programs) => programs,
            None => {
                let fetch = if find("micromamba").is_some() { from_conda_forge } else { from_releases };
                let folder =
                    cache::folder("kubernetes", format!("{VERSION} {COREDNS_VERSION}").as_bytes(), fetch)?;
                PROGRAMS.iter().map(|&name| (name.to_owned(), folder.join("bin").join(name))).collect()
            }
        };
        let version = run(command(&programs["kubeadm"]).args(["version", "-o", "short"]))?;
        Ok(Self { version: version.trim().to_owned(), programs })
    }

    /// The path of one of [`PROGRAMS`].
    pub fn program(&self, name: &str) -> &Path {
        &self.programs[name]
    }
}

/// The folder of the previous minor release's `kubeadm` and `kubelet`.
pub(super) fn previous() -> Result<PathBuf> {
    let fetch = |folder: &Path| match find("micromamba") {
        Some(_) => install(folder, &[format!("kubernetes-node={PREVIOUS_VERSION}")]),
        None => download_programs(folder, PREVIOUS_VERSION, &["kubeadm", "kubelet"]),
    };
    Ok(cache::folder("kubernetes", PREVIOUS_VERSION.as_bytes(), fetch)?.join("bin"))
}

fn from_conda_forge(folder: &Path) -> Result {
    let packages = ["server", "node", "client"].map(|part| format!("kubernetes-{part}={VERSION}"));
    install(folder, &[&packages[..], &["etcd".to_owned(), format!("coredns={COREDNS_VERSION}")]].concat())
}

fn install(folder: &Path, packages: &[String]) -> Result {
    let create = ["create", "--yes", "--quiet", "-c", "conda-forge", "--prefix"];
    run(command("micromamba").args(create).arg(folder.join("conda")).args(packages))?;
    std::os::unix::fs::symlink("conda/bin", folder.join("bin")).doing("link the programs' folder")
}

fn download_programs(folder: &Path, version: &str, names: &[&str]) -> Result {
    let bin = folder.join("bin");
    fs::create_dir(&bin).doing("create the programs' folder")?;
    for name in names {
        let url = format!("https://dl.k8s.io/release/v{version}/bin/linux/amd64/{name}");
        download(&url, &format!("{url}.sha256"), &bin.join(name))?;
        fs::set_permissions(bin.join(name), fs::Permissions::from_mode(0o755)).doing(name)?;
    }
    Ok(())
}

fn from_releases(folder: &Path) -> Result {
    download_programs(
        folder,
        VERSION,
        &Vec::from_iter(PROGRAMS.into_iter().filter(|name| name.starts_with("kube"))),
    )?;
    let bin = folder.join("bin");
    let release = format!("https://github.com/etcd-io/etcd/releases/download/{ETCD_RELEASE}");
    let stem = format!("etcd-{ETCD_RELEASE}-linux-amd64");
    unpack(
        &format!("{release}/{stem}.tar.gz"),
        &format!("{release}/SHA256SUMS"),
        &format!("{stem}/etcd"),
        &bin,
    )?;
    let url = format!(
        "https://github.com/coredns/coredns/releases/download/v{COREDNS_VERSION}/coredns_{COREDNS_VERSION}_linux_amd64.tgz"
    );
    unpack(&url, &format!("{url}.sha256"), "coredns", &bin)
}

/// Puts one member of an archive into `bin`.
fn unpack(url: &str, checksums_url: &str, member: &str, bin: &Path) -> Result {
    let archive = bin.join("archive");
    download(url, checksums_url, &archive)?;
    let options = ["--transform=s,.*/,,", "--no-same-owner", member];
    run(command("tar").arg("-xf").arg(&archive).arg("-C").arg(bin).args(options))?;
    fs::remove_file(archive).doing("remove the archive")
}

fn download(url: &str, checksums_url: &str, file: &Path) -> Result {
    let curl = || {
        let mut curl = command("curl");
        curl.args(["--fail", "--silent", "--show-error", "--location", "--retry", "3"]);
        curl
    };
    run(curl().arg("--output").arg(file).arg(url))?;
    let digest = cache::sha256(&read(file)?);
    if run(curl().arg(checksums_url))?.split_whitespace().any(|published| published == digest) {
        return Ok(());
    }
    Err(Error::Setup(format!("{url} has the SHA-256 {digest}, which {checksums_url} does not list")))
}
