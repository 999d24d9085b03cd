//! A real k3s server, without its agent, in the lab's namespaces.

use std::cell::RefCell;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use stand_in::{Program, Release};

use super::{SERVER, read_text};
use crate::process::{Daemon, command, fresh_folder, run};
use crate::sandbox::RUNTIME_FOLDER;
use crate::{Error, Lab, Result, wait};

pub struct RealK3s {
    binary: PathBuf,
    data: PathBuf,
    daemon: RefCell<Option<Daemon>>,
}

impl RealK3s {
    pub fn start(lab: &Lab, binary: &Path) -> Result<Self> {
        shield_etc()?;
        let server =
            Self { binary: binary.into(), data: lab.scratch.join("k3s"), daemon: RefCell::default() };
        lab.cluster.give_way_to(server.kubeconfig());
        server.run(lab, SERVER)?;
        Ok(server)
    }

    /// Starts or restarts the server, and waits until it advertises that address.
    pub fn run(&self, lab: &Lab, advertised: IpAddr) -> Result {
        self.daemon.take();
        let mut k3s = command(&self.binary);
        k3s.args(["server", "--disable-agent", "--egress-selector-mode=disabled"])
            // No registry is in reach for these.
            .arg("--disable=coredns,local-storage,metrics-server,servicelb,traefik")
            .args([format!("--bind-address={SERVER}"), format!("--tls-san={SERVER}")])
            .args([format!("--node-ip={SERVER}"), format!("--advertise-address={advertised}")])
            .arg("--agent-token=the-labs-agent-token")
            .arg("--data-dir")
            .arg(&self.data)
            .arg("--write-kubeconfig")
            .arg(self.kubeconfig());
        let mut daemon = lab.serve("k3s", &mut k3s)?;
        let endpoints = || {
            daemon.ensure_running()?;
            let addresses = "jsonpath={.endpoints[*].addresses[*]}";
            lab.cluster.kubectl(&["get", "endpointslice", "kubernetes", "-o", addresses])
        };
        wait::until("k3s to advertise its address", endpoints, |found| *found == advertised.to_string())?;
        self.daemon.replace(Some(daemon));
        Ok(())
    }

    pub fn release(&self) -> Result<Release> {
        let output = run(command(&self.binary).arg("--version"))?;
        let version = output.strip_prefix("k3s version ").and_then(|rest| rest.split_whitespace().next());
        let version = version
            .ok_or_else(|| Error::Setup(format!("the program given to --k3s is not k3s: {output}")))?;
        Ok(Release { program: Program::K3s, version: version.into() })
    }

    pub fn token(&self) -> Result<String> {
        let token = || read_text(&self.data.join("server/agent-token"));
        Ok(wait::until("k3s's token", token, |token| token.starts_with("K10"))?.trim().into())
    }

    /// A script that runs its subcommands against this server.
    pub fn command_line(&self) -> String {
        format!("K3S_DATA_DIR='{}' exec '{}' \"$@\"", self.data.display(), self.binary.display())
    }

    pub fn serving_identity(&self) -> Result<String> {
        let part = |end| read_text(&self.data.join(format!("server/tls/serving-kube-apiserver.{end}")));
        Ok(part("crt")? + &part("key")?)
    }

    fn kubeconfig(&self) -> PathBuf {
        self.data.join("admin.yaml")
    }
}

/// Even without its agent, k3s reads and writes `/etc/rancher`. This keeps it from the host's.
fn shield_etc() -> Result {
    let (upper, work) = (format!("{RUNTIME_FOLDER}/etc-upper"), format!("{RUNTIME_FOLDER}/etc-work"));
    fresh_folder(&Path::new(&upper).join("rancher"))?;
    fresh_folder(work.as_ref())?;
    let layers = format!("lowerdir=/etc,upperdir={upper},workdir={work}");
    run(command("mount").args(["-t", "overlay", "-o", &layers, "lab", "/etc"]))?;
    run(command("mount").args(["-t", "tmpfs", "lab", "/etc/rancher"])).map(drop)
}
