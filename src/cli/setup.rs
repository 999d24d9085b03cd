use std::path::Path;

use super::seal::{Image, refuse, show};
use super::{Exit, Output};
use crate::host::Host;
use crate::template::setup;

#[derive(clap::Args)]
pub struct Arguments {
    /// Where the program goes [default: /usr/local/bin, or /opt/bin if that is read-only]
    #[arg(long, value_name = "DIR")]
    bin_dir: Option<String>,
    #[command(flatten)]
    image: Image,
}

pub async fn run(arguments: &Arguments, host: &Host, out: Output) -> Exit {
    let this_program = Path::new("/proc/self/exe");
    match setup::install(&arguments.image.or(host), this_program, arguments.bin_dir.as_deref()).await {
        Ok(done) => {
            show(
                &done,
                &[],
                "for a template, run `joinagent seal` next; to join this machine: systemctl start joinagent",
                out,
            );
            Exit::Success
        }
        Err(error) => refuse(&error, out),
    }
}
