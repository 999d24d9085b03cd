//! Starts the endpoint, and talks to it.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use reqwest::header::HeaderMap;
use reqwest::{Client, Method, RequestBuilder};
use serde_json::Value;

use crate::pki::{Pki, trusting};

pub const PATIENCE: Duration = Duration::from_secs(60);
pub const TLS: [&str; 4] = ["--tls-cert", "tls.crt", "--tls-key", "tls.key"];

/// The working directory of an endpoint, whose data is in `data`.
pub struct Site(tempfile::TempDir);

pub struct Endpoint {
    pub process: Child,
    pub url: String,
    pub node: String,
    pub operator: String,
    client: Client,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Site {
    pub fn new() -> Site {
        Site(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    /// Writes the files that [`TLS`] names, and `ca.crt`.
    pub fn issue_certificate(&self) {
        let Pki { ca, certificate, key } = Pki::generate();
        [("ca.crt", ca), ("tls.key", key), ("tls.crt", certificate)]
            .iter()
            .for_each(|(name, pem)| self.write(name, pem));
    }

    pub fn database(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(self.path("data/reports.db")).unwrap()
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_joinagent-control"));
        command.args(arguments).env_clear().current_dir(self.0.path()).stdin(Stdio::null());
        command
    }

    pub fn serve(&self, arguments: &[&str]) -> Command {
        let mut command = self.command(&["serve", "--data", "data"]);
        if !arguments.contains(&"--listen") {
            command.args(["--listen", "127.0.0.1:0"]);
        }
        command.args(arguments).stdout(Stdio::piped());
        command.stderr(File::options().create(true).append(true).open(self.path("log")).unwrap());
        command
    }

    pub fn start(&self, arguments: &[&str]) -> Endpoint {
        self.try_start(&mut self.serve(arguments))
            .unwrap_or_else(|code| panic!("exit {code}: {}", self.read("log")))
    }

    /// The exit code and the complaint of an endpoint that must not start.
    pub fn refusal(&self, arguments: &[&str]) -> (i32, String) {
        self.write("log", "");
        (self.try_start(&mut self.serve(arguments)).err().expect("it started"), self.read("log"))
    }

    pub fn try_start(&self, command: &mut Command) -> Result<Endpoint, i32> {
        let (mut process, mut line) = (command.spawn().unwrap(), String::new());
        BufReader::new(process.stdout.take().unwrap()).read_line(&mut line).unwrap();
        let Some(url) = line.trim().strip_prefix("listening on ") else {
            return Err(process.wait().unwrap().code().unwrap());
        };
        let [node, operator] =
            ["node", "operator"].map(|it| self.read(&format!("data/{it}-token")).trim().to_owned());
        Ok(Endpoint { process, url: url.to_owned(), node, operator, client: client(&self.read("ca.crt")) })
    }

    pub fn machines(&self, endpoint: &Endpoint, arguments: &[&str]) -> Output {
        self.ask("machines", endpoint, arguments)
    }

    pub fn ask(&self, verb: &str, endpoint: &Endpoint, arguments: &[&str]) -> Output {
        let mut command =
            self.command(&[verb, "--url", &endpoint.url, "--token-file", "data/operator-token"]);
        command.args(arguments).output().unwrap()
    }

    /// While no endpoint runs: makes it so that these machines were last heard that long ago.
    pub fn age(&self, machines: impl IntoIterator<Item = String>, minutes: i64) {
        for machine in machines {
            let sql = "UPDATE machines SET heard = heard - ?2 * 60000 WHERE machine = ?1";
            assert_eq!(self.database().execute(sql, (machine, minutes)).unwrap(), 1);
        }
    }
}

/// It opens a connection for each request.
pub fn client(ca: &str) -> Client {
    let builder =
        Client::builder().tls_backend_preconfigured(trusting(ca)).no_proxy().pool_max_idle_per_host(0);
    builder.redirect(reqwest::redirect::Policy::none()).timeout(PATIENCE).build().unwrap()
}

impl Endpoint {
    pub fn address(&self) -> &str {
        self.url.split_once("://").unwrap().1
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.url))
    }

    pub fn posting(&self, body: impl Into<reqwest::Body>) -> RequestBuilder {
        self.request(Method::POST, "/v1/reports").bearer_auth(&self.node).body(body)
    }

    pub async fn report(&self, report: &Value) {
        let answer = ask(self.posting(report.to_string())).await;
        assert_eq!(answer.status, 200, "{answer:?}");
    }

    pub async fn get(&self, path: &str) -> Answer {
        ask(self.request(Method::GET, path).bearer_auth(&self.operator)).await
    }

    pub async fn list(&self, path: &str) -> Vec<Value> {
        serde_json::from_value(self.get(path).await.json()).unwrap()
    }

    pub async fn history(&self, machine: &str) -> Vec<Value> {
        self.list(&format!("/v1/machines/{machine}/reports")).await
    }
}

/// SIGKILL.
impl Drop for Endpoint {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

pub async fn ask(request: RequestBuilder) -> Answer {
    let response = request.send().await.unwrap();
    let (status, headers) = (response.status().as_u16(), response.headers().clone());
    Answer { status, headers, text: response.text().await.unwrap() }
}

impl Answer {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    #[track_caller]
    pub fn assert_error(&self, status: u16, words: &str) {
        let says_it = self.json()["error"].as_str().is_some_and(|error| error.contains(words));
        assert!(self.status == status && says_it, "expected {status} with {words:?}: {self:?}");
    }
}

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !holds().await {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}
