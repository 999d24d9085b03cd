//! The real `joinagent-control status` and `watch`, against guests that the lab's real ones cannot be made into.

// The helpers are test code too, though clippy knows only the tests themselves.
#![allow(clippy::unwrap_used)]
#![cfg(feature = "control")]

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_STANDARD, Engine};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

const STATUS: &str = "/run/joinagent/status.json";
const MIRROR: &str = "/var/log/qemu-ga/joinagent.json";
const SOCKETS: &str = "/proc/net/unix";
const LISTENER: &str = "0000000000000000: 00000002 00000000 00010000 0001 01 14021 /run/joinagent/socket\n";

#[derive(Default)]
struct Inside {
    /// An error is the C library's text for it.
    files: BTreeMap<&'static str, Result<String, &'static str>>,
    /// What is left to read of the file that is open.
    open: Option<Vec<u8>>,
}

struct Guest {
    folder: tempfile::TempDir,
    inside: Arc<Mutex<Inside>>,
}

impl Inside {
    fn execute(&mut self, request: &Value) -> Value {
        let arguments = &request["arguments"];
        match request["execute"].as_str().unwrap() {
            "guest-sync-delimited" => json!({"return": arguments["id"]}),
            "guest-file-open" => match self.files.get(arguments["path"].as_str().unwrap()).cloned() {
                Some(Ok(content)) => {
                    assert_eq!(self.open.replace(content.into_bytes()), None, "a file was left open");
                    json!({"return": 1000})
                }
                Some(Err(cause)) => json!({"error": {"desc": format!("failed to open file: {cause}")}}),
                None => json!({"error": {"desc": "failed to open file: No such file or directory"}}),
            },
            "guest-file-read" => {
                let (left, most) =
                    (self.open.as_mut().unwrap(), arguments["count"].as_u64().unwrap() as usize);
                let part: Vec<u8> = left.drain(..most.min(left.len())).collect();
                json!({"return": {"count": part.len(), "buf-b64": BASE64_STANDARD.encode(&part), "eof": part.len() < most}})
            }
            _ => json!({"return": self.open.take().map(|_| json!({}))}),
        }
    }
}

fn serve(mut stream: UnixStream, inside: &Mutex<Inside>) -> std::io::Result<()> {
    // What an earlier client left unread: another sync's answer, and half of a reply.
    stream.write_all(b"\xff{\"return\": -7}\n{\"return\": {\"cou\xff")?;
    for line in BufReader::new(stream.try_clone()?).split(b'\n') {
        let request = serde_json::from_slice(line?.rsplit(|&byte| byte == 0xFF).next().unwrap())?;
        let reply = inside.lock().unwrap().execute(&request);
        stream.write_all(format!("{reply}\n").as_bytes())?;
    }
    Ok(())
}

fn document(state: &str) -> Value {
    let stages = json!([{"name": "config", "outcome": "done", "attempts": 1, "seconds": 0.1}]);
    json!({"schema": 1, "boot": "this", "node": "w", "state": state, "stage": "network", "stages": stages})
}

impl Guest {
    fn showing(status: &Value) -> Guest {
        let guest = Guest { folder: tempfile::tempdir().unwrap(), inside: Arc::default() };
        // Long enough to take several reads.
        guest.put(SOCKETS, "0: 00000003 00000000 00000000 0001 03 1 /run/other\n".repeat(12_000) + LISTENER);
        guest.put("/proc/sys/kernel/random/boot_id", "this\n");
        guest.put(STATUS, status);
        let (listener, inside) =
            (UnixListener::bind(guest.folder.path().join("qga")).unwrap(), guest.inside.clone());
        std::thread::spawn(move || {
            listener.incoming().for_each(|stream| drop(serve(stream.unwrap(), &inside)))
        });
        guest
    }

    fn put(&self, path: &'static str, content: impl ToString) {
        self.inside.lock().unwrap().files.insert(path, Ok(content.to_string()));
    }

    fn command(&self, words: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_joinagent-control"));
        command.args(words.split(' ')).env_clear().current_dir(self.folder.path());
        command
    }

    #[track_caller]
    fn gives(&self, words: &str, code: i32, text: &str) -> String {
        let output = self.command(words).output().unwrap();
        let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(
            output.status.code() == Some(code) && said.contains(text),
            "{words}: {}\n{said}",
            output.status
        );
        assert_eq!(self.inside.lock().unwrap().open, None, "a file was left open");
        said
    }
}

