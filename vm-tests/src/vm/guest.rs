//! Commands and files in the guest, through the real qemu-ga.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::Vm;
use super::channel::Channel;
use crate::{Error, Result, wait};

const CHUNK: usize = 1 << 20;

#[derive(Debug)]
pub struct Output {
    /// 128 plus the signal's number if a signal ended it.
    pub code: i64,
    pub stdout: String,
    pub stderr: String,
}

impl Vm {
    /// Runs a `sh -e` script as root and gives its trimmed output; any exit but 0 is an error.
    pub fn run(&self, script: &str) -> Result<String> {
        let Output { code, stdout, stderr } = self.exec(script)?;
        if code != 0 {
            let command = format!("{}: {script}", self.name());
            return Err(Error::Command { command, status: format!("exit {code}"), output: stdout + &stderr });
        }
        Ok(stdout.trim().to_owned())
    }

    /// Runs a `sh -e` script as root, whatever its exit.
    pub fn exec(&self, script: &str) -> Result<Output> {
        // qemu-ga logs arguments. On stdin, a script cannot put a token or a searched text in the journal.
        let request = json!({
            "path": "/bin/sh",
            "arg": ["-ec", "eval \"$(cat)\""],
            "input-data": BASE64_STANDARD.encode(script),
            "capture-output": true,
        });
        let mut channel = self.guest_agent()?;
        let process = channel.call("guest-exec", request)?;
        let progress = || {
            self.ensure_running()?;
            channel.call("guest-exec-status", process.clone())
        };
        let end = wait::until(&format!("`{script}` to end"), progress, |status| status["exited"] == true)?;
        Ok(Output {
            code: end["exitcode"].as_i64().unwrap_or_else(|| 128 + end["signal"].as_i64().unwrap_or(0)),
            stdout: String::from_utf8_lossy(&decode(&end["out-data"])?).into_owned(),
            stderr: String::from_utf8_lossy(&decode(&end["err-data"])?).into_owned(),
        })
    }

    /// Much cheaper than running `cat`.
    pub fn read(&self, path: &str) -> Result<String> {
        let mut contents = Vec::new();
        self.with_file(path, "r", |channel, handle| {
            loop {
                let part = channel.call("guest-file-read", json!({"handle": handle, "count": CHUNK / 16}))?;
                contents.extend(decode(&part["buf-b64"])?);
                if part["eof"] == true || part["count"] == 0 {
                    return Ok(());
                }
            }
        })?;
        Ok(String::from_utf8_lossy(&contents).into_owned())
    }

    /// Truncates and then writes, as Proxmox does, so the guest may see the file half-written.
    pub fn write(&self, path: &str, contents: impl AsRef<[u8]>) -> Result {
        self.with_file(path, "w", |channel, handle| {
            contents.as_ref().chunks(CHUNK).try_for_each(|part| {
                let request = json!({"handle": handle, "buf-b64": BASE64_STANDARD.encode(part)});
                channel.call("guest-file-write", request).map(drop)
            })
        })
    }

    /// Holds the file systems still and whole, as a hypervisor does to clone a running VM.
    pub fn while_frozen<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.guest_agent()?.call("guest-fsfreeze-freeze", json!({}))?;
        let outcome = work();
        self.guest_agent()?.call("guest-fsfreeze-thaw", json!({})).and(outcome)
    }

    pub fn wait_for_guest_agent(&self) -> Result {
        let answer = || self.guest_agent_within(Duration::from_secs(2)).map(drop);
        wait::until(&format!("the guest agent of {}", self.name()), answer, |()| true)
    }

    pub(super) fn guest_agent_within(&self, patience: Duration) -> Result<Channel> {
        self.ensure_running()?;
        let socket = self.wiring.second_guest_agent.as_ref().unwrap_or(&self.wiring.guest_agent);
        Channel::to_guest_agent(socket, patience)
    }

    fn guest_agent(&self) -> Result<Channel> {
        self.guest_agent_within(Duration::from_secs(30))
    }

    fn with_file(&self, path: &str, mode: &str, work: impl FnOnce(&mut Channel, &Value) -> Result) -> Result {
        let mut channel = self.guest_agent()?;
        let handle = channel.call("guest-file-open", json!({"path": path, "mode": mode}))?;
        let outcome = work(&mut channel, &handle);
        outcome.and(channel.call("guest-file-close", json!({"handle": handle})).map(drop))
    }
}

/// qemu-ga leaves out a field that would be empty.
fn decode(field: &Value) -> Result<Vec<u8>> {
    Ok(BASE64_STANDARD.decode(field.as_str().unwrap_or_default())?)
}
