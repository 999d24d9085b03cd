//! Joins a cloned VM to a Kubernetes cluster. `docs/design/architecture.md` explains the layout.
//!
//! The product's interface is its commands, files and status document, not this library.

// A fault is made once per failed attempt, so boxing it would buy nothing.
#![allow(clippy::result_large_err)]
// Some shared code serves only the operator's program. The default build still finds what nothing uses.
#![cfg_attr(not(feature = "control"), allow(dead_code, unused_imports))]

mod changes;
mod checks;
mod cli;
mod config;
#[cfg(feature = "control")]
mod control;
mod daemon;
mod distro;
mod facts;
mod faults;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod host;
mod kube;
mod lifecycle;
mod output;
mod platform;
#[cfg(test)]
mod properties;
mod report;
mod runtime;
mod state;
mod status;
mod template;

pub use cli::agent_main;
pub use config::schema as config_schema;
#[cfg(feature = "control")]
pub use control::control_main;

/// Each program's command line, from which the packages' manual pages and completions are made.
pub fn command_lines() -> Vec<clap::Command> {
    use clap::CommandFactory;
    vec![
        cli::Cli::command(),
        #[cfg(feature = "control")]
        control::Cli::command(),
    ]
}
