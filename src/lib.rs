//! Joins a cloned VM to a Kubernetes cluster. `docs/architecture.md` explains the layout.
//!
//! The product's interface is its commands, files and status document, not this library.

// A fault is made once per failed attempt, so boxing it would buy nothing.
#![allow(clippy::result_large_err)]

mod bootstrap;
mod checks;
mod cli;
mod cluster;
mod config;
mod control;
mod daemon;
mod faults;
mod host;
mod kube;
mod platform;
mod report;
mod status;

pub use cli::agent_main;
pub use control::control_main;
