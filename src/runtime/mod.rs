//! All that is particular to containerd, and the choice among runtimes.

pub mod config;
mod main_file;

use std::time::Duration;

use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

pub use main_file::in_force;

use crate::facts::Facts;
use crate::host::FileView;

pub const CONTAINERD: &str = "containerd.service";
pub const CNI_CONF_DIR: &str = "/etc/cni/net.d";
pub const CONTAINERD_SOCKET: &str = "/run/containerd/containerd.sock";
/// The sockets among which kubeadm chooses, each with its unit.
pub const SOCKETS: [(&str, &str); 3] = [
    (CONTAINERD_SOCKET, CONTAINERD),
    ("/run/crio/crio.sock", "crio.service"),
    ("/run/cri-dockerd.sock", "cri-docker.service"),
];
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
/// HTTP/2's preface and an empty SETTINGS frame, to which a gRPC server replies with its own.
const GREETING: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";

pub fn listens(files: &FileView, socket: &str) -> bool {
    use nix::sys::socket::{AddressFamily, SockFlag, SockType, UnixAddr, connect};
    // A connection that blocks would hang on a frozen runtime, once its queue is full.
    let attempt = || {
        let own = nix::sys::socket::socket(
            AddressFamily::Unix,
            SockType::Stream,
            SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC,
            None,
        )?;
        connect(std::os::fd::AsRawFd::as_raw_fd(&own), &UnixAddr::new(&files.locate(socket))?)
    };
    matches!(attempt(), Ok(()) | Err(nix::Error::EAGAIN))
}

/// The kernel accepts connections even for a runtime that is frozen.
pub async fn answers(files: &FileView, socket: &str) -> bool {
    let exchange = async {
        let mut stream = tokio::net::UnixStream::connect(files.locate(socket)).await?;
        stream.write_all(GREETING).await?;
        stream.read_u8().await
    };
    matches!(tokio::time::timeout(ANSWER_TIMEOUT, exchange).await, Ok(Ok(_)))
}

/// The CRI socket that the configuration or an earlier join chose.
pub fn chosen_socket(facts: &Facts) -> Option<String> {
    let configured = facts.agent_setting("nodeRegistration")["criSocket"].as_str().map(str::to_owned);
    let from_join = || {
        let texts = ["kubeadm-flags.env", "instance-config.yaml"]
            .map(|name| facts.files.peek(&format!("/var/lib/kubelet/{name}")));
        let words = texts.iter().flatten().flat_map(|text| text.split([' ', '=', '"', '\n']));
        words.filter(|word| word.starts_with("unix://")).map(str::to_owned).next()
    };
    let socket = configured.or_else(|| from_join().filter(|_| facts.lifecycle.is_member()))?;
    Some(socket.trim_start_matches("unix://").replace("/var/run/", "/run/"))
}

/// The socket of a registered node's runtime.
pub fn socket(facts: &Facts) -> String {
    match facts.features.embeds_runtime {
        true => "/run/k3s/containerd/containerd.sock".to_owned(),
        false => chosen_socket(facts).unwrap_or_else(|| CONTAINERD_SOCKET.to_owned()),
    }
}

/// Whether the kubelet will talk to the machine's own containerd.
pub fn uses_containerd(facts: &Facts) -> bool {
    let has_rival =
        || SOCKETS.iter().any(|(socket, _)| *socket != CONTAINERD_SOCKET && listens(&facts.files, socket));
    !facts.features.embeds_runtime
        && facts.program("containerd").is_some()
        && chosen_socket(facts).map_or_else(|| !has_rival(), |it| it == CONTAINERD_SOCKET)
}

/// The first network configuration, which is the one in use.
pub fn cni_network(files: &FileView, conf_dir: &str) -> Option<Value> {
    let path = files
        .list(conf_dir)
        .into_iter()
        .find(|it| [".conf", ".conflist", ".json"].iter().any(|ending| it.ends_with(ending)))?;
    serde_json::from_str(&files.peek(&path)?).ok()
}

/// The plugins that it runs, if there is one yet.
pub fn cni_plugins(files: &FileView, conf_dir: &str) -> Option<Vec<String>> {
    let network = cni_network(files, conf_dir)?;
    let plugins = network["plugins"].as_array().cloned().unwrap_or_else(|| vec![network]);
    Some(
        plugins
            .iter()
            .flat_map(|it| [&it["type"], &it["ipam"]["type"]])
            .filter_map(Value::as_str)
            .map(str::to_owned)
            .collect(),
    )
}
