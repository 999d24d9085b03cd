//! Other programs, run with a time limit and with bounded output.

use std::collections::VecDeque;
use std::fmt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::{Child, Command};

use super::{FileView, HostError};

const SEARCH_PATH: [&str; 8] = [
    "/usr/local/sbin",
    "/usr/local/bin",
    "/usr/sbin",
    "/usr/bin",
    "/sbin",
    "/bin",
    "/opt/bin",
    "/opt/rke2/bin",
];
const LARGEST_STDOUT: usize = 1 << 20;
const TAIL_BYTES: usize = 16 << 10;
/// A daemon that the program left behind may hold its pipes open for ever.
const PIPE_GRACE: Duration = Duration::from_millis(200);
const NOT_INHERITED: [&str; 4] = ["NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID", "JOURNAL_STREAM"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Exit(i32),
    Signal(i32),
    TimedOut(Duration),
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Ending::Exit(code) => write!(f, "exited with status {code}"),
            Ending::Signal(signal) => write!(f, "was killed by signal {signal}"),
            Ending::TimedOut(limit) => write!(f, "timed out after {}", humantime::format_duration(*limit)),
        }
    }
}

pub struct Output {
    pub ending: Ending,
    /// The first MiB.
    pub stdout: String,
    /// The last lines of stdout and stderr together.
    pub last_lines: Vec<String>,
}

impl Output {
    pub fn succeeded(&self) -> bool {
        self.ending == Ending::Exit(0)
    }
}

pub fn last(lines: &[String], count: usize) -> &[String] {
    &lines[lines.len().saturating_sub(count)..]
}

/// Where a program is installed: some systems keep `/usr` read-only.
pub fn bin_dir(files: &FileView) -> &'static str {
    let is_writable =
        nix::unistd::access(&files.locate("/usr/local/bin"), nix::unistd::AccessFlags::W_OK).is_ok();
    if is_writable { "/usr/local/bin" } else { "/opt/bin" }
}

/// The path of a program. The service's `PATH` lacks directories where people put these.
pub fn find(files: &FileView, name: &str) -> Option<String> {
    let is_program = |path: &String| {
        files.locate(path).metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0)
    };
    if name.starts_with('/') {
        return Some(name.to_owned()).filter(is_program);
    }
    SEARCH_PATH.iter().map(|dir| format!("{dir}/{name}")).find(is_program)
}

pub struct Program {
    name: String,
    command: Command,
    limit: Duration,
}

impl Program {
    pub fn new(files: &FileView, name: &str, arguments: &[&str]) -> Result<Program, HostError> {
        let path = find(files, name).ok_or_else(|| HostError::NoProgram(name.to_owned()))?;
        let mut command = Command::new(files.locate(&path));
        // Programs such as modprobe are links, and act on the name that they were called by.
        command.arg0(&path).args(arguments);
        Ok(Program::of(name, command, files))
    }

    /// `-e` makes a script of several lines stop at the first that fails.
    pub fn shell(files: &FileView, script: &str) -> Program {
        let mut command = Command::new("/bin/sh");
        command.args(["-e", "-c", script]);
        Program::of("sh", command, files)
    }

    fn of(name: &str, mut command: Command, files: &FileView) -> Program {
        command.current_dir(files.locate("/")).env("PATH", SEARCH_PATH.join(":")).env("LC_ALL", "C.UTF-8");
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        for name in NOT_INHERITED {
            command.env_remove(name);
        }
        Program { name: name.to_owned(), command, limit: Duration::from_secs(60) }
    }

