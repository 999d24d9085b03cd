//! The control endpoint.

use crate::cli::output::{Exit, Output};

#[derive(clap::Args)]
pub struct ServeArguments {}

#[derive(clap::Args)]
pub struct MachinesArguments {}

pub async fn serve(_: &ServeArguments, out: Output) -> Exit {
    out.error(Exit::WrongCall, "not available in this build")
}

pub async fn machines(_: &MachinesArguments, out: Output) -> Exit {
    out.error(Exit::WrongCall, "not available in this build")
}
