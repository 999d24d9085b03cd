//! What happens before the agent proper: k3s's launcher unpacks its programs, and the VPN is brought up.

use std::fs;
use std::path::Path;

use tokio::process::Command;

use super::log;
use super::options::Options;
use crate::{Error, Program, Release, Result};

/// Played as a release from before August 2024, whose launcher read drop-ins only beside a `config.yaml`.
const LAST_TO_MISS_DROP_INS: u32 = 29;

pub fn unpack(release: &Release, options: &Options) -> Result<()> {
    if release.program != Program::K3s {
        return Ok(());
    }
    let reads_files =
        release.minor() > LAST_TO_MISS_DROP_INS || Path::new("/etc/rancher/k3s/config.yaml").exists();
    let data_dir = options.get("data-dir").filter(|_| reads_files).unwrap_or("/var/lib/rancher/k3s");
    Ok(fs::create_dir_all(format!("{data_dir}/data/current"))?)
}

pub async fn start_vpn(options: &Options) -> Result<()> {
    let from_file = options.get("vpn-auth-file").map(fs::read_to_string).transpose()?;
    let Some(auth) = from_file.as_deref().or(options.get("vpn-auth")) else { return Ok(()) };
    let key = auth.trim().split(',').find_map(|pair| pair.strip_prefix("joinKey="));
    let key = key.ok_or(Error::worded("VPN Error. Tailscale requires a JoinKey"))?;

    log::info("Starting VPN: tailscale");
    let status = Command::new("tailscale").args(["status", "--json"]).output().await?;
    if serde_json::from_slice::<serde_json::Value>(&status.stdout)
        .is_ok_and(|it| it["BackendState"] == "Running")
    {
        return Ok(());
    }
    let exit =
        Command::new("tailscale").args(["up", "--authkey", key, "--timeout=30s", "--reset"]).status().await?;
    exit.success().then_some(()).ok_or(Error::Worded(format!("tailscale up failed: {exit}")))
}
