//! The endpoint as the manifests deploy it. The lab plays the kubelet: it runs the Pod's own arguments on the
//! host, with the Pod's files and with a token of its ServiceAccount.

use std::path::{Path, PathBuf};
use std::process::Command;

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
    command_line: Command,
    process: Option<Daemon>,
}

fn account_folder() -> PathBuf {
    Path::new(RUNTIME_FOLDER).join("secrets/kubernetes.io/serviceaccount")
}

impl<'a> Deployed<'a> {
    pub fn start(lab: &'a Lab, proxmox: &Proxmox) -> Result<Self> {
        let kubectl = |words: &str| lab.cluster.kubectl(&words.split(' ').collect::<Vec<_>>());
        let manifests = repository().join("packaging/kubernetes/release");
        lab.cluster.kubectl(&["apply", "--warnings-as-errors", "-k", &manifests.to_string_lossy()])?;
        // Its namespace admits only a Pod that meets the restricted standard.
        let pod = || -> Result<Value> {
            Ok(serde_json::from_str::<Value>(&kubectl("get -n joinagent pods -o json")?)?["items"][0]["spec"]
                .take())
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
        let (host, port) = api_server.trim_start_matches("https://").rsplit_once(':').unwrap_or_default();
        let mut command_line = command(&lab.assets.control);
        command_line.env("KUBERNETES_SERVICE_HOST", host).env("KUBERNETES_SERVICE_PORT", port);
        command_line.args(container["args"].as_array().into_iter().flatten().filter_map(Value::as_str).map(
            |word| {
                word.replace("/etc/joinagent-control", &secrets.to_string_lossy())
                    .replace("/var/lib/joinagent-control", &data.to_string_lossy())
                    .replace("$(PROXMOX_URL)", &proxmox.api.url)
            },
        ));
        let mut deployed = Self { endpoint, lab, api_server, command_line, process: None };
        deployed.issue_token()?;
        deployed.resume()?;
        Ok(deployed)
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
        let mut process = self.lab.serve("control", &mut self.command_line)?;
        let health = || process.ensure_running().and_then(|()| self.endpoint.get("/healthz"));
        wait::until("the control endpoint to answer", health, |_| true)?;
        self.process = Some(process);
        Ok(())
    }

    pub fn log(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&read(&self.lab.artefacts.join("control.log"))?).into_owned())
    }

    /// kubectl with the endpoint's token and nothing else.
    pub fn kubectl(&self, words: &str) -> Result<String> {
        let token = String::from_utf8_lossy(&read(&account_folder().join("token"))?).into_owned();
        let mut kubectl = command(self.lab.assets.kubernetes.program("kubectl"));
        kubectl.args(["--server", &self.api_server, "--token", token.trim(), "--certificate-authority"]);
        crate::process::run(kubectl.arg(account_folder().join("ca.crt")).args(words.split(' ')))
    }
}
