//! Installs k3s or RKE2 from release artifacts. Nothing runs before its checksum has matched.

use std::fs::{File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;
use std::{cell::Cell, io};

use crate::changes::{Applier, Change, FileChange, Origin, Reader};
use crate::config::{Distribution, ReleaseName};
use crate::facts::Facts;
use crate::faults::{Code, Fault, fault};
use crate::host::download::DownloadError;
use crate::host::programs::{self, Program};
use crate::host::{Files, HostError, PUBLIC, kernel};
use crate::lifecycle::Outcome;

/// A file that was wrong once is probably wrong still, and it is large.
const BAD_DOWNLOAD_PAUSE: Duration = Duration::from_secs(600);

pub async fn install(facts: &Facts, applier: &Applier) -> Result<(), Outcome> {
    let (files, name, unit) = (&facts.files, facts.distribution.to_string(), &facts.layout.unit);
    let origin = Origin::step("install", "install");
    let program = match (facts.program(&name), &facts.settings.install.version) {
        (Some(program), _) => program,
        (None, Some(wanted)) => {
            let release = release(facts, wanted).await?;
            let dir = match (&facts.settings.install.bin_dir, programs::bin_dir(files)) {
                (Some(dir), _) => &dir.0,
                // Its uninstaller and its SELinux policy know no other.
                (None, "/opt/bin") if facts.distribution == Distribution::Rke2 => "/opt/rke2/bin",
                (None, usual) => usual,
            };
            if !applier.is_dry() {
                download(facts, applier, &release, dir).await?;
            }
            let (target, summary) = (format!("{dir}/{name}"), format!("install {name} {release} in {dir}"));
            applier.apply(&origin, vec![Change::Delegated { target: target.clone(), summary }]).await?;
            target
        }
        (None, None) => {
            return Err(fault!(Code::BinaryMissing, "{name} is not installed")
                .remedy("Add it to the template, or have it installed")
                .command("echo 'install: {version: server}' > /etc/joinagent/config.d/zz-install.yaml")
                .into());
        }
    };
    if !facts.unit(unit).await?.is_loaded {
        let path = format!("/etc/systemd/system/{unit}");
        if !files.has_entry(&path) {
            let file = FileChange::new(path, unit_file(&name, &program), PUBLIC).read_by(Reader::Systemd);
            applier.apply(&origin, vec![file.into()]).await?;
        } else if !applier.is_dry() {
            applier.host.systemd.reload().await?;
        }
    }
    Ok(())
}

async fn release(facts: &Facts, wanted: &ReleaseName) -> Result<String, Fault> {
    if wanted.0 != ReleaseName::SERVERS {
        return Ok(wanted.0.clone());
    }
    // The server's answer becomes part of a URL, so it has to be a release name.
    let told = facts.server().await?.version.as_ref().and_then(|version| version.parse::<ReleaseName>().ok());
    told.map(|release| release.0).ok_or_else(|| {
        Fault::new(
            Code::InstallFailed,
            "install.version is `server`, but the server does not tell its version",
        )
        .remedy("Set install.version to the release that the servers run. See")
        .see("kubectl get nodes")
    })
}

/// The artifact's name and its checksum file's.
fn artifact_names(distribution: Distribution, architecture: &str) -> (String, String) {
    let (go_name, k3s_suffix) = match architecture {
        "x86_64" => ("amd64", ""),
        "aarch64" => ("arm64", "-arm64"),
        other => (other, "-armhf"),
    };
    let artifact = if distribution == Distribution::K3s {
        format!("k3s{k3s_suffix}")
    } else {
        format!("rke2.linux-{go_name}.tar.gz")
    };
    (artifact, format!("sha256sum-{go_name}.txt"))
}

/// The name must match whole: `k3s` is the start of other entries.
fn listed_checksum(list: &str, artifact: &str) -> Option<String> {
    list.lines().find_map(|line| {
        let (digest, name) = line.split_once(' ')?;
        (name.trim().trim_start_matches('*') == artifact).then(|| digest.to_ascii_lowercase())
    })
}

async fn download(facts: &Facts, applier: &Applier, release: &str, dir: &str) -> Result<(), Outcome> {
    let (files, install, name) =
        (&applier.host.files, &facts.settings.install, facts.distribution.to_string());
    let owner = if facts.distribution == Distribution::K3s { "k3s-io" } else { "rancher" };
    let base = install.url.as_ref().map_or_else(
        || format!("https://github.com/{owner}/{name}/releases/download"),
        |url| url.expose().to_owned(),
    );
    let url_of = |file: &str| format!("{base}/{}/{file}", release.replace('+', "%2B"));
    let (artifact, list_name) = artifact_names(facts.distribution, std::env::consts::ARCH);
    let url = url_of(&artifact);

    let downloader = facts.downloader(&[]).map_err(|error| failure(&url, error))?;
    let expected = match &install.sha256 {
        Some(pinned) => pinned.0.clone(),
        None => {
            let list = downloader
                .text(&url_of(&list_name))
                .await
                .map_err(|error| failure(&url_of(&list_name), error))?;
            let unlisted = || {
                fault!(Code::InstallFailed, "{} lists no checksum for {artifact}", url_of(&list_name))
                    .retryable(false)
            };
            listed_checksum(&list, &artifact).ok_or_else(unlisted)?
        }
    };
    if let Some((_, _, fault)) = facts
        .cache
        .bad_download
        .borrow()
        .as_ref()
        .filter(|(it, when, _)| *it == expected && kernel::uptime() < *when + BAD_DOWNLOAD_PAUSE)
    {
        return Err(fault.clone().into());
    }

    if !files.exists(dir) {
        files.create_dir(dir, 0o755)?;
    }
    let partial = Partial { files, path: format!("{dir}/.{name}.joinagent-download") };
    let last_told = Cell::new(None);
    let progress = |received: u64, total: Option<u64>| {
        if last_told.replace(Some(kernel::uptime().as_secs())) != Some(kernel::uptime().as_secs()) {
            let of_total = total.map(|total| format!(" of {}", total.div_ceil(1 << 20))).unwrap_or_default();
            (facts.announce)(format!("downloading {name} {release}: {}{of_total} MiB", received >> 20));
        }
    };
    let saved = downloader.save(&url, &applier.host, &partial.path, progress).await;
    let found = saved.map_err(|error| Outcome::Aborted(vec![failure(&url, error)]))?;
    if found != expected {
        let fault = fault!(Code::InstallFailed, "the checksum of {url} is wrong; nothing was installed")
            .evidence_lines([format!("expected sha256:{expected}"), format!("received sha256:{found}")])
            .remedy("Correct the mirror or install.sha256, then")
            .command("joinagent retry")
            .retryable(false);
        facts.cache.bad_download.replace(Some((expected, kernel::uptime(), fault.clone())));
        return Err(fault.into());
    }

    let (distribution, from, dir) = (facts.distribution, partial.path.clone(), dir.to_owned());
    let program = format!("{dir}/{name}");
    let put_in_place = move |files: &Files| {
        if distribution == Distribution::Rke2 {
            return Ok(unpack_rke2(files, &from, &dir));
        }
        for tool in
            ["kubectl", "crictl", "ctr"].into_iter().filter(|tool| programs::find(files, tool).is_none())
        {
            // A link may be left from an attempt that was cut short.
            let _ = files.symlink("k3s", &format!("{dir}/{tool}"));
        }
        place(files, &from, &format!("{dir}/k3s")).map(Ok)
    };
    applier.on_disk(put_in_place).await?.transpose()?;
    if let Ok(relabel) = Program::new(files, "restorecon", &[&program]) {
        relabel.run().await?;
    }
    Ok(())
}

fn failure(url: &str, error: DownloadError) -> Fault {
    match error {
        DownloadError::Host(error) => error.into(),
        error => {
            let is_final =
                matches!(&error, DownloadError::Status(status) if matches!(status.as_u16(), 401 | 403 | 404));
            fault!(Code::InstallFailed, "{url} cannot be downloaded").evidence(error).retryable(!is_final)
        }
    }
}

/// A file on its way into place. It is removed if it never gets there.
struct Partial<'a> {
    files: &'a Files,
    path: String,
}

