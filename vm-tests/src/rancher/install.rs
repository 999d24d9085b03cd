//! The distribution's files: in a clone, as upstream's installers leave them, or as a release to download.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use stand_in::Program;
use stand_in::releases::Releases;

use super::{Backend, SERVER, Server};
use crate::error::Doing;
use crate::process::{command, read, run, write};
use crate::{Result, VmSpec};

const PREFIX: &str = "/usr/local";

pub struct Artifact {
    pub name: &'static str,
    pub content: Vec<u8>,
    pub sha256: String,
}

impl Server<'_> {
    /// A clone with no distribution. Its kubelet and containerd are only there for the stand-in to start.
    pub fn bare_clone(&self, name: &str) -> VmSpec {
        VmSpec::new(name)
            .without("/usr/bin/kubeadm")
            .without("/etc/systemd/system/multi-user.target.wants/kubelet.service")
            .without("/etc/systemd/system/multi-user.target.wants/containerd.service")
    }

    /// A bare clone that is told to fetch the distribution from `releases`, with these further settings.
    pub fn downloading_clone(&self, name: &str, releases: &Releases, settings: &str) -> VmSpec {
        let (cluster, program, url) = (self.config(), self.release.program, &releases.https_url);
        let config = format!(
            "{cluster}  distribution: {program}\ninstall: {{version: server, url: '{url}'}}\n\
             network: {{ca_files: /etc/releases.pem}}\n{settings}"
        );
        self.bare_clone(name).config(&config).file("/etc/releases.pem", releases.ca.as_str())
    }

    /// A clone with the distribution installed, and its unit not enabled.
    pub fn installed_clone(&self, name: &str) -> Result<VmSpec> {
        let program = self.release.program;
        let binary = self.lab.scratch.join(program.name());
        write(&binary, self.binary()?)?;
        let clone = self.bare_clone(name).program(&format!("{PREFIX}/bin/{program}"), binary);
        Ok(match program {
            Program::K3s => ["kubectl", "crictl"]
                .iter()
                .fold(clone, |clone, tool| clone.symlink(&format!("{PREFIX}/bin/{tool}"), "k3s"))
                .file("/etc/systemd/system/k3s-agent.service", unit(program, "agent"))
                .private_file("/etc/systemd/system/k3s-agent.service.env", ""),
            Program::Rke2 => {
                rke2_units().fold(clone, |clone, (path, text)| clone.file(&format!("{PREFIX}/{path}"), text))
            }
        })
    }

    /// An installed one that can run pods: the embedded containerd gets the template's images.
    pub fn clone_with_images(&self, name: &str) -> Result<VmSpec> {
        let program = self.release.program;
        Ok(self
            .installed_clone(name)?
            .file(&format!("/etc/rancher/{program}/config.yaml"), "pause-image: registry.k8s.io/pause:3.6\n")
            .symlink(&format!("/var/lib/rancher/{program}/agent/containerd"), "/var/lib/containerd"))
    }

    /// Starts a download site that has the server's release.
    pub fn publish_release(&self) -> Result<(Releases, Artifact)> {
        let (name, content) = match self.release.program {
            Program::K3s => ("k3s", self.binary()?),
            Program::Rke2 => ("rke2.linux-amd64.tar.gz", self.rke2_tarball()?),
        };
        let releases = Releases::start(SERVER)?;
        let sha256 = releases.publish(&self.release.version, name, content.clone());
        Ok((releases, Artifact { name, content, sha256 }))
    }

    /// Replaces the release's file, and its checksum.
    pub fn republish(&self, releases: &Releases, artifact: Artifact) {
        releases.publish(&self.release.version, artifact.name, artifact.content);
    }

    fn binary(&self) -> Result<Vec<u8>> {
        match (&self.backend, &self.lab.assets.real_k3s) {
            (Backend::Real(_), Some(binary)) => read(binary),
            _ => Ok(self.release.stamp(read(&self.lab.assets.stand_in_agent)?)),
        }
    }

    fn rke2_tarball(&self) -> Result<Vec<u8>> {
        let (bundle, tarball) = (self.lab.scratch.join("bundle"), self.lab.scratch.join("bundle.tar.gz"));
        put(&bundle.join("bin/rke2"), &self.binary()?, 0o755)?;
        put(&bundle.join("share/rke2/rke2-cis-sysctl.conf"), b"vm.overcommit_memory=1\n", 0o644)?;
        for (path, text) in rke2_units() {
            put(&bundle.join(path), text.as_bytes(), 0o644)?;
        }
        let mut tar = command("tar");
        tar.args(["--owner=0", "--group=0", "--numeric-owner", "-czf"]).arg(&tarball).arg("-C").arg(bundle);
        run(tar.args(["bin", "lib", "share"]))?;
        read(&tarball)
    }
}

fn put(path: &Path, content: &[u8], mode: u32) -> Result {
    fs::create_dir_all(path.parent().unwrap_or(path)).doing(path.display())?;
    write(path, content)?;
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).doing(path.display())
}

/// Paths below the prefix, with their text. Every RKE2 install has the server's unit too.
fn rke2_units() -> impl Iterator<Item = (String, String)> {
    ["agent", "server"].into_iter().flat_map(|role| {
        let stem = format!("lib/systemd/system/rke2-{role}");
        [
            (format!("{stem}.service"), unit(Program::Rke2, role)),
            (format!("{stem}.env"), "HOME=/root\n".into()),
        ]
    })
}

fn unit(program: Program, role: &str) -> String {
    let environment = match program {
        Program::K3s => format!("/etc/systemd/system/k3s-{role}.service.env"),
        Program::Rke2 => format!("{PREFIX}/lib/systemd/system/%N.env"),
    };
    format!(
        "[Unit]
Description={program} {role}
After=network-online.target
Wants=network-online.target

[Service]
Type=notify
EnvironmentFile=-/etc/default/%N
EnvironmentFile=-/etc/sysconfig/%N
EnvironmentFile=-{environment}
ExecStartPre=-/sbin/modprobe br_netfilter
ExecStartPre=-/sbin/modprobe overlay
ExecStart={PREFIX}/bin/{program} {role}
Delegate=yes
KillMode=process
LimitNOFILE=1048576
Restart=always
RestartSec=5s
TasksMax=infinity
TimeoutStartSec=0

[Install]
WantedBy=multi-user.target
"
    )
}
