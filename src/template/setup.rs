//! Installs the running program and its units, where there is no package.

use std::path::Path;

use super::TemplateError;
use super::units::{self, AGENT, EARLY, Link};
use crate::host::programs::{self, Program};
use crate::host::systemd::Verb;
use crate::host::{Host, PUBLIC};

const PACKAGED_PROGRAM: &str = "/usr/bin/joinagent";
const PACKAGED_UNITS: [&str; 2] =
    ["/usr/lib/systemd/system/joinagent.service", "/lib/systemd/system/joinagent.service"];
const UNITS: [(&str, &str); 2] = [
    (AGENT, include_str!("../../systemd/joinagent.service")),
    (EARLY, include_str!("../../systemd/joinagent-early.service")),
];

/// Returns what it did, a line each. It starts nothing, so that a template does not join.
pub async fn install(
    host: &Host,
    source: &Path,
    bin_dir: Option<&str>,
) -> Result<Vec<String>, TemplateError> {
    let files = &host.files;
    super::require_system(files)?;
    if let Some(unit) = PACKAGED_UNITS.iter().find(|unit| files.exists(unit)) {
        return Err(TemplateError::Packaged((*unit).to_owned()));
    }
    let is_masked =
        |unit: &&str| files.locate(&format!("{}/{unit}", units::DIR)) == files.locate("/dev/null");
    if let Some(unit) = [AGENT, EARLY].into_iter().find(is_masked) {
        return Err(TemplateError::Masked(unit));
    }
    let dir = bin_dir.unwrap_or_else(|| programs::bin_dir(files));
    if !dir.starts_with('/') || !dir.chars().all(|c| c.is_ascii_alphanumeric() || "._-+/".contains(c)) {
        return Err(TemplateError::OddPath(dir.to_owned()));
    }
    let program = format!("{}/joinagent", dir.trim_end_matches('/'));
    let mut is_new = files.install_program(source, &program)?;
    let mut done = vec![format!("installed {program}")];
    for (unit, text) in UNITS {
        is_new |= files.rewrite(
            &format!("{}/{unit}", units::DIR),
            text.replace(PACKAGED_PROGRAM, &program),
            PUBLIC,
        )?;
        for target in text.lines().filter_map(|line| line.strip_prefix("WantedBy=")) {
            Link::new(target, unit).create(files)?;
        }
        done.push(format!("enabled {unit}"));
    }
    if !files.exists("/etc/joinagent/config.d") {
        files.create_dir("/etc/joinagent/config.d", 0o755)?;
    }
    if units::is_booted(host) {
        // A directory that is new has its parent's SELinux label, not that of programs.
        if let Ok(restorecon) = Program::new(files, "restorecon", &[dir, &program]) {
            restorecon.stdout().await?;
        }
        host.systemd.reload().await?;
        if is_new && host.systemd.unit(AGENT).await?.is_active() {
            host.systemd.ask(Verb::Restart, AGENT).await?;
            done.push(format!("restarted {AGENT}"));
        }
    }
    Ok(done)
}
