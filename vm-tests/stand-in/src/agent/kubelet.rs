//! Runs the template's kubelet with the flags and files that upstream gives its own.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fs;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::process::Child;

use super::handshake::Node;
use super::host::{self, write};
use super::options::Options;
use super::{containerd, log};
use crate::{Error, Program, Release, Result};

/// The first minor version that configures the kubelet by drop-ins. Earlier ones use flags.
const FIRST_WITH_DROP_INS: u32 = 32;

type Flags = BTreeMap<String, String>;

/// k3s ends with its kubelet. RKE2 starts it again, and leaves the reason in the kubelet's own log.
pub async fn run(release: &Release, options: &Options, node: &Node) -> Result<Infallible> {
    loop {
        let exit = start(release, options, node)?.wait().await?;
        if options.program == Program::K3s {
            return Err(Error::Worded(format!("kubelet exited: {exit}")));
        }
        log::error(format!("Kubelet exited: exit status {}", exit.code().unwrap_or(1)));
        tokio::time::sleep(Duration::from_secs(5)).await;
    }
}

fn start(release: &Release, options: &Options, node: &Node) -> Result<Child> {
    let path = |file| options.agent_path(file).display().to_string();
    let mut flags = Flags::new();
    set(&mut flags, "hostname-override", &node.name);
    set(&mut flags, "kubeconfig", path("kubelet.kubeconfig"));
    set(&mut flags, "node-ip", &node.addresses);
    set(&mut flags, "node-labels", options.all("node-label").collect::<Vec<_>>().join(","));
    set(&mut flags, "read-only-port", "0");
    if !node.cluster.has_no_cloud_controller || options.get("cloud-provider-name").is_some() {
        set(&mut flags, "cloud-provider", "external");
    }
    let uses_drop_ins = release.minor() >= FIRST_WITH_DROP_INS;
    if uses_drop_ins {
        let defaults =
            options.agent_path(&format!("etc/kubelet.conf.d/00-{}-defaults.conf", options.program));
        // JSON, because the kubelet reads YAML 1.1, where a bare `y` or `on` is no string.
        write(defaults, format!("{:#}", default_config(options, node)?), 0o600)?;
    } else {
        set_default_flags(&mut flags, options, node)?;
    }
    for argument in options.all("kubelet-arg") {
        let argument = argument.trim_start_matches('-');
        let (name, value) = argument.split_once('=').unwrap_or((argument, "true"));
        set(&mut flags, name, value);
    }
    if uses_drop_ins {
        if let Some(config) = flags.remove("config") {
            fs::copy(config, path("etc/kubelet.conf.d/10-cli-config.conf"))?;
        }
        set(&mut flags, "config-dir", path("etc/kubelet.conf.d"));
    }

    let arguments: Vec<_> = flags.iter().map(|(name, value)| format!("--{name}={value}")).collect();
    log::info(format!("Running kubelet {}", arguments.join(" ")));
    let mut command = host::child("kubelet");
    if options.program == Program::Rke2 {
        command.stderr(host::log_file(&options.agent_path("logs/kubelet.log"))?);
    }
    Ok(command.args(arguments).spawn()?)
}

fn set(flags: &mut Flags, name: &str, value: impl Into<String>) {
    flags.insert(name.into(), value.into());
}

fn default_config(options: &Options, node: &Node) -> Result<Value> {
    Ok(json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {
            "anonymous": {"enabled": false},
            "webhook": {"enabled": true},
            "x509": {"clientCAFile": options.agent_path("client-ca.crt")},
        },
        "authorization": {"mode": "Webhook"},
        "cgroupDriver": "systemd",
        "clusterDNS": [node.cluster.dns],
        "clusterDomain": node.cluster.domain,
        "containerRuntimeEndpoint": format!("unix://{}", containerd::SOCKET),
        "evictionHard": {"imagefs.available": "5%", "nodefs.available": "5%"},
        "failSwapOn": false,
        "registerWithTaints": options.all("node-taint").map(parse_taint).collect::<Result<Vec<_>>>()?,
        "resolvConf": host::resolv_conf(options)?,
        "tlsCertFile": options.agent_path("serving-kubelet.crt"),
        "tlsPrivateKeyFile": options.agent_path("serving-kubelet.key"),
    }))
}

fn set_default_flags(flags: &mut Flags, options: &Options, node: &Node) -> Result<()> {
    let path = |file| options.agent_path(file).display().to_string();
    set(flags, "anonymous-auth", "false");
    set(flags, "authentication-token-webhook", "true");
    set(flags, "authorization-mode", "Webhook");
    set(flags, "cgroup-driver", "systemd");
    set(flags, "client-ca-file", path("client-ca.crt"));
    set(flags, "cluster-dns", &node.cluster.dns);
    set(flags, "cluster-domain", &node.cluster.domain);
    set(flags, "container-runtime-endpoint", format!("unix://{}", containerd::SOCKET));
    set(flags, "eviction-hard", "imagefs.available<5%,nodefs.available<5%");
    set(flags, "eviction-minimum-reclaim", "imagefs.available=10%,nodefs.available=10%");
    set(flags, "fail-swap-on", "false");
    set(flags, "resolv-conf", host::resolv_conf(options)?.display().to_string());
    set(flags, "tls-cert-file", path("serving-kubelet.crt"));
    set(flags, "tls-private-key-file", path("serving-kubelet.key"));
    let taints: Vec<_> = options.all("node-taint").collect();
    if !taints.is_empty() {
        set(flags, "register-with-taints", taints.join(","));
    }
    Ok(())
}

fn parse_taint(taint: &str) -> Result<Value> {
    let Some((pair, effect @ ("NoSchedule" | "PreferNoSchedule" | "NoExecute"))) = taint.split_once(':')
    else {
        return Err(Error::Worded(format!("failed to parse node taints: invalid taint spec: {taint}")));
    };
    let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
    Ok(json!({"key": key, "value": value, "effect": effect}))
}
