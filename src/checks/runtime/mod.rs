//! The container runtime. k3s and RKE2 bring their own, and take only registries and a proxy.

pub mod containerd;
mod containerd_config;
pub mod pod_network;
pub mod pod_resolver;
pub mod proxy;
pub mod registries;
pub mod sandbox_image;
pub mod service;
pub mod snapshotter;
#[cfg(test)]
mod tests;

use crate::cluster::Job;

const CONTAINERD: &str = "containerd.service";
const CONTAINERD_SOCKET: &str = "/run/containerd/containerd.sock";

/// Asks what every join under kubeadm will ask. The programs are then in the page cache too.
pub async fn ask_ahead(job: &Job) {
    job.memory.is_head_start.set(true);
    // In the order in which a sealed template's clone needs them.
    containerd::ask_ahead(job).await;
    for program in ["kubeadm", "kubelet"] {
        let _ = job.version_of(program).await;
    }
}

/// The CRI socket that the configuration or an earlier join chose.
fn chosen_socket(job: &Job) -> Option<String> {
    let configured = job.agent_setting("nodeRegistration")["criSocket"].as_str().map(str::to_owned);
    let from_join = || {
        let texts = ["kubeadm-flags.env", "instance-config.yaml"]
            .map(|name| job.host.files.peek(&format!("/var/lib/kubelet/{name}")));
        let words = texts.iter().flatten().flat_map(|text| text.split([' ', '=', '"', '\n']));
        words.filter(|word| word.starts_with("unix://")).map(str::to_owned).next()
    };
    let socket = configured.or_else(|| from_join().filter(|_| job.phase == crate::cluster::Phase::Joined))?;
    Some(socket.trim_start_matches("unix://").replace("/var/run/", "/run/"))
}

/// Whether the kubelet will talk to the machine's own containerd.
fn uses_containerd(job: &Job) -> bool {
    let has_rival = || {
        service::SOCKETS
            .iter()
            .any(|(socket, _)| *socket != CONTAINERD_SOCKET && service::answers(job, socket))
    };
    job.is_kubeadm()
        && job.program("containerd").is_some()
        && chosen_socket(job).map_or_else(|| !has_rival(), |it| it == CONTAINERD_SOCKET)
}
