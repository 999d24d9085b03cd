//! Headless Chromium, driven through ChromeDriver. Both are found on `PATH`.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use base64::prelude::{BASE64_STANDARD, Engine};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::{Pid, geteuid};
use reqwest::Method;
use serde_json::{Value, json};

use crate::harness::{PATIENCE, Site, ask, client};

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
    --disable-component-update --disable-sync --disable-dev-shm-usage --no-proxy-server --hide-scrollbars";

pub struct Browser {
    driver: Child,
    url: String,
    home: Site,
}

impl Browser {
    pub async fn start() -> Browser {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let chromium =
            std::env::split_paths(&path).map(|folder| folder.join("chromium")).find(|it| it.is_file());
        let chromium = chromium.expect("chromium is not on PATH; tests/control/in-browser installs it");
        let home = Site::new();
        let mut driver = Command::new("chromedriver");
        driver.arg("--port=0").env("HOME", home.path("")).env("TMPDIR", home.path("")).stdout(Stdio::piped());
        let mut driver = driver.process_group(0).spawn().expect("chromedriver is not on PATH");
        let port = BufReader::new(driver.stdout.as_mut().unwrap()).lines().find_map(|line| {
            Some(line.unwrap().split_once("successfully on port ")?.1.trim_end_matches('.').to_owned())
        });
        let mut browser =
            Browser { driver, url: format!("http://127.0.0.1:{}/session", port.unwrap()), home };

        let mut flags: Vec<String> = FLAGS.split_whitespace().map(str::to_owned).collect();
        flags.push("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.*".to_owned());
        flags.push(format!("--user-data-dir={}", browser.home.path("profile").display()));
        flags.extend(geteuid().is_root().then(|| "--no-sandbox".to_owned()));
        let wanted = json!({"goog:chromeOptions": {"binary": chromium, "args": flags}, "goog:loggingPrefs": {"browser": "WARNING"}});
        let session = browser.post("", json!({"capabilities": {"alwaysMatch": wanted}})).await;
        browser.url += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser
    }

    pub async fn post(&self, path: &str, body: Value) -> Value {
        let answer =
            ask(client("").request(Method::POST, format!("{}{path}", self.url)).body(body.to_string())).await;
        assert_eq!(answer.status, 200, "{path} {body}: {}", answer.text);
        answer.json()["value"].take()
    }

    pub async fn devtools(&self, command: &str, parameters: Value) -> Value {
        self.post("/goog/cdp/execute", json!({"cmd": command, "params": parameters})).await
    }

    pub async fn emulate(&self, width: u32, height: u32, scheme: &str) {
        let screen = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.devtools("Emulation.setDeviceMetricsOverride", screen).await;
        let features = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        self.devtools("Emulation.setEmulatedMedia", features).await;
    }

    pub async fn visit(&self, url: &str) {
        self.post("/url", json!({"url": url})).await;
    }

    /// Where the first element that matches is in the window: its top and its bottom.
    pub async fn place(&self, selector: &str) -> (f64, f64) {
        let place = self
            .evaluate(&format!("document.querySelector({}).getBoundingClientRect()", json!(selector)))
            .await;
        (place["top"].as_f64().unwrap(), place["bottom"].as_f64().unwrap())
    }

    pub async fn wait_for_words(&self, selector: &str, words: &str) {
        self.wait_until(selector, &format!("have {words:?}"), |seen| seen.concat().contains(words)).await;
    }

    async fn wait_until(&self, selector: &str, what: &str, holds: impl Fn(&[String]) -> bool) {
        let start = std::time::Instant::now();
        while let Some(seen) = Some(self.texts(selector).await).filter(|it| !holds(it)) {
            assert!(start.elapsed() < PATIENCE, "{selector} does not {what}, but {seen:?}");
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        }
    }

    pub async fn evaluate(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({"script": format!("return {expression}"), "args": []})).await
    }

    /// The text that a person sees in each element that matches.
    pub async fn texts(&self, selector: &str) -> Vec<String> {
        let all = format!("[...document.querySelectorAll({})]", json!(selector));
        let texts =
            self.evaluate(&format!("{all}.filter(it => it.checkVisibility()).map(it => it.innerText)")).await;
        serde_json::from_value(texts).unwrap()
    }

    pub async fn wait_for(&self, selector: &str, texts: &[&str]) {
        self.wait_until(selector, &format!("show {texts:?}"), |seen| seen == texts).await;
    }

    async fn element(&self, selector: &str) -> String {
        let found = self.post("/element", json!({"using": "css selector", "value": selector})).await;
        format!("/element/{}", found.as_object().unwrap().values().next().unwrap().as_str().unwrap())
    }

    pub async fn click(&self, selector: &str) {
        self.post(&format!("{}/click", self.element(selector).await), json!({})).await;
    }

    pub async fn type_in(&self, selector: &str, text: &str) {
        self.post(&format!("{}/value", self.element(selector).await), json!({"text": text})).await;
    }

    /// Leaves a picture in `target/tmp`, for people to look at.
    pub async fn photograph(&self, name: &str) {
        let picture = self.devtools("Page.captureScreenshot", json!({})).await;
        let path = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}.png"));
        std::fs::write(path, BASE64_STANDARD.decode(picture["data"].as_str().unwrap()).unwrap()).unwrap();
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = killpg(Pid::from_raw(self.driver.id() as i32), Signal::SIGKILL);
        let _ = self.driver.wait();
    }
}
