//! How the commands of both programs print and end.

use std::io::{IsTerminal, Write};
use std::process::ExitCode;

use serde_json::json;

use crate::faults::printable;
use crate::host::THREAD_STACK_BYTES;
use crate::status::{Line, Palette, Severity, Snapshot, State, screen};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    Success = 0,
    Failed = 1,
    WrongCall = 2,
    InProgress = 3,
    NotRunning = 4,
    /// A real exit code: some callers take death by a signal for success.
    Terminated = 143,
}

impl From<State> for Exit {
    fn from(state: State) -> Exit {
        match state {
            State::Ready => Exit::Success,
            State::Failed | State::Degraded => Exit::Failed,
            State::Idle | State::Running | State::Waiting => Exit::InProgress,
        }
    }
}

pub const NOT_RUNNING: &str = "the agent is not running; start it with: systemctl start joinagent";

#[derive(Clone, Copy)]
pub struct Output {
    program: &'static str,
    pub is_json: bool,
    pub palette: Palette,
}

impl Output {
    pub fn new(program: &'static str, is_json: bool) -> Output {
        let is_unwanted = std::env::var_os("NO_COLOR").is_some_and(|it| !it.is_empty())
            || std::env::var_os("TERM").is_some_and(|it| it == "dumb");
        Output {
            program,
            is_json,
            palette: Palette { colour: std::io::stdout().is_terminal() && !is_unwanted },
        }
    }

    /// A reader that has gone, such as `head`, is no error.
    pub fn print(self, text: &str) {
        let mut stdout = std::io::stdout();
        let _ = stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush());
    }

    /// Whether stdout's reader has gone, which a command that has nothing to print would never learn.
    pub fn is_closed(self) -> bool {
        use nix::poll::{PollFd, PollFlags, poll};
        let stdout = std::io::stdout();
        poll(&mut [PollFd::new(std::os::fd::AsFd::as_fd(&stdout), PollFlags::empty())], 0u8)
            .is_ok_and(|ready| ready > 0)
    }

    pub fn json(self, value: &impl serde::Serialize) {
        self.print(
            &(crate::status::ascii_json(&serde_json::to_string_pretty(value).unwrap_or_default()) + "\n"),
        );
    }

    pub fn screen(self, snapshot: &Snapshot) -> String {
        // `updated` is cut to whole seconds.
        let age = humantime::parse_rfc3339(&snapshot.updated).ok().and_then(|updated| updated.elapsed().ok());
        screen(snapshot, age.map_or(0.0, |age| (age.as_secs_f64() - 1.0).max(0.0)), self.palette)
    }

    pub fn narrate(self, lines: Vec<Line>) {
        let is_told = |line: &Line| line.severity > Severity::Progress || !line.text.ends_with(": started");
        lines.into_iter().filter(is_told).for_each(|line| self.aside(&line.text));
    }

    /// A line of progress, for which JSON has no place.
    pub fn aside(self, text: &str) {
        if !self.is_json {
            self.print(&format!("{text}\n"));
        }
    }

    /// The reason for an exit, on stdout: autoscalers keep nothing else.
    pub fn verdict(self, exit: Exit, reason: impl ToString) -> Exit {
        let reason = printable(&reason.to_string(), 1000);
        match (self.is_json, exit) {
            (true, Exit::Success) => self.json(&json!({"message": reason})),
            (true, _) => self.json(&json!({"error": reason})),
            (false, _) => self.print(&format!("{reason}\n")),
        }
        exit
    }

    pub fn error(self, exit: Exit, reason: impl ToString) -> Exit {
        if self.is_json {
            return self.verdict(exit, reason);
        }
        let _ = writeln!(std::io::stderr(), "{}: {}", self.program, printable(&reason.to_string(), 1000));
        exit
    }
}

pub fn run_to_exit(out: Output, command: impl Future<Output = Exit>) -> ExitCode {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .thread_stack_size(THREAD_STACK_BYTES)
        .build();
    let exit = match runtime {
        Ok(runtime) => runtime.block_on(command),
        Err(error) => out.error(Exit::Failed, error),
    };
    ExitCode::from(exit as u8)
}
