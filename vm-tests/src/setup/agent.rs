//! The programs that go into a guest: the binary under test, and k3s or its stand-in.

use std::path::PathBuf;
use std::process::Stdio;

use serde_json::Value;

use super::repository;
use crate::error::Doing;
use crate::process::command;
use crate::{Error, Result};

pub fn obtain() -> Result<PathBuf> {
    named_by("JOINAGENT_BIN")?.map_or_else(|| build("joinagent", "joinagent", "release"), Ok)
}

/// It runs on the host, so it need be neither static nor optimised.
pub fn control() -> Result<PathBuf> {
    build("joinagent", "joinagent-control", "dev")
}

/// In the lab's own profile, so that the libraries are already built.
pub fn stand_in() -> Result<PathBuf> {
    build("joinagent-stand-in", "stand-in-agent", "dev")
}

pub fn named_by(variable: &str) -> Result<Option<PathBuf>> {
    let Some(path) = std::env::var_os(variable) else { return Ok(None) };
    std::fs::canonicalize(&path).map(Some).doing(format_args!("{variable}={}", path.display()))
}

/// Static, because the guest's C library may be older than the host's.
fn build(package: &str, binary: &str, profile: &str) -> Result<PathBuf> {
    let mut cargo = command("cargo");
    // `cargo run` set these for the lab. ring's build script watches them, and would run again each time.
    for (name, _) in std::env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            cargo.env_remove(name);
        }
    }
    let build = cargo
        .current_dir(repository())
        .args(["rustc", "--profile", profile, "-p", package, "--bin", binary])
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
