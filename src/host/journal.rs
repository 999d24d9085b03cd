//! Other units' journals, read through `journalctl`: a static binary cannot load libsystemd.

use std::time::{SystemTime, UNIX_EPOCH};

use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::ChildStdout;

use super::programs::{Program, Running};
use super::{FileView, HostError};

const LONGEST_LINE: u64 = 16 << 10;

fn journalctl(files: &FileView, unit: &str, since: SystemTime, more: &[&str]) -> Result<Program, HostError> {
    let since = since.duration_since(UNIX_EPOCH).unwrap_or_default();
    let since = format!("--since=@{}.{:06}", since.as_secs(), since.subsec_micros());
    let arguments = ["--boot", "--quiet", "--no-pager", "--all", "--output=cat", "--unit", unit, &since];
    Program::new(files, "journalctl", &[&arguments, more].concat())
}

/// The unit's last lines of this boot, from `since` on.
pub async fn recent(files: &FileView, unit: &str, since: SystemTime) -> Result<Vec<String>, HostError> {
    // With --since, --lines would keep the first lines; reversed, it keeps the last.
    let text = journalctl(files, unit, since, &["--reverse", "--lines=300"])?.stdout().await?;
    Ok(text.lines().rev().map(str::to_owned).collect())
}

pub struct Follower {
    _process: Running,
    lines: Option<BufReader<ChildStdout>>,
    partial: Vec<u8>,
}

pub fn follow(files: &FileView, unit: &str, since: SystemTime) -> Result<Follower, HostError> {
    let mut process = journalctl(files, unit, since, &["--follow", "--lines=all"])?.spawn()?;
    Ok(Follower {
        lines: process.0.stdout.take().map(BufReader::new),
        _process: process,
        partial: Vec::new(),
    })
}

impl Follower {
    /// Waits for ever once `journalctl` has ended. Cancelling loses nothing.
    pub async fn next_line(&mut self) -> String {
        if let Some(lines) = &mut self.lines
            && let Ok(1..) = lines.take(LONGEST_LINE).read_until(b'\n', &mut self.partial).await
        {
            return String::from_utf8_lossy(std::mem::take(&mut self.partial).trim_ascii_end()).into_owned();
        }
        std::future::pending().await
    }
}