#[test]
fn each_state_has_the_exit_code_that_it_has_in_the_guest() {
    for (state, code) in
        [("ready", 0), ("failed", 1), ("degraded", 1), ("waiting", 3), ("running", 3), ("idle", 3)]
    {
        let guest = Guest::showing(&document(state));
        guest.gives("status --socket qga", code, &format!("w: {state}"));
        guest.gives("watch --socket qga --timeout 1s --json", code, &format!("\"state\":\"{state}\""));
    }
}

#[test]
fn an_old_status_does_not_count_when_nothing_listens() {
    let guest = Guest::showing(&document("ready"));
    guest.put(SOCKETS, LISTENER.replace("00010000", "00000000"));
    guest.gives("status --socket qga --json", 4, "\"error\"");
    guest.gives(
        "watch --socket qga --timeout 1s",
        4,
        "timed out after 1s; in the guest, the agent is not running",
    );
}

#[test]
fn the_mirror_counts_only_in_the_boot_that_wrote_it() {
    let (guest, mut ready) = (Guest::showing(&Value::Null), document("ready"));
    guest.inside.lock().unwrap().files.insert(STATUS, Err("Permission denied"));
    guest.gives("status --socket qga", 4, "setsebool");
    guest.put(MIRROR, &ready);
    guest.gives("status --socket qga", 0, "Ready");
    ready["boot"] = "last".into();
    guest.put(MIRROR, &ready);
    guest.gives("status --socket qga", 4, "earlier boot");
}

#[test]
fn a_newer_agents_document_is_shown_and_no_text_of_it_drives_the_terminal() {
    let nasty = "a\u{1b}[2J\u{9b}\u{202e}\rb";
    let mut newer = document("failed");
    newer["faults"] = json!([{"code": "gpu-absent", "stage": "gpu", "summary": nasty, "since": nasty, "remedy": "Fit one"}]);
    newer["stages"].as_array_mut().unwrap().push(json!({"name": "gpu", "outcome": "stalled"}));
    (newer["stage"], newer["distribution"], newer[nasty]) = (nasty.into(), "k0s".into(), json!({"added": 7}));
    let guest = Guest::showing(&newer);
    for (words, text) in [("status", "[gpu-absent]"), ("watch", "Fit one"), ("status --json", "\"added\":7")]
    {
        let said = guest.gives(&format!("{words} --socket qga"), 1, text);
        assert!(said.chars().all(|it| it == '\n' || it == ' ' || it.is_ascii_graphic()), "{said:?}");
    }
    guest.put(STATUS, document("paused"));
    guest.gives("watch --socket qga --timeout 1s", 3, "the guest says `paused`");
}

#[test]
fn a_file_that_is_no_status_is_named_and_closed() {
    let guest = Guest::showing(&json!(["ready"]));
    guest.gives("status --socket qga", 4, "names no state");
    guest.put(STATUS, "{\"state\": \"rea");
    guest.gives("status --socket qga", 4, "cannot be read");
    guest.put(STATUS, " ".repeat(1 << 20));
    guest.gives("status --socket qga", 4, "larger");
}

#[test]
fn watch_ends_at_a_stage_or_at_a_signal_with_a_real_exit_code() {
    let guest = Guest::showing(&document("running"));
    guest.gives("watch --socket qga --until config", 0, "the config stage has passed");
    let mut watch = guest.command("watch --socket qga").stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(watch.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "config: done in 0.1 s");
    kill(Pid::from_raw(watch.id() as i32), Signal::SIGTERM).unwrap();
    assert!(lines.last().unwrap().starts_with("ended by a signal"));
    assert_eq!(watch.wait().unwrap().code(), Some(143));
}

#[test]
fn a_wrong_call_ends_at_once_and_names_what_is_missing() {
    let guest = Guest::showing(&document("ready"));
    guest.gives("watch", 2, "--socket");
    guest.gives("watch --socket qga --libvirt a", 2, "cannot be used with");
    guest.gives("status --socket qga --until join", 2, "--until");
    guest.gives("watch --proxmox 127.0.0.1:1 --vm 1", 2, "PROXMOX_VE_API_TOKEN");
    guest.gives("watch --proxmox 127.0.0.1:1 --vm 1 --proxmox-token-file absent", 2, "cannot read absent");
    guest.gives("status --socket absent", 4, "is the VM running");
}

#[test]
fn watch_ends_with_its_reader_although_the_status_never_changes() {
    let guest = Guest::showing(&document("running"));
    let mut watch = guest.command("watch --socket qga --timeout 20s").stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(watch.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    let closed = std::time::Instant::now();
    assert_eq!(watch.wait().unwrap().code(), Some(3));
    assert!(closed.elapsed().as_secs() < 10, "it outlives its reader");
}
