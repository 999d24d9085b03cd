//! The real program, on a scratch root, gets its last reports out before it gives up or ends.

// The helpers are test code too, though clippy knows only the tests themselves.
#![allow(clippy::unwrap_used)]

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

/// A daemon whose join has failed, and whose webhook has asked it to stay away for five minutes.
struct Stuck {
    root: tempfile::TempDir,
    daemon: Child,
    reports: Receiver<Value>,
}

fn joinagent(root: &tempfile::TempDir, verb: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_joinagent"));
    command.arg(verb).env_clear().env("JOINAGENT_ROOT", root.path());
    command.stdout(Stdio::null()).stderr(Stdio::null());
    command
}

impl Stuck {
    fn new() -> Stuck {
        let (root, listener) = (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
        let webhook = format!("{{url: 'http://{}/hook'}}", listener.local_addr().unwrap());
        let dir = root.path().join("etc/joinagent");
        std::fs::create_dir_all(&dir).unwrap();
        let config = format!("report: {{webhooks: [{webhook}]}}\nclutser: {{}}");
        std::fs::write(dir.join("config.yaml"), config).unwrap();
        let (sender, reports) = channel::<Value>();
        std::thread::spawn(move || {
            for (count, stream) in listener.incoming().take(20).enumerate() {
                let mut stream = stream.unwrap();
                let mut lines = BufReader::new(&stream).lines().map(Result::unwrap);
                let body = lines.find(|line| line.starts_with('{')).unwrap();
                let _ = sender.send(serde_json::from_str(&body).unwrap());
                let answer = if count == 0 { "503 Busy\r\nretry-after: 300" } else { "204 Taken" };
                stream.write_all(format!("HTTP/1.1 {answer}\r\n\r\n").as_bytes()).unwrap();
            }
        });
        let stuck = Stuck { daemon: joinagent(&root, "run").spawn().unwrap(), root, reports };
        assert_eq!(stuck.reports.recv_timeout(Duration::from_secs(60)).unwrap()["state"], "running");
        stuck
    }

    fn last_fault(&self) -> Value {
        self.reports.try_iter().last().unwrap()["faults"][0]["code"].clone()
    }
}

impl Drop for Stuck {
    fn drop(&mut self) {
        let _ = self.daemon.kill().and_then(|()| self.daemon.wait());
    }
}

#[test]
fn wait_returns_a_failure_only_after_it_has_been_reported() {
    let stuck = Stuck::new();
    assert_eq!(joinagent(&stuck.root, "wait").status().unwrap().code(), Some(1));
    assert_eq!(stuck.last_fault(), "config-invalid");
}

#[test]
fn the_daemon_sends_what_is_queued_before_it_ends() {
    let mut stuck = Stuck::new();
    kill(Pid::from_raw(stuck.daemon.id().cast_signed()), Signal::SIGTERM).unwrap();
    assert!(stuck.daemon.wait().unwrap().success());
    assert_eq!(stuck.last_fault(), "config-invalid");
    assert!(!stuck.root.path().join("var/lib/joinagent/reports/queue.jsonl").exists());
}
