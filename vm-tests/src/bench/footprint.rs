//! What the agent takes from a node: memory, processor time and disk writes.

use std::time::Duration;

use crate::rancher::Server;
use crate::{Error, Lab, Result, Vm};

const DOWNLOAD_BYTES: usize = 250_000_000;
const QUIET_PERIOD: Duration = Duration::from_secs(150);

/// The number after `key` in one of the agent's files under `/proc`.
fn reading(vm: &Vm, pid: &str, file: &str, key: &str) -> Result<f64> {
    let text = vm.read(&format!("/proc/{pid}/{file}"))?;
    let number =
        text.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse().ok());
    number.ok_or_else(|| Error::Setup(format!("{file} has no {key}")))
}

pub fn run(lab: &Lab) -> Result {
    let server = Server::k3s(lab)?;
    let (releases, mut artifact) = server.publish_release()?;
    artifact.content.resize(artifact.content.len().max(DOWNLOAD_BYTES), 0);
    server.republish(&releases, artifact);
    let install = format!(
        "install: {{version: server, url: '{}'}}\nnetwork: {{ca_files: /etc/releases.pem}}\n",
        releases.https_url
    );
    let clone = server.bare_clone("measured").config(&(server.config() + &install));
    let vm = lab.boot(clone.file("/etc/releases.pem", releases.ca.as_str()))?;
    lab.wait_until_joined(&vm)?;
    let pid = vm.run("systemctl show --value --property MainPID joinagent")?;
    let mib = |key| reading(&vm, &pid, "status", key).map(|kib| kib / 1024.0);
    println!("peak memory, with a 250 MB download: {:.1} MiB", mib("VmHWM:")?);

    let counters =
        || Ok::<_, Error>((reading(&vm, &pid, "schedstat", "")?, reading(&vm, &pid, "io", "write_bytes:")?));
    let before = counters()?;
    std::thread::sleep(QUIET_PERIOD);
    let after = counters()?;
    println!(
        "guarding: {:.1} MiB resident, of which {:.1} not backed by the program's file",
        mib("VmRSS:")?,
        mib("RssAnon:")?
    );
    let share = (after.0 - before.0) / 1e9 / QUIET_PERIOD.as_secs_f64() * 100.0;
    println!(
        "guarding: {share:.3}% of a core, and {} bytes written, in {QUIET_PERIOD:?}",
        after.1 - before.1
    );
    Ok(())
}
