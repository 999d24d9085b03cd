//! Runs the template's containerd as if it were the embedded one.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

use tokio::net::UnixStream;
use tokio::process::Child;

use super::host::{self, write};
use super::log;
use super::options::Options;
use crate::{Error, Program, Result};

/// RKE2 uses k3s's path too.
pub const SOCKET: &str = "/run/k3s/containerd/containerd.sock";

#[derive(Default, Deserialize)]
#[serde(default)]
struct Registries {
    mirrors: BTreeMap<String, Mirror>,
    configs: BTreeMap<String, Access>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Mirror {
    endpoint: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Access {
    auth: BTreeMap<String, String>,
    tls: Tls,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Tls {
    ca_file: Option<String>,
    insecure_skip_verify: bool,
}

pub async fn start(options: &Options, has_flannel: bool) -> Result<Child> {
    let registries = read_registries(options)?;
    write_hosts(options, &registries)?;
    if options.program == Program::Rke2 {
        pull_runtime_image(&registries);
    }
    let config = options.agent_path("etc/containerd/config.toml");
    // With the logins in it. Only the folders above it are private.
    write(&config, render_config(options, &registries, has_flannel), 0o644)?;

    let log_path = options.agent_path("containerd/containerd.log");
    log::info(format!("Logging containerd to {}", log_path.display()));
    log::info(format!("Running containerd -c {}", config.display()));
    let output = host::log_file(&log_path)?;
    let own_variables = std::env::vars()
        .filter_map(|(name, value)| Some((name.strip_prefix("CONTAINERD_")?.to_owned(), value)));
    let mut command = host::child("containerd");
    let mut child = command
        .arg("-c")
        .arg(config)
        .envs(own_variables)
        .stdout(output.try_clone()?)
        .stderr(output)
        .spawn()?;
    while UnixStream::connect(SOCKET).await.is_err() {
        if let Some(exit) = child.try_wait()? {
            return Err(Error::Worded(format!("containerd exited: {exit}")));
        }
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
    log::info("containerd is now running");
    Ok(child)
}

fn read_registries(options: &Options) -> Result<Registries> {
    let default = options.program.config_dir().join("registries.yaml");
    let path = options.get("private-registry").map_or(default, PathBuf::from);
    let Ok(text) = fs::read_to_string(&path) else { return Ok(Registries::default()) };
    log::info(format!("Using private registry config file at {}", path.display()));
    Ok(serde_yaml::from_str::<Option<_>>(&text)?.unwrap_or_default())
}

/// No mirror in the lab has it, so each is passed over.
fn pull_runtime_image(registries: &Registries) {
    for endpoint in registries.mirrors.get("docker.io").into_iter().flat_map(|mirror| &mirror.endpoint) {
        log::warning(format!(
            "Failed to get image from endpoint: GET {endpoint}/v2/rancher/rke2-runtime/manifests/latest: MANIFEST_UNKNOWN: manifest unknown"
        ));
    }
}

fn render_config(options: &Options, registries: &Registries, has_flannel: bool) -> String {
    const CRI: &str = "plugins.\"io.containerd.grpc.v1.cri\"";
    let [root, network, hosts] =
        ["containerd", "etc/cni/net.d", "etc/containerd/certs.d"].map(|path| options.agent_path(path));
    let network = if has_flannel { network } else { "/etc/cni/net.d".into() };
    let sandbox = options.get("pause-image").unwrap_or("rancher/mirrored-pause:3.6");
    let mut config = format!(
        "version = 2\nroot = {root:?}\nstate = \"/run/k3s/containerd\"\n\
         [grpc]\naddress = {SOCKET:?}\n\
         [{CRI}]\nstream_server_address = \"127.0.0.1\"\nstream_server_port = \"10010\"\nsandbox_image = {sandbox:?}\n\
         [{CRI}.cni]\nbin_dir = \"/usr/lib/cni\"\nconf_dir = {network:?}\n\
         [{CRI}.containerd.runtimes.runc]\nruntime_type = \"io.containerd.runc.v2\"\n\
         [{CRI}.containerd.runtimes.runc.options]\nSystemdCgroup = true\n\
         [{CRI}.registry]\nconfig_path = {hosts:?}\n"
    );
    for (host, access) in registries.configs.iter().filter(|(_, access)| !access.auth.is_empty()) {
        config += &format!("[{CRI}.registry.configs.{host:?}.auth]\n");
        config.extend(access.auth.iter().map(|(key, value)| format!("{key} = {value:?}\n")));
    }
    config
}

fn write_hosts(options: &Options, registries: &Registries) -> Result<()> {
    let directory = options.agent_path("etc/containerd/certs.d");
    if directory.exists() {
        fs::remove_dir_all(&directory)?;
    }
    let tls_lines = |host: &str| {
        let Some(Access { tls, .. }) = registries.configs.get(host) else { return String::new() };
        let ca = tls.ca_file.as_ref().map(|file| format!("ca = [{file:?}]\n")).unwrap_or_default();
        format!("{ca}skip_verify = {}\n", tls.insecure_skip_verify)
    };
    for registry in registries.mirrors.keys().chain(registries.configs.keys()) {
        // containerd 1.6 passes over a file without this table.
        let mut text = tls_lines(registry) + "[host]\n";
        for endpoint in registries.mirrors.get(registry).into_iter().flat_map(|mirror| &mirror.endpoint) {
            let (scheme, rest) = endpoint.split_once("://").unwrap_or(("https", endpoint));
            let (host, path) =
                rest.split_once('/').filter(|(_, path)| !path.is_empty()).unwrap_or((rest, "v2"));
            let host = host.trim_end_matches('/');
            text += &format!("[host.\"{scheme}://{host}/{path}\"]\ncapabilities = [\"pull\", \"resolve\"]\n");
            text += &tls_lines(host);
        }
        let name = if registry == "*" { "_default" } else { registry };
        write(directory.join(name).join("hosts.toml"), text, 0o600)?;
    }
    Ok(())
}