impl Drop for Partial<'_> {
    fn drop(&mut self) {
        let _ = self.files.remove(&self.path);
    }
}

fn place(files: &Files, from: &str, to: &str) -> Result<(), HostError> {
    let finish = || {
        File::open(files.locate(from)).and_then(|file| {
            file.set_permissions(Permissions::from_mode(0o755)).and_then(|()| file.sync_all())
        })
    };
    finish().map_err(|source| HostError::File { action: "install", path: to.to_owned(), source })?;
    files.rename(from, to)
}

/// Takes the programs by name, so that no path in the archive decides where anything goes.
fn unpack_rke2(files: &Files, archive: &str, dir: &str) -> Result<(), Fault> {
    const PROGRAMS: [&str; 3] = ["rke2-killall.sh", "rke2-uninstall.sh", "rke2"];
    let staged = PROGRAMS.map(|name| Partial { files, path: format!("{dir}/.{name}.joinagent-unpacked") });
    let unpack = || -> io::Result<()> {
        let mut archive = tar::Archive::new(flate2::read::GzDecoder::new(File::open(files.locate(archive))?));
        for entry in archive.entries()? {
            let mut entry = entry?;
            let path = entry.path()?.into_owned();
            if let Some(index) = PROGRAMS.iter().position(|name| path.ends_with(format!("bin/{name}"))) {
                io::copy(&mut entry, &mut File::create(files.locate(&staged[index].path))?)?;
            }
        }
        Ok(())
    };
    unpack().map_err(|source| match source.kind() {
        io::ErrorKind::StorageFull => {
            HostError::File { action: "unpack into", path: dir.to_owned(), source }.into()
        }
        _ => Fault::new(Code::InstallFailed, "the RKE2 archive cannot be unpacked")
            .evidence(source)
            .retryable(false),
    })?;
    if !staged.last().is_some_and(|program| files.exists(&program.path)) {
        return Err(Fault::new(Code::InstallFailed, "the RKE2 archive has no bin/rke2").retryable(false));
    }
    // rke2 comes last: once it is there, the install counts as done.
    for (name, staged) in PROGRAMS.iter().zip(&staged).filter(|(_, staged)| files.exists(&staged.path)) {
        place(files, &staged.path, &format!("{dir}/{name}"))?;
    }
    Ok(())
}

