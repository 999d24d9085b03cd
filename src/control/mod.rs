//! The operator's side: the control endpoint, and the readers of a guest's status.

mod cluster;
mod endpoint;
mod inventory;
mod membership;
mod proxmox;
mod readers;
mod refusal;
mod stored;

use std::io::{self, Read};
use std::path::Path;
use std::process::ExitCode;
use std::sync::{Mutex, MutexGuard, PoisonError};

use clap::{Parser, Subcommand};

use crate::output::{Output, run_to_exit};
use refusal::Refusal;

/// Shows joining nodes from outside: through their hypervisor, or through the reports that they send.
#[derive(Parser)]
#[command(name = "joinagent-control", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Show one VM's status, read through its guest agent
    Status(readers::Arguments),
    /// Follow one VM's join through its guest agent, and block until the verdict
    Watch(readers::WatchArguments),
    /// Run the control endpoint
    Serve(Box<endpoint::ServeArguments>),
    /// List the machines that have reported to a control endpoint
    Machines(endpoint::MachinesArguments),
    /// Make a control endpoint forget a machine and its history; the cluster is not changed
    Forget(endpoint::ForgetArguments),
}

/// The `joinagent-control` program.
pub fn control_main() -> ExitCode {
    let cli = Cli::parse();
    let out = Output::new("joinagent-control", cli.json);
    run_to_exit(out, async {
        match cli.command {
            Command::Status(arguments) => readers::status(&arguments, out).await,
            Command::Watch(arguments) => readers::watch(&arguments, out).await,
            Command::Serve(arguments) => endpoint::serve(&arguments, out).await,
            Command::Machines(arguments) => endpoint::machines(&arguments, out).await,
            Command::Forget(arguments) => endpoint::forget(&arguments, out).await,
        }
    })
}

/// Unlike the agent's reads, it waits for a pipe, such as a shell's `<(...)`.
fn read_up_to(path: &Path, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(limit as u64).read_to_end(&mut bytes).map(|_| bytes)
}

fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}
