//! The programs that go into a guest: the binary under test, and k3s or its stand-in.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::Value;

use super::repository;
use crate::error::Doing;
use crate::process::command;
use crate::{Error, Result};

/// The very build that is released, so that CI makes it once.
pub fn obtain() -> Result<PathBuf> {
    if let Some(ready) = std::env::var_os("JOINAGENT_BIN") {
        return std::fs::canonicalize(&ready).doing(format_args!("JOINAGENT_BIN={}", ready.display()));
    }
    let mut compile = builder(repository().join("packaging/compile"));
    let built = compile.arg("joinagent").stderr(Stdio::inherit()).output().doing("run packaging/compile")?;
    if !built.status.success() {
        return Err(Error::Setup("joinagent did not build".into()));
    }
    Ok(String::from_utf8_lossy(&built.stdout).trim_end().into())
}

/// It runs on the host, so it need be neither static nor optimised.
pub fn control() -> Result<PathBuf> {
    build("joinagent", "joinagent-control")
}

/// In the lab's own profile, so that the libraries are already built.
pub fn stand_in() -> Result<PathBuf> {
    build("joinagent-stand-in", "stand-in-agent")
}

/// Cargo, or a script that runs it, in the repository.
pub fn builder(program: impl AsRef<OsStr>) -> Command {
    let mut builder = command(program);
    builder.current_dir(repository());
    // `cargo run` set these for the lab. ring's build script watches them, and would run again each time.
    for (name, _) in std::env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            builder.env_remove(name);
        }
    }
    builder
}

/// Static, because the guest's C library may be older than the host's.
fn build(package: &str, binary: &str) -> Result<PathBuf> {
    let build = builder("cargo")
        .args(["rustc", "-p", package, "--bin", binary])
        .args(["--message-format=json-render-diagnostics", "--", "-C", "target-feature=+crt-static"])
        .stderr(Stdio::inherit())
        .output()
        .doing("run cargo")?;
    String::from_utf8_lossy(&build.stdout)
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .filter(|_| build.status.success())
        .ok_or_else(|| Error::Setup(format!("{binary} did not build")))
}
