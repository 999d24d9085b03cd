//! The command line: parsing, printing and exit codes.

mod apply;
mod bundle;
mod changes;
mod config;
mod doctor;
mod early;
mod explain;
mod faults;
mod join;
mod leave;
mod retry;
mod run;
mod seal;
mod setup;
mod status;
#[cfg(test)]
mod tests;
mod wait;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::host::Host;
use crate::output::{Exit, Output, run_to_exit};
use crate::template::TemplateError;

/// Joins this machine to its Kubernetes cluster, repairs known faults, and says what it is doing.
#[derive(Parser)]
#[command(name = "joinagent", version, after_help = EXIT_CODES)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

const EXIT_CODES: &str =
    "Exit codes: 0 ready, 1 failed or degraded, 2 wrong call, 3 at work or idle, 4 the agent is not running.";

#[derive(Subcommand)]
enum Command {
    /// Show the stages, the fault and its remedy, and the repairs made
    Status(status::Arguments),
    /// Show progress, and block until the verdict
    Wait(wait::Arguments),
    /// Hand a server and token, or a pasted join line, to the agent; then wait
    Join(join::Arguments),
    /// Bring a joined node to its edited settings, with no rejoin
    Apply(apply::Arguments),
    /// Drain this node, take it out of its cluster, and take back what joinagent changed
    Leave(leave::Arguments),
    /// Recheck now, and start the deadline again
    Retry,
    /// Run the checks now; needs no daemon
    Doctor(doctor::Arguments),
    /// List what joinagent has changed on this machine and not taken back
    Changes,
    /// Name the faults in a log
    Explain(explain::Arguments),
    /// List the faults, or describe one
    Faults(faults::Arguments),
    /// Write an archive of status, checks and logs, with secrets masked
    Bundle(bundle::Arguments),
    /// Check or show the configuration, or print its schema
    Config(config::Arguments),
    /// Install this program and its units, where there is no package
    Setup(setup::Arguments),
    /// Prepare this disk for cloning
    Seal(seal::Arguments),
    /// The daemon, started by joinagent.service
    Run(run::Arguments),
    /// A clone's first steps, started by joinagent-early.service
    Early,
}

/// The `joinagent` program.
pub fn agent_main() -> ExitCode {
    let cli = Cli::parse();
    let out = Output::new("joinagent", cli.json);
    let host = Host::at(
        std::env::var_os("JOINAGENT_ROOT")
            .filter(|root| !root.is_empty())
            .map_or_else(|| "/".into(), PathBuf::from),
    );
    run_to_exit(out, dispatch(cli.command, &host, out))
}

async fn dispatch(command: Command, host: &Host, out: Output) -> Exit {
    match command {
        // Left to the daemon, a refusal would never come while it is down.
        Command::Join(_) if !host.files.is_ours() => out.verdict(Exit::WrongCall, TemplateError::NotRoot),
        Command::Apply(_) | Command::Leave(_) | Command::Retry | Command::Run(_) | Command::Changes
            if !host.files.is_ours() =>
        {
            out.error(Exit::WrongCall, TemplateError::NotRoot)
        }
        Command::Status(arguments) => status::run(&arguments, host, out).await,
        Command::Wait(arguments) => wait::run(&arguments, host, out).await,
        Command::Join(arguments) => join::run(&arguments, host, out).await,
        Command::Apply(arguments) => apply::run(&arguments, host, out).await,
        Command::Leave(arguments) => leave::run(&arguments, host, out).await,
        Command::Retry => retry::run(host, out).await,
        Command::Doctor(arguments) => doctor::run(&arguments, host, out).await,
        Command::Changes => changes::run(host, out),
        Command::Explain(arguments) => explain::run(&arguments, out),
        Command::Faults(arguments) => faults::run(&arguments, out),
        Command::Bundle(arguments) => bundle::run(&arguments, host, out).await,
        Command::Config(arguments) => config::run(&arguments, host, out),
        Command::Setup(arguments) => setup::run(&arguments, host, out).await,
        Command::Seal(arguments) => seal::run(&arguments, host, out).await,
        Command::Early => early::run(host, out).await,
        Command::Run(arguments) => run::run(&arguments, host.clone(), out).await,
    }
}
