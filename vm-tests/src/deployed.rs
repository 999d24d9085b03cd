//! The endpoint as the manifests deploy it. The lab plays the kubelet: it runs the Pod's own arguments on the
//! host, with the Pod's files and with a token of its ServiceAccount.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::control::Endpoint;
use crate::process::{Daemon, command, fresh_folder, read, write};
use crate::proxmox::{Proxmox, TOKEN};
use crate::sandbox::RUNTIME_FOLDER;
use crate::setup::repository;
use crate::{Lab, Result, wait};

const NAME: &str = "joinagent-control";

pub struct Deployed<'a> {
    pub endpoint: Endpoint<'a>,
    lab: &'a Lab,
    api_server: String,
    arguments: Vec<String>,
    process: Option<Daemon>,
}

fn account_folder() -> PathBuf {
    Path::new(RUNTIME_FOLDER).join("secrets/kubernetes.io/serviceaccount")
}

impl<'a> Deployed<'a> {
    /// With lookup and release.
    pub fn start(lab: &'a Lab, proxmox: &Proxmox) -> Result<Self> {
        let mut deployed = Self::prepare(lab, proxmox, "release")?;
        deployed.resume().map(|()| deployed)
    }

    /// Applies a folder of the manifests. Nothing listens until [`Deployed::resume`].
    pub fn prepare(lab: &'a Lab, proxmox: &Proxmox, folder: &str) -> Result<Self> {
        let kubectl = |words: &str| lab.cluster.kubectl(&words.split(' ').collect::<Vec<_>>());
        let manifests = repository().join("packaging/kubernetes").join(folder);
        lab.cluster.kubectl(&["apply", "--warnings-as-errors", "-k", &manifests.to_string_lossy()])?;
        // Its namespace admits only a Pod that meets the restricted standard.
        let pod = || -> Result<Value> {
            Ok(serde_json::from_str::<Value>(&kubectl("get -n joinagent pods -o json")?)?["items"][0]["spec"]
                .clone())
        };
        let pod = wait::until("the Deployment's Pod", pod, Value::is_object)?;
        let container = &pod["containers"][0];
        let has_token = container["volumeMounts"].to_string().contains("kubernetes.io/serviceaccount");
        crate::ensure!(has_token && pod["serviceAccountName"] == NAME, "the Pod gets no token: {pod:#}");

        let endpoint = Endpoint::prepare(lab)?;
        let (secrets, data) = (lab.scratch.join("control"), lab.scratch.join("control-data"));
        write(&secrets.join("proxmox-token"), TOKEN)?;
        write(&secrets.join("proxmox-ca.pem"), &proxmox.api.ca)?;
        fresh_folder(&account_folder())?;
        let ca = || kubectl(r"get -n joinagent configmap kube-root-ca.crt -o jsonpath={.data.ca\.crt}");
        write(&account_folder().join("ca.crt"), wait::until("the namespace's CA", ca, |_| true)?)?;

        let api_server = kubectl("config view --minify -o jsonpath={.clusters[0].cluster.server}")?;

        let words =
            container["args"].as_array().into_iter().flatten().filter_map(Value::as_str).map(|word| {
                word.replace("/etc/joinagent-control", &secrets.to_string_lossy())
                    .replace("/var/lib/joinagent-control", &data.to_string_lossy())
                    .replace("$(PROXMOX_URL)", &proxmox.api.url)
            });
        let deployed = Self { endpoint, lab, api_server, arguments: words.collect(), process: None };
        deployed.issue_token().map(|()| deployed)
    }

    /// For the next start. It replaces any value that the manifests give.
    pub fn set_option(&mut self, option: &str) {
        self.arguments.retain(|it| it.split('=').next() != option.split('=').next());
        self.arguments.push(option.to_owned());
    }

    pub fn drop_option(&mut self, option: &str) {
        self.arguments.retain(|it| it != option);
    }

    /// As the ConfigMap would.
    pub fn write_groups(&self, text: &str) -> Result {
        write(&self.lab.scratch.join("control/groups.yaml"), text)
    }

    /// Under k3s, a pod's API server is the supervisor, and its CA the server's.
    pub fn go_through(&mut self, server: &crate::rancher::Server<'_>) -> Result {
        self.api_server = format!("https://{}", server.address());
        let mut curl = command("curl");
        curl.args([
            "--silent",
            "--fail",
            "--insecure",
            "--noproxy",
            "*",
            &format!("{}/cacerts", self.api_server),
        ]);
        write(&account_folder().join("ca.crt"), crate::process::run(&mut curl)?)
    }

    pub fn issue_token(&self) -> Result {
        let token = self.lab.cluster.kubectl(&["create", "token", "-n", "joinagent", NAME])?;
        write(&account_folder().join("token"), token)
    }

    pub fn stop(&mut self) {
        self.process = None;
    }

    /// On the same data.
    pub fn resume(&mut self) -> Result {
        self.stop();
        let (host, port) =
            self.api_server.trim_start_matches("https://").rsplit_once(':').unwrap_or_default();
        let mut serve = command(&self.lab.assets.control);
        serve.env("KUBERNETES_SERVICE_HOST", host).env("KUBERNETES_SERVICE_PORT", port).args(&self.arguments);
        let mut process = self.lab.serve("control", &mut serve)?;
        let health = || process.ensure_running().and_then(|()| self.endpoint.get("/healthz"));
        wait::until("the control endpoint to answer", health, |_| true)?;
        self.process = Some(process);
        Ok(())
    }

    /// kubectl with the endpoint's token and nothing else.
    pub fn kubectl(&self, words: &str) -> Result<String> {
        self.kubectl_with_input(words, "")
    }

    pub fn kubectl_with_input(&self, words: &str, input: &str) -> Result<String> {
        let token = String::from_utf8_lossy(&read(&account_folder().join("token"))?).into_owned();
        let mut kubectl = command(self.lab.assets.kubernetes.program("kubectl"));
        kubectl.args(["--server", &self.api_server, "--token", token.trim(), "--certificate-authority"]);
        crate::process::run_with_input(
            kubectl.arg(account_folder().join("ca.crt")).args(words.split(' ')),
            input,
        )
    }
}
