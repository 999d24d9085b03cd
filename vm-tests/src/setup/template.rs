//! The template disks, built from `vm-tests/template/`. They do not hold the agent.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Kubernetes, cache, packages, repository};
use crate::Result;
use crate::process::{files_below, read, run, write};
use crate::sandbox::for_building;

/// A kind of machine that people make templates of.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
pub enum Profile {
    Cloud,
    Netinst,
    Enterprise,
    Current,
}

impl Profile {
    pub fn name(self) -> &'static str {
        match self {
            Self::Cloud => "cloud",
            Self::Netinst => "netinst",
            Self::Enterprise => "enterprise",
            Self::Current => "current",
        }
    }

    fn folder(self) -> &'static str {
        if self == Self::Current { Self::Cloud.name() } else { self.name() }
    }

    fn suite(self) -> String {
        let own = if self == Self::Current { "trixie" } else { "bookworm" };
        std::env::var("JOINAGENT_LAB_SUITE").unwrap_or_else(|_| own.into())
    }
}

pub fn obtain(profile: Profile, kubernetes: &Kubernetes) -> Result<PathBuf> {
    let suite = profile.suite();
    let mut recipe = kubernetes.version.clone().into_bytes();
    add_to(&mut recipe, &["bootstrap.sh", "base.sh", "base"])?;
    let base = cache::folder(&format!("base-{suite}"), &recipe, |out| {
        let programs = ["kubeadm", "kubelet"].map(|name| kubernetes.program(name).as_os_str());
        build("base.sh", out, &["root.tar"], &suite, programs)
    })?;

    add_to(&mut recipe, &["profile.sh", profile.folder()])?;
    cache::folder(&format!("{}-{suite}", profile.folder()), &recipe, |out| {
        let inputs = [base.as_os_str(), profile.folder().as_ref()];
        build("profile.sh", out, &["disk.raw", "kernel", "initrd"], &suite, inputs)
    })
}

fn source() -> PathBuf {
    repository().join("vm-tests/template")
}

/// The names and contents of these files and folders.
fn add_to(recipe: &mut Vec<u8>, parts: &[&str]) -> Result {
    for part in parts.iter().map(|part| source().join(part)) {
        for file in if part.is_dir() { files_below(&part)? } else { vec![part] } {
            recipe.extend(file.strip_prefix(source()).unwrap_or(&file).as_os_str().as_bytes());
            recipe.extend(read(&file)?);
        }
    }
    Ok(())
}

fn build(script: &str, out: &Path, products: &[&str], suite: &str, inputs: [&OsStr; 2]) -> Result {
    // Made here so that they belong to the user, whoever fills them.
    for product in products {
        write(&out.join(product), "")?;
    }
    let mut build = for_building();
    build.arg("sh").arg(source().join(script)).arg(out).arg(suite).args(inputs);
    run(build.args(packages::debian_mirror()?)).map(drop)
}