fn unit_file(name: &str, program: &str) -> String {
    let program = serde_json::Value::from(program.replace('%', "%%").replace('$', "$$"));
    format!(
        "# Written by joinagent.
[Unit]
Description=Kubernetes worker ({name})
Wants=network-online.target
After=network-online.target

[Service]
Type=notify
EnvironmentFile=-/etc/default/%N
EnvironmentFile=-/etc/sysconfig/%N
Environment=HOME=/root
ExecStart={program} agent
# Pods outlive a restart of the agent.
KillMode=process
Delegate=yes
LimitNOFILE=1048576
LimitNPROC=infinity
LimitCORE=infinity
TasksMax=infinity
TimeoutStartSec=0
Restart=always
RestartSec=5s

[Install]
WantedBy=multi-user.target
"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_checksum_of_k3s_is_not_that_of_its_images() {
        let list = "AAAA  k3s-airgap-images-amd64.tar\r\nBBBB  k3s\r\ncccc *k3s-arm64\n";
        assert_eq!(listed_checksum(list, "k3s").as_deref(), Some("bbbb"));
        assert_eq!(
            listed_checksum(list, &artifact_names(Distribution::K3s, "aarch64").0).as_deref(),
            Some("cccc")
        );
        assert_eq!(listed_checksum(list, "rke2"), None);
    }
}
