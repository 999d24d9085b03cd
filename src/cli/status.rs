use std::io::IsTerminal;
use std::time::Duration;

use super::{Exit, Output};
use crate::daemon::socket;
use crate::host::{Files, Host};
use crate::output::NOT_RUNNING;
use crate::report::status_file;
use crate::status::Snapshot;

#[derive(clap::Args)]
pub struct Arguments {
    /// Keep showing it as it changes
    #[arg(long)]
    watch: bool,
}

/// The running daemon's status. An old file does not count.
pub async fn current(files: &Files) -> Option<Snapshot> {
    match socket::is_running(files).then(|| status_file::read(files))? {
        None => socket::ask(files, &socket::Request::Status).await.ok()?.ok()?,
        snapshot => snapshot,
    }
}

pub fn render(snapshot: &Snapshot, out: Output) -> String {
    if out.is_json { snapshot.to_json() } else { out.screen(snapshot) }
}

fn show(snapshot: Option<&Snapshot>, files: &Files, out: Output) -> Exit {
    let Some(snapshot) = snapshot else {
        return match socket::is_running(files) {
            true => out.verdict(
                Exit::InProgress,
                "the agent runs, but cannot write its status; is /run full? Try as root",
            ),
            false => out.verdict(Exit::NotRunning, NOT_RUNNING),
        };
    };
    out.print(&render(snapshot, out));
    snapshot.state.into()
}

pub async fn run(arguments: &Arguments, host: &Host, out: Output) -> Exit {
    if !arguments.watch {
        return show(current(&host.files).await.as_ref(), &host.files, out);
    }
    let redraws = !out.is_json && std::io::stdout().is_terminal();
    let (mut shown, mut exit) = (None, Exit::NotRunning);
    while !out.is_closed() {
        let snapshot = current(&host.files).await;
        if redraws || shown.as_ref() != Some(&snapshot) {
            out.print(if redraws { "\x1b[H\x1b[2J" } else { "" });
            exit = show(snapshot.as_ref(), &host.files, out);
            shown = Some(snapshot);
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    exit
}
