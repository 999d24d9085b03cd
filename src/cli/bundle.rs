use std::fs::OpenOptions;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::time::SystemTime;

use flate2::Compression;
use flate2::write::GzEncoder;

use super::config::{Source, shown};
use super::{Exit, Output, doctor};
use crate::changes::Applier;
use crate::config::{self, Distribution, Settings};
use crate::daemon::doctor::examine;
use crate::distro::{self, PASSWORD_FILE};
use crate::facts::Facts;
use crate::faults::{Secret, redact, redact_settings};
use crate::host::programs::Program;
use crate::host::{Host, PRIVATE};
use crate::platform::config_files::Layers;
use crate::report::status_file;
use crate::state::saved::Saved;

/// Files are taken by name, so that no key or credential can be swept in.
const FILES: [&str; 19] = [
    "/etc/os-release",
    "/etc/hostname",
    "/etc/hosts",
    "/etc/resolv.conf",
    "/run/systemd/resolve/resolv.conf",
    "/etc/fstab",
    "/proc/cmdline",
    "/proc/version",
    "/proc/swaps",
    "/proc/meminfo",
    "/proc/modules",
    "/proc/net/route",
    "/proc/net/ipv6_route",
    "/sys/fs/cgroup/cgroup.controllers",
    "/run/cloud-init/status.json",
    "/etc/containerd/config.toml",
    "/etc/default/kubelet",
    "/var/lib/kubelet/config.yaml",
    "/var/lib/kubelet/kubeadm-flags.env",
];
const LARGEST_LOG: u64 = 1 << 20;

#[derive(clap::Args)]
pub struct Arguments {
    /// Where to write it; `-` is stdout [default: joinagent-bundle-TIME.tar.gz]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    source: Source,
}

pub async fn run(arguments: &Arguments, host: &Host, out: Output) -> Exit {
    let settings = match arguments.source.load_for_diagnosis(host, out) {
        Ok(settings) => settings,
        Err(exit) => return exit,
    };
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
    let path = arguments.output.clone().unwrap_or_else(|| format!("joinagent-bundle-{now}.tar.gz").into());
    let members = collect(host, arguments.source.layers(), settings).await;
    if path.as_os_str() == "-" {
        return pack(&members, now, io::stdout())
            .map_or_else(|error| out.error(Exit::Failed, error), |()| Exit::Success);
    }
    // An existing file, or a link that someone left in /tmp, is never written through.
    match OpenOptions::new()
        .write(true)
        .create_new(true)
        .mode(PRIVATE)
        .open(&path)
        .and_then(|file| pack(&members, now, file))
    {
        Ok(()) => out.verdict(
            Exit::Success,
            format!("wrote {}; secrets are masked, names and addresses are not", path.display()),
        ),
        Err(error) => out.error(Exit::WrongCall, format!("cannot write {}: {error}", path.display())),
    }
}

fn learn_secrets(host: &Host, settings: &Settings) {
    let facts = Facts::new(host, settings.clone(), Distribution::K3s);
    let mut paths = settings.secret_files();
    paths.extend(
        [PASSWORD_FILE, "/etc/rancher/k3s/joinagent-token", "/etc/rancher/rke2/joinagent-token"]
            .map(str::to_owned),
    );
    for distribution in Distribution::ALL {
        let own = distro::of(distribution).own_settings(&host.files);
        own["cluster"]["token"].as_str().map(Secret::new);
        paths.extend(own["cluster"]["token_file"].as_str().map(str::to_owned));
    }
    facts.learn_secrets(&paths);
    Saved::load(&host.files)
        .ok()
        .flatten()
        .and_then(|saved| saved.node_password)
        .map(|password| Secret::new(&password));
}

async fn collect(
    host: &Host,
    layers: Layers,
    settings: Result<Settings, config::ConfigError>,
) -> Vec<(String, String)> {
    let files = &host.files;
    let known = settings.clone().unwrap_or_default();
    learn_secrets(host, &known);
    let shown = settings.as_ref().map_or_else(ToString::to_string, |it| {
        serde_yaml::to_string(&shown(host, it.clone())).unwrap_or_default()
    });
    let examination = examine(Applier::new(host), layers, false).await;
    let mut members = vec![
        ("version.txt".to_owned(), format!("joinagent {}\n", env!("CARGO_PKG_VERSION"))),
        ("config.yaml".to_owned(), shown),
        (
            "doctor.json".to_owned(),
            examination.map_or_else(|error| error.to_string(), |it| format!("{:#}\n", doctor::document(&it))),
        ),
    ];
    members.extend(status_file::read(files).map(|snapshot| ("status.json".to_owned(), snapshot.to_json())));
    let mut raw = vec![(
        "network.txt".to_owned(),
        host.network.view().await.map_or_else(|error| error.to_string(), |view| view.describe().join("\n")),
    )];
    raw.extend(
        FILES.iter().filter_map(|path| Some((format!("files{path}"), redact_settings(&files.peek(path)?)))),
    );
    let logs = Distribution::ALL.map(|it| distro::of(it).layout(files, &known).logs).concat();
    raw.extend(
        logs.iter().filter_map(|(path, _)| Some((format!("files{path}"), files.tail(path, LARGEST_LOG)?))),
    );
    let node_units = distro::node_units(files);
    for unit in node_units.iter().map(|it| it.trim_end_matches(".service")).chain(["joinagent", "containerd"])
    {
        // Newest first, so that the size limit cuts the oldest.
        let journal = Program::new(
            files,
            "journalctl",
            &["--quiet", "--no-pager", "--output=short-iso", "--reverse", "--lines=3000", "--unit", unit],
        );
        let text = async { journal?.stdout().await }.await.unwrap_or_else(|error| format!("{error}\n"));
        let whole_lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        raw.extend((!text.is_empty()).then(|| (format!("journal/{unit}.log"), whole_lines.rev().collect())));
    }
    members.extend(raw.into_iter().map(|(name, text)| (name, redact(&text))));
    members
}

fn pack(members: &[(String, String)], now: u64, into: impl Write) -> io::Result<()> {
    let mut archive = tar::Builder::new(GzEncoder::new(into, Compression::default()));
    for (name, text) in members {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        header.set_mode(0o644);
        header.set_mtime(now);
        archive.append_data(&mut header, format!("joinagent-bundle/{name}"), text.as_bytes())?;
    }
    archive.into_inner()?.finish()?.flush()
}
