use super::config::Source;
use super::{Exit, Output};
use crate::host::Host;
use crate::{daemon, report};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    source: Source,
}

pub async fn run(arguments: &Arguments, host: Host, out: Output) -> Exit {
    if let Err(exit) = arguments.source.load_for_diagnosis(&host, out) {
        return exit;
    }
    report::start_logging();
    match daemon::run(host, arguments.source.layers()).await {
        Ok(()) => Exit::Success,
        Err(error) => out.error(Exit::Failed, error),
    }
}
