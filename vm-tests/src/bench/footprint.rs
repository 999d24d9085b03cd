//! What the agent takes from a node: memory, processor time and disk writes.

use std::os::unix::net::UnixListener;
use std::time::{Duration, Instant};

use super::{Samples, short_root};
use crate::error::Doing;
use crate::process::{command, fresh_folder, write};
use crate::rancher::Server;
use crate::{Error, Lab, Result, Vm, ensure};

const DOWNLOAD_BYTES: usize = 250_000_000;
const QUIET_PERIOD: Duration = Duration::from_secs(180);
const MAIN_PID: &str = "systemctl show --value --property MainPID joinagent";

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
    // The program reads its own end, so the padding goes between two copies.
    let padding = vec![0; DOWNLOAD_BYTES.saturating_sub(2 * artifact.content.len())];
    artifact.content = [&artifact.content[..], &padding, &artifact.content].concat();
    server.republish(&releases, artifact);
    let vm = lab.boot(server.downloading_clone("measured", &releases, ""))?;
    lab.wait_until_joined(&vm)?;
    let pid = vm.run(MAIN_PID)?;
    let mib = |key| reading(&vm, &pid, "status", key).map(|kib| kib / 1024.0);
    println!("peak memory, with a 250 MB download: {:.1} MiB", mib("VmHWM:")?);

    println!("`joinagent status` on the host, in ms: {}", time_status(lab, &vm)?);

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

/// The guest's status on a scratch root, where a socket plays the running daemon.
fn time_status(lab: &Lab, vm: &Vm) -> Result<Samples> {
    let root = short_root()?;
    let folder = root.join("run/joinagent");
    fresh_folder(&folder)?;
    write(&folder.join("status.json"), vm.read("/run/joinagent/status.json")?)?;
    let _daemon = UnixListener::bind(folder.join("socket")).doing("listen")?;
    let mut milliseconds = Samples::default();
    for _ in 0..100 {
        let start = Instant::now();
        let output = command(&lab.assets.agent).arg("status").env("JOINAGENT_ROOT", &root).output();
        milliseconds.add(start.elapsed().as_secs_f64() * 1000.0);
        ensure!(output.doing("run joinagent status")?.status.success(), "the status is not `ready`");
    }
    Ok(milliseconds)
}
