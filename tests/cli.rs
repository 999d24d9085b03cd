//! The real program, on a scratch root: there it reaches neither systemd nor the network.

// The helpers are test code too, though clippy knows only the tests themselves.
#![allow(clippy::unwrap_used)]

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

const CONFIG: &str = "/etc/joinagent/config.yaml";
const SECRET: &str = "marked-secret-of-the-cli-test";

struct Machine(tempfile::TempDir);

struct Ended {
    code: i32,
    stdout: String,
    stderr: String,
}

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

impl Machine {
    fn new() -> Machine {
        Machine(tempfile::tempdir().unwrap())
    }

    fn write(&self, path: &str, text: &str) -> String {
        let path = self.0.path().join(path.trim_start_matches('/'));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        path.display().to_string()
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_joinagent"));
        command.args(arguments).env_clear().env("JOINAGENT_ROOT", self.0.path()).current_dir(self.0.path());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    fn run_with(&self, arguments: &[&str], stdin: &str) -> Ended {
        let mut child = self.command(arguments).spawn().unwrap();
        child.stdin.take().unwrap().write_all(stdin.as_bytes()).unwrap();
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ended {
            code: output.status.code().unwrap(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    fn run(&self, arguments: &[&str]) -> Ended {
        self.run_with(arguments, "")
    }

    fn json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.run(&[arguments, &["--json"]].concat()).stdout).unwrap()
    }

    fn daemon(&self) -> Running {
        Running(self.command(&["run"]).stderr(Stdio::null()).spawn().unwrap())
    }

    fn await_status(&self, accept: impl Fn(&Value) -> bool) -> Value {
        let deadline = Instant::now() + Duration::from_secs(60);
        loop {
            match self.json(&["status"]) {
                status if accept(&status) => return status,
                status => assert!(Instant::now() < deadline, "the status stays {status:#}"),
            }
            std::thread::sleep(Duration::from_millis(100));
        }
    }
}

#[test]
fn the_exit_code_follows_the_state_and_an_edit_needs_no_restart() {
    let machine = Machine::new();
    assert_eq!(
        [
            machine.run(&["status"]).code,
            machine.run(&["retry"]).code,
            machine.run(&["wait", "--timeout", "1s"]).code
        ],
        [4; 3]
    );
    let daemon = machine.daemon();
    machine.await_status(|status| status["state"] == "idle");
    let idle = machine.run(&["wait", "--timeout", "1"]);
    assert!(idle.code == 3 && idle.stdout.contains("no cluster is configured"), "{}", idle.stdout);
    assert_eq!((machine.run(&["run"]).code, machine.run(&["retry"]).code), (1, 0));

    machine.write(CONFIG, "cluster:\n  sever: a\n");
    let failed = machine.run(&["wait"]);
    assert!(failed.code == 1 && failed.stdout.contains("/etc/joinagent/config.yaml:2"), "{}", failed.stdout);
    assert!(!failed.stdout.contains('\x1b'));
    drop(daemon);
    assert_eq!(machine.run(&["status"]).code, 4);
}

#[test]
fn the_deadline_brings_a_verdict_with_its_cause() {
    let machine = Machine::new();
    machine.write(
        CONFIG,
        &format!("cluster: {{distribution: k3s, server: '127.0.0.1:1', token: {SECRET}}}\ndeadline: 2s\n"),
    );
    let _daemon = machine.daemon();
    assert_eq!(machine.run(&["wait", "--until", "config", "--timeout", "60s"]).code, 0);
    let status = machine.json(&["wait", "--timeout", "60s"]);
    assert_eq!((&status["state"], &status["faults"][0]["stage"]), (&"failed".into(), &"network".into()));
}

#[test]
fn a_control_plane_machine_stays_idle_and_is_not_repaired() {
    let machine = Machine::new();
    machine.write(CONFIG, "cluster: {distribution: k3s, server: '127.0.0.1:1', token: a-token}");
    machine.write("/var/lib/rancher/k3s/server/db/state.db", "");
    let _daemon = machine.daemon();
    assert!(
        machine.await_status(|status| status["state"] == "idle")["detail"]
            .as_str()
            .unwrap()
            .contains("control-plane")
    );
    assert_eq!(machine.run(&["doctor", "--repair"]).code, 2);
}

#[test]
fn join_hands_a_line_over_and_ends_on_sigterm_with_a_real_exit_code() {
    let machine = Machine::new();
    let _daemon = machine.daemon();
    let line = format!("k3s agent --server https://127.0.0.1:1 --token {SECRET}");
    let mut join = Running(machine.command(&["join", &line, "--name", "given"]).spawn().unwrap());
    let mut stdout = BufReader::new(join.0.stdout.take().unwrap());
    let mut text = String::new();
    stdout.read_line(&mut text).unwrap();
    kill(Pid::from_raw(join.0.id().cast_signed()), Signal::SIGTERM).unwrap();
    stdout.read_to_string(&mut text).unwrap();
    assert_eq!(join.0.wait().unwrap().code(), Some(143));
    assert!(text.contains("ended by a signal") && !text.contains(SECRET), "{text}");
    let shown = machine.json(&["config", "show"]);
    assert_eq!(
        (&shown["cluster"]["server"], &shown["node"]["name"]),
        (&"https://127.0.0.1:1".into(), &"given".into())
    );
}

#[test]
fn join_refuses_a_bad_line_on_stdout() {
    for (line, reason) in [
        ("k3s server --token t", "sets up a server"),
        ("k3s agent --server https://a:1 --token <token>", "placeholder"),
    ] {
        let ended = Machine::new().run_with(&["join", "-"], line);
        assert!(ended.code == 2 && ended.stdout.contains(reason), "{}", ended.stdout);
    }
}

#[test]
fn wait_in_runcmd_refuses_to_deadlock() {
    let machine = Machine::new();
    machine.write(CONFIG, "wait_for_cloud_init: true");
    machine.write("/proc/self/cgroup", "0::/system.slice/cloud-final.service\n");
    let ended = machine.run(&["wait"]);
    assert!(ended.code == 2 && ended.stdout.contains("deadlock"), "{}", ended.stdout);
}

#[test]
fn layers_apply_in_order_and_a_named_file_stands_alone() {
    let machine = Machine::new();
    let paths = [
        "/usr/lib/joinagent/config.d/9.yaml",
        CONFIG,
        "/etc/joinagent/config.d/1.yml",
        "/etc/joinagent/config.d/2.json",
        "/run/joinagent/config.d/0.yaml",
    ];
    for (index, path) in paths.iter().enumerate() {
        machine.write(path, &format!(r#"{{"node": {{"name": "layer-{index}"}}}}"#));
        assert_eq!(machine.json(&["config", "show"])["node"]["name"], format!("layer-{index}"));
    }
    machine.write("/etc/joinagent/config.d/1.yml.dpkg-old", "not: valid");
    assert_eq!(machine.run(&["config", "check"]).code, 1);
    let alone = machine.write("/alone.yaml", &format!("cluster: {{server: a, token: {SECRET}}}"));
    let shown = machine.run(&["config", "show", "--config", &alone]).stdout;
    assert!(
        shown.contains("https://a:6443") && !shown.contains("layer-") && !shown.contains(SECRET),
        "{shown}"
    );
    assert_eq!(machine.run(&["config", "check", "--config", &alone]).code, 0);
    let absent = machine.run(&["config", "check", "--config", "absent.yaml"]);
    assert!(absent.code == 2 && absent.stderr.contains("absent.yaml: No such file"), "{}", absent.stderr);
}

#[test]
fn doctor_names_unrelated_faults_together_and_skips_what_it_cannot_see() {
    let machine = Machine::new();
    machine.write("/etc/rancher/k3s/config.yaml", &format!("server: https://127.0.0.1:1\ntoken: {SECRET}\n"));
    machine.write("/proc/sys/kernel/hostname", "by-hand");
    machine.write("/sys/fs/cgroup/cgroup.controllers", "cpu cpuset pids");
    let report = machine.json(&["doctor"]);
    let codes: Vec<&Value> =
        report["faults"].as_array().unwrap().iter().map(|fault| &fault["code"]).collect();
    assert_eq!(codes, ["cgroup-controller-missing", "server-unreachable", "binary-missing"]);
    assert!(report["skipped"].as_array().unwrap().iter().any(|skipped| skipped["check"] == "route"));
    assert_eq!(machine.run(&["doctor"]).code, 1);
}

#[test]
fn explain_and_faults() {
    let machine = Machine::new();
    let named = machine.run_with(
        &["explain", "--json"],
        "kubelet[7]: failed to run Kubelet: running with swap on is not supported\n",
    );
    assert_eq!(
        (named.code, &serde_json::from_str::<Value>(&named.stdout).unwrap()["faults"][0]["code"]),
        (1, &"swap-enabled".into())
    );
    assert_eq!(
        (machine.run_with(&["explain"], "all is well\n").code, machine.run(&["explain", "absent.log"]).code),
        (0, 2)
    );
    assert_eq!(machine.json(&["faults", "swap-enabled"])["repair"], "default");
    assert!(machine.run(&["faults", "swap-enabld"]).stderr.contains("the nearest is swap-enabled"));
}

#[test]
fn a_bundle_holds_no_secret_and_overwrites_nothing() {
    let machine = Machine::new();
    machine.write(CONFIG, "cluster: {distribution: k3s, server: '127.0.0.1:1', token_file: /token}");
    machine.write("/token", SECRET);
    machine.write("/etc/hosts", &format!("127.0.0.1 kept # {SECRET}\n"));
    machine.write("/etc/containerd/config.toml", "version = 2\n  identitytoken = 'only-its-key-tells'\n");
    assert_eq!([0, 2], [(); 2].map(|()| machine.run(&["bundle", "--output", "b.tar.gz"]).code));
    let mut text = String::new();
    flate2::read::GzDecoder::new(fs::File::open(machine.0.path().join("b.tar.gz")).unwrap())
        .read_to_string(&mut text)
        .unwrap();
    assert!(
        text.contains("127.0.0.1 kept")
            && text.contains("server-unreachable")
            && text.contains("version = 2")
    );
    assert!(!text.contains(SECRET) && !text.contains("only-its-key-tells"));
}

#[test]
fn a_watch_ends_with_its_reader_although_the_status_never_changes() {
    let machine = Machine::new();
    let mut watch = Running(machine.command(&["status", "--watch"]).spawn().unwrap());
    BufReader::new(watch.0.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    let deadline = Instant::now() + Duration::from_secs(10);
    while watch.0.try_wait().unwrap().is_none() {
        assert!(Instant::now() < deadline, "it outlives its reader");
        std::thread::sleep(Duration::from_millis(50));
    }
    assert_eq!(watch.0.wait().unwrap().code(), Some(4));
}

#[test]
fn a_daemon_that_can_write_no_file_still_shows_its_status() {
    let machine = Machine::new();
    drop((machine.daemon(), machine.await_status(|status| status["state"] == "idle")));
    let earlier = fs::read_to_string(machine.0.path().join("run/joinagent/status.json")).unwrap();
    machine.write("/run/joinagent/status.json", &earlier.replace("\"idle\"", "\"ready\""));
    // As on a full tmpfs, files can be made, but not filled.
    let mut limited = Command::new("/bin/sh");
    limited.args(["-c", "trap '' XFSZ; ulimit -f 0; exec \"$0\" run", env!("CARGO_BIN_EXE_joinagent")]);
    limited.env_clear().env("JOINAGENT_ROOT", machine.0.path()).stdout(Stdio::null()).stderr(Stdio::null());
    let _daemon = Running(limited.spawn().unwrap());
    let status = machine.await_status(|status| status["warnings"][0]["code"] == "report-undelivered");
    assert_eq!(status["state"], "idle");
    assert_eq!(machine.run(&["wait", "--timeout", "1s"]).code, 3);
}
