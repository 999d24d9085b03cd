//! A real control plane: etcd, the API server and the controller manager, set up by kubeadm.

mod audit;
mod objects;
mod servers;
mod token;

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;

use crate::network::HOST;
use crate::process::{Daemon, command, run, run_with_input, write};
use crate::sandbox::RUNTIME_FOLDER;
use crate::setup::Assets;
use crate::{Result, wait};
pub use objects::{BUSYBOX_IMAGE, Node, pod};
pub use token::Token;

pub const API_SERVER: &str = "192.0.2.1:6443";
/// Resolves only after `Network::add_name`, but is in the API server's certificate.
pub const API_SERVER_NAME: &str = "api.lab.test";
const CONTROL_PLANE_NODE: &str = "control-plane";

pub struct Cluster {
    assets: Assets,
    artefacts: PathBuf,
    kubeconfig: RefCell<PathBuf>,
    api_server: RefCell<Option<Daemon>>,
    controller_manager: RefCell<Option<Daemon>>,
    _etcd: Daemon,
}

impl Cluster {
    pub(crate) fn start(assets: &Assets, artefacts: &Path) -> Result<Self> {
        let cluster = Self {
            _etcd: Daemon::start(&mut servers::etcd(assets), &artefacts.join("etcd.log"))?,
            assets: assets.clone(),
            artefacts: artefacts.into(),
            kubeconfig: assets.credentials.join("super-admin.conf").into(),
            api_server: RefCell::default(),
            controller_manager: RefCell::default(),
        };
        cluster.start_api_server()?;
        cluster.publish_kubeadm_settings()?;
        // Lets the API server fetch a pod's log.
        let (role, user) = ("--clusterrole=system:kubelet-api-admin", "--user=kube-apiserver-kubelet-client");
        cluster.kubectl(&["create", "clusterrolebinding", "kubelet-api", role, user])?;
        Ok(cluster)
    }

    /// Returns once the API server is ready. The controller manager starts with it, to skip its back-off.
    pub fn start_api_server(&self) -> Result {
        let log = self.artefacts.join("kube-apiserver.log");
        let mut api_server = Daemon::start(servers::api_server(&self.assets).args(audit::flags()?), &log)?;
        let readiness = || {
            api_server.ensure_running()?;
            self.kubectl(&["get", "--raw", "/readyz"])
        };
        wait::until("the API server", readiness, |answer| answer == "ok")?;
        self.api_server.replace(Some(api_server));
        self.start_controller_manager(&[])
    }

    /// From now on, each Node gets a /24 of this range.
    pub fn allocate_pod_ranges(&self, range: &str) -> Result {
        self.start_controller_manager(&["--allocate-node-cidrs", "--cluster-cidr", range])
    }

    fn start_controller_manager(&self, flags: &[&str]) -> Result {
        self.controller_manager.take();
        let log = self.artefacts.join("kube-controller-manager.log");
        let controller_manager = Daemon::start(servers::controller_manager(&self.assets).args(flags), &log)?;
        self.controller_manager.replace(Some(controller_manager));
        Ok(())
    }

    /// Only a scenario whose pods name no node needs one.
    pub fn start_scheduler(&self) -> Result<Daemon> {
        let flags = ["--leader-elect=false", "--secure-port=0"];
        Daemon::start(self.client("kube-scheduler").args(flags), &self.artefacts.join("kube-scheduler.log"))
    }

    /// Connections are refused from now on; the cluster's data stays.
    pub fn stop_api_server(&self) {
        self.controller_manager.take();
        self.api_server.take();
    }

    /// A kubeconfig with every right.
    pub fn kubeconfig(&self) -> PathBuf {
        self.kubeconfig.borrow().clone()
    }

    /// Stops this control plane, and from now on talks to the one behind `kubeconfig`.
    pub(crate) fn give_way_to(&self, kubeconfig: PathBuf) {
        self.stop_api_server();
        self.kubeconfig.replace(kubeconfig);
    }

    /// Holds `ca.crt`, `ca.key` and the API server's certificates.
    pub fn pki(&self) -> PathBuf {
        self.assets.credentials.join("pki")
    }

