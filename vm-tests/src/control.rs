//! The real `joinagent-control serve`, on the lab's own address, with a private CA.

use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use crate::network::HOST;
use crate::process::{Daemon, command, fresh_folder, read, run, write};
use crate::{Lab, Result, VmSpec, wait};

pub const PORT: u16 = 8470;
pub const NODE_TOKEN: &str = "lab-node-token-for-the-endpoint";
const OPERATOR_TOKEN: &str = "lab-operator-token-for-the-endpoint";

pub struct Endpoint<'a> {
    lab: &'a Lab,
    folder: PathBuf,
    server: Option<Daemon>,
    pub environment: Vec<(&'static str, String)>,
}

impl<'a> Endpoint<'a> {
    /// Makes the tokens and the certificate. Nothing listens until [`Endpoint::start`].
    pub fn prepare(lab: &'a Lab) -> Result<Self> {
        let folder = lab.scratch.join("control");
        fresh_folder(&folder)?;
        write(&folder.join("node-token"), NODE_TOKEN)?;
        write(&folder.join("operator-token"), OPERATOR_TOKEN)?;
        let signed = format!(
            "-CA ca.crt -CAkey ca.key -addext subjectAltName=IP:{HOST} -addext basicConstraints=CA:false"
        );
        for (name, more) in [("ca", ""), ("tls", &signed)] {
            let words = format!(
                "req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 \
                -subj /CN=control-{name} -keyout {name}.key -out {name}.crt {more}"
            );
            run(command("openssl").current_dir(&folder).args(words.split_whitespace()))?;
        }
        Ok(Self { lab, folder, server: None, environment: Vec::new() })
    }

    pub fn url(&self) -> String {
        format!("https://{HOST}:{PORT}")
    }

    pub fn ca(&self) -> Result<Vec<u8>> {
        read(&self.folder.join("ca.crt"))
    }

    /// Starts it, or starts it again on the same data, and returns once it answers. It logs to `control.log`.
    pub fn start(&mut self, extra_arguments: &[&str]) -> Result {
        self.stop();
        let mut serve = command(&self.lab.assets.control);
        serve.args(["serve", "--listen", &format!("{HOST}:{PORT}"), "--data"]).arg(&self.folder);
        serve
            .arg("--tls-cert")
            .arg(self.folder.join("tls.crt"))
            .arg("--tls-key")
            .arg(self.folder.join("tls.key"));
        let mut server =
            self.lab.serve("control", serve.args(extra_arguments).envs(self.environment.clone()))?;
        let answer = || server.ensure_running().and_then(|()| self.get("/healthz"));
        wait::until("the control endpoint to answer", answer, |_| true)?;
        self.server = Some(server);
        Ok(())
    }

    /// Kills it.
    pub fn stop(&mut self) {
        self.server = None;
    }

    /// Gives a clone the `control` settings, the node token and the CA.
    pub fn configure(&self, spec: VmSpec, name_lookup: bool) -> Result<VmSpec> {
        let (token_file, ca_file) = ("/etc/joinagent/control-token", "/etc/joinagent/control-ca.pem");
        let control = json!({"url": self.url(), "token_file": token_file, "ca_file": ca_file, "name_lookup": name_lookup});
        Ok(spec
            .file("/etc/joinagent/config.d/20-control.yaml", format!("control: {control}\n"))
            .private_file(token_file, NODE_TOKEN)
            .file(ca_file, self.ca()?))
    }

    /// All that a template with no secret holds.
    pub fn for_template(&self, spec: VmSpec) -> Result<VmSpec> {
        let ca_file = "/etc/joinagent/control-ca.pem";
        let config = format!(
            "cluster: {{from_control: true}}\ncontrol: {{url: '{}', ca_file: {ca_file}}}\n",
            self.url()
        );
        Ok(spec.file(crate::vm::CONFIG_FILE, config).file(ca_file, self.ca()?))
    }

    pub fn log(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&read(&self.lab.artefacts.join("control.log"))?).into_owned())
    }

    /// `path` is the page's or the metrics'.
    pub fn wait_until_shown(&self, path: &str, text: &str) -> Result {
        wait::until(&format!("{path} to show `{text}`"), || self.get(path), |it| it.contains(text)).map(drop)
    }

    /// The latest status of each machine.
    pub fn machines(&self) -> Result<Vec<Value>> {
        Ok(serde_json::from_str(&self.get("/v1/machines")?)?)
    }

    /// A machine's statuses, in order of arrival. `machine` is its UUID.
    pub fn reports(&self, machine: &str) -> Result<Vec<Value>> {
        Ok(serde_json::from_str(&self.get(&format!("/v1/machines/{machine}/reports"))?)?)
    }

    /// The body of a successful answer to the operator.
    pub fn get(&self, path: &str) -> Result<String> {
        run(self.curl(OPERATOR_TOKEN, path).arg("--fail"))
    }

    /// Asks as a clone would, and returns the status code and the body.
    pub fn ask_as_node(&self, method: &str, path: &str) -> Result<(u16, Value)> {
        answer_to(self.curl(NODE_TOKEN, path).args(["--request", method]))
    }

    /// An empty token is none.
    pub fn curl(&self, token: &str, path: &str) -> Command {
        let mut curl = command("curl");
        curl.args(["--silent", "--show-error", "--noproxy", "*", "--max-time", "60"]);
        curl.args(["--oauth2-bearer", token].iter().filter(|_| !token.is_empty()));
        curl.arg("--cacert").arg(self.folder.join("ca.crt")).arg(self.url() + path);
        curl
    }
}

/// The status code and the body.
pub fn answer_to(curl: &mut Command) -> Result<(u16, Value)> {
    let answer = run(curl.args(["--write-out", "\n%{http_code}"]))?;
    let (body, status) = answer.rsplit_once('\n').unwrap_or_default();
    Ok((serde_json::from_str(status)?, serde_json::from_str(body)?))
}