    pub fn limit(mut self, limit: Duration) -> Program {
        self.limit = limit;
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Program {
        self.command.env(name, value);
        self
    }

    pub fn spawn(&mut self) -> Result<Running, HostError> {
        self.command.spawn().map(Running).map_err(HostError::file("run", &self.name))
    }

    pub async fn run(mut self) -> Result<Output, HostError> {
        let mut running = self.spawn()?;
        let (stdout_pipe, stderr_pipe) = (running.0.stdout.take(), running.0.stderr.take());
        let (mut stdout, tail) = (Vec::new(), std::cell::RefCell::new(Tail::default()));
        let ending = {
            let keep_stdout = |chunk: &[u8]| {
                stdout.extend(&chunk[..chunk.len().min(LARGEST_STDOUT - stdout.len())]);
                tail.borrow_mut().push(chunk);
            };
            let both = futures_util::future::join(
                drain(stdout_pipe, keep_stdout),
                drain(stderr_pipe, |it| tail.borrow_mut().push(it)),
            );
            let mut pipes = std::pin::pin!(futures_util::FutureExt::fuse(both));
            let mut exit = std::pin::pin!(tokio::time::timeout(self.limit, running.0.wait()));
            let waited = tokio::select! {
                _ = &mut pipes => exit.await,
                waited = &mut exit => {
                    let _ = tokio::time::timeout(PIPE_GRACE, pipes).await;
                    waited
                }
            };
            match waited {
                Err(_) => Ending::TimedOut(self.limit),
                Ok(status) => {
                    let status = status.map_err(HostError::file("wait for", &self.name))?;
                    status.code().map_or(Ending::Signal(status.signal().unwrap_or_default()), Ending::Exit)
                }
            }
        };
        Ok(Output {
            ending,
            stdout: String::from_utf8_lossy(&stdout).into_owned(),
            last_lines: tail.take().lines(),
        })
    }

    /// The stdout of a run that succeeded.
    pub async fn stdout(self) -> Result<String, HostError> {
        let program = self.name.clone();
        match self.run().await? {
            output if output.succeeded() => Ok(output.stdout),
            mut output => {
                Err(HostError::Program { program, ending: output.ending, last_line: output.last_lines.pop() })
            }
        }
    }
}

/// A child that is killed, with all that it started, if it is dropped before it has ended.
pub struct Running(pub(super) Child);

impl Drop for Running {
    fn drop(&mut self) {
        // There is no id once the child has been reaped, so a reused one is never hit.
        if let Some(id) = self.0.id().and_then(|id| i32::try_from(id).ok()) {
            let _ = killpg(Pid::from_raw(id), Signal::SIGKILL);
        }
    }
}

async fn drain(pipe: Option<impl AsyncRead + Unpin>, mut keep: impl FnMut(&[u8])) {
    let (Some(mut pipe), mut chunk) = (pipe, vec![0; TAIL_BYTES]) else { return };
    while let Ok(length @ 1..) = pipe.read(&mut chunk).await {
        keep(&chunk[..length]);
    }
}

#[derive(Default)]
struct Tail {
    bytes: VecDeque<u8>,
    is_cut: bool,
}

impl Tail {
    fn push(&mut self, chunk: &[u8]) {
        self.bytes.extend(chunk);
        let excess = self.bytes.len().saturating_sub(TAIL_BYTES);
        self.is_cut |= excess > 0;
        self.bytes.drain(..excess);
    }

    fn lines(mut self) -> Vec<String> {
        let text = String::from_utf8_lossy(self.bytes.make_contiguous());
        // The end of a secret in a cut line could no longer be recognised and masked.
        let lines = text.split(['\n', '\r']).skip(self.is_cut.into());
        lines.filter(|line| !line.trim().is_empty()).map(str::to_owned).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::fake::Scratch;

    #[tokio::test]
    async fn endless_output_is_bounded_and_its_end_is_kept() {
        let scratch = Scratch::new();
        let output = Program::shell(&scratch.host.files, "seq 1 1000000; exit 3").run().await.unwrap();
        assert_eq!(output.ending, Ending::Exit(3));
        assert_eq!(last(&output.last_lines, 1), ["1000000"]);
        assert!(output.stdout.len() == LARGEST_STDOUT && output.last_lines.len() < 3000);
    }

    #[tokio::test]
    async fn a_time_out_ends_the_whole_process_group() {
        let scratch = Scratch::new();
        let limit = Duration::from_secs(2);
        let output = Program::shell(&scratch.host.files, "sleep 600 & echo $!; wait")
            .limit(limit)
            .run()
            .await
            .unwrap();
        assert_eq!(output.ending, Ending::TimedOut(limit));
        let is_alive = || {
            std::fs::read_to_string(format!("/proc/{}/stat", output.stdout.trim()))
                .is_ok_and(|it| !it.contains(") Z"))
        };
        for _ in 0..300 {
            if !is_alive() {
                return;
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        panic!("the grandchild is still running");
    }

    #[tokio::test]
    async fn a_daemon_left_behind_does_not_hold_up_the_result() {
        let scratch = Scratch::new();
        let output = Program::shell(&scratch.host.files, "sleep 600 & echo $!").run().await.unwrap();
        assert!(output.succeeded());
        nix::sys::signal::kill(Pid::from_raw(output.stdout.trim().parse().unwrap()), Signal::SIGKILL)
            .unwrap();
    }
}
