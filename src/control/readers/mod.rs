//! A guest's status, read from its host.

use crate::cli::output::{Exit, Output};

#[derive(clap::Args)]
pub struct Arguments {}

pub async fn status(_: &Arguments, out: Output) -> Exit {
    out.error(Exit::WrongCall, "not available in this build")
}

pub async fn watch(_: &Arguments, out: Output) -> Exit {
    out.error(Exit::WrongCall, "not available in this build")
}
