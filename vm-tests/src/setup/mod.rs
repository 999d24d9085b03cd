//! What every scenario needs, installed or built once and cached outside the repository.

mod agent;
pub mod cache;
mod installers;
mod kubernetes;
mod packages;
mod pki;
mod template;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::scenarios::Scenario;
pub use installers::Installers;
pub use kubernetes::Kubernetes;
pub use template::Profile;

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Assets {
    pub kubernetes: Kubernetes,
    /// Holds `kubeadm` and `kubelet` of the minor release before it.
    pub previous_kubernetes: Option<PathBuf>,
    /// Holds the cluster's certificates in `pki/`, and its kubeconfigs.
    pub credentials: PathBuf,
    /// Each holds `disk.raw`, `kernel` and `initrd`.
    pub templates: BTreeMap<Profile, PathBuf>,
    /// Holds the unpacked packages `docker-registry`, `busybox-static` and `tinyproxy-bin`.
    pub tools: PathBuf,
    pub agent: PathBuf,
    pub installers: Installers,
    pub control: PathBuf,
    /// Plays `k3s` and `rke2` in the guest.
    pub stand_in_agent: PathBuf,
    /// From `--k3s`.
    pub real_k3s: Option<PathBuf>,
    pub kvm: bool,
}

impl Assets {
    /// What only one scenario needs is prepared only if that is among the `chosen`.
    pub fn prepare(scenarios: &[&Scenario], real_k3s: Option<PathBuf>) -> Result<Self> {
        let chosen = &Vec::from_iter(scenarios.iter().map(|scenario| scenario.name));
        packages::install_missing(if chosen.iter().any(|it| it.ends_with("-libvirt")) {
            packages::LIBVIRT
        } else {
            &[]
        })?;
        std::thread::scope(|scope| {
            // Half of the release build uses one core, and so does making the template.
            let building = scope.spawn(agent::obtain);
            let kubernetes = Kubernetes::obtain()?;

            let credentials = pki::obtain(&kubernetes)?;
            let obtain = |it: &&Scenario| Ok((it.profile, template::obtain(it.profile, &kubernetes)?));
            let templates = scenarios.iter().map(obtain).collect::<Result<_>>()?;
            let tools = packages::unpacked(&["docker-registry", "busybox-static", "tinyproxy-bin"])?;
            let (control, stand_in_agent) = (agent::control()?, agent::stand_in()?);
            let agent = building.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            Ok(Self {
                installers: Installers::prepare(&agent, chosen)?,
                previous_kubernetes: chosen
                    .contains(&"kubelet-upgrade")
                    .then(kubernetes::previous)
                    .transpose()?,
                real_k3s,
                kvm: kvm_works(),
                kubernetes,
                credentials,
                templates,
                tools,
                agent,
                control,
                stand_in_agent,
            })
        })
    }
}

pub fn repository() -> &'static Path {
    let lab = Path::new(env!("CARGO_MANIFEST_DIR"));
    lab.parent().unwrap_or(lab)
}

/// Some nested machines have a `/dev/kvm` that opens but runs no guest; their CPU lacks the flag.
fn kvm_works() -> bool {
    let cpu = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    cpu.split_whitespace().any(|flag| flag == "vmx" || flag == "svm")
        && std::fs::File::options().read(true).write(true).open("/dev/kvm").is_ok()
}
