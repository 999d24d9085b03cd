//! What the agent takes from a node: memory, processor time and disk writes.

use std::os::unix::net::UnixListener;
use std::time::{Duration, Instant};

use super::{Samples, count_from};
use crate::error::Doing;
use crate::process::{command, fresh_folder, write};
use crate::rancher::Server;
use crate::{Error, Lab, Result, Vm, VmSpec, ensure, ensure_eq};

const DOWNLOAD_BYTES: usize = 250_000_000;
const QUIET_PERIOD: Duration = Duration::from_secs(180);
const BATCH: usize = 500;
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
    artifact.content.resize(artifact.content.len().max(DOWNLOAD_BYTES), 0);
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
    // Short, as a socket's path must be.
    let root = std::env::temp_dir().join(format!("joinagent-bench-{}", vm.uuid()));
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
    crate::process::remove_folder(&root).map(|()| milliseconds)
}

pub fn rechecks(lab: &Lab) -> Result {
    let clone = VmSpec::new("guarded").prepared_for_kubeadm().config(&lab.cluster.token()?.config());
    let vm = lab.boot(clone.file("/opt/recheck.py", include_str!("recheck.py")))?;
    lab.wait_until_joined(&vm)?;
    let pid = vm.run(MAIN_PID)?;
    let written = || reading(&vm, &pid, "io", "write_bytes:");
    let before = written()?;
    for batch in 1..=count_from("JOINAGENT_LAB_RECHECKS", 10_000).div_ceil(BATCH) {
        vm.run(&format!("python3 -I /opt/recheck.py {BATCH}"))?;
        let (heap, open) =
            (reading(&vm, &pid, "status", "RssAnon:")?, vm.run(&format!("ls /proc/{pid}/fd | wc -l"))?);
        lab.note(&format!("{} rechecks: {heap} KiB of own memory, {open} open files", batch * BATCH));
    }
    println!("bytes written to disk meanwhile: {}", written()? - before);
    ensure_eq!(vm.status()?.state, "ready");
    Ok(())
}