    pub fn kubectl(&self, arguments: &[&str]) -> Result<String> {
        run(self.client("kubectl").arg("--request-timeout=30s").args(arguments))
    }

    pub fn create(&self, object: &serde_json::Value) -> Result {
        run_with_input(self.client("kubectl").args(["create", "-f", "-"]), &object.to_string()).map(drop)
    }

    /// Creates the object, or replaces it.
    pub fn apply(&self, object: &serde_json::Value) -> Result {
        run_with_input(self.client("kubectl").args(["apply", "-f", "-"]), &object.to_string()).map(drop)
    }

    /// Changes the address to which kubeadm's discovery sends nodes.
    pub fn advertise(&self, server: &str) -> Result {
        self.set_line(
            "kube-public",
            "cluster-info",
            "kubeconfig",
            "    server: ",
            &format!("https://{server}"),
        )
    }

    /// Changes the resolver file that kubelets are told to give to pods.
    pub fn hand_out_resolver_file(&self, path: &str) -> Result {
        self.set_line("kube-system", "kubelet-config", "kubelet", "resolvConf: ", path)
    }

    fn set_line(&self, namespace: &str, map: &str, key: &str, start: &str, value: &str) -> Result {
        let text = self.kubectl(&[
            "get",
            "-n",
            namespace,
            "configmap",
            map,
            "-o",
            &format!("jsonpath={{.data.{key}}}"),
        ])?;
        let edit = |line: &str| {
            if line.starts_with(start) { format!("{start}{value}\n") } else { format!("{line}\n") }
        };
        let patch = json!({"data": {key: text.lines().map(edit).collect::<String>()}}).to_string();
        self.kubectl(&["patch", "-n", namespace, "configmap", map, "--patch", &patch]).map(drop)
    }

    pub(crate) fn client(&self, program: &str) -> Command {
        let mut client = command(self.assets.kubernetes.program(program));
        client.arg("--kubeconfig").arg(self.kubeconfig());
        client
    }

    /// The ConfigMaps and roles that `kubeadm join` needs.
    fn publish_kubeadm_settings(&self) -> Result {
        let config = Path::new(RUNTIME_FOLDER).join("kubeadm.yaml");
        // The folder ends up in every kubelet's settings, so it must be the guests' and not the cache's.
        write(&config, kubeadm_config(&self.assets.kubernetes.version, "/etc/kubernetes/pki".as_ref()))?;
        // Before 1.34, kubeadm waits to annotate the Node of the machine that it runs on.
        let labels = json!({"kubernetes.io/hostname": CONTROL_PLANE_NODE});
        let metadata = json!({"name": CONTROL_PLANE_NODE, "labels": labels, "annotations": {"lab": ""}});
        self.create(&json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata}))?;
        for phase in [&["upload-config", "all"][..], &["bootstrap-token"]] {
            run(self.client("kubeadm").args(["init", "phase"]).args(phase).arg("--config").arg(&config))?;
        }
        self.delete_node(CONTROL_PLANE_NODE)
    }
}

pub(crate) fn kubeadm_config(version: &str, certificates: &Path) -> String {
    let minor = version.split('.').nth(1).and_then(|minor| minor.parse::<u32>().ok());
    let api = if minor.is_some_and(|minor| minor < 31) { "v1beta3" } else { "v1beta4" };
    let init = json!({
        "apiVersion": format!("kubeadm.k8s.io/{api}"),
        "kind": "InitConfiguration",
        "localAPIEndpoint": {"advertiseAddress": HOST},
        "nodeRegistration": {"name": CONTROL_PLANE_NODE, "criSocket": "unix:///run/containerd/containerd.sock"},
    });
    let cluster = json!({
        "apiVersion": format!("kubeadm.k8s.io/{api}"),
        "kind": "ClusterConfiguration",
        "kubernetesVersion": version,
        "controlPlaneEndpoint": API_SERVER,
        "certificatesDir": certificates.to_string_lossy(),
        "apiServer": {"certSANs": [API_SERVER_NAME, "127.0.0.1"]},
    });
    let kubelet = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "resolvConf": "/run/systemd/resolve/resolv.conf",
    });
    format!("{init:#}\n---\n{cluster:#}\n---\n{kubelet:#}\n")
}
