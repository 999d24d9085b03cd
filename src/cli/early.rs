use super::{Exit, Output};
use crate::daemon::early_status;
use crate::host::Host;
use crate::template::early;

pub async fn run(host: &Host, out: Output) -> Exit {
    match early::run(&host.files).await {
        Ok(done) => {
            if out.is_json || !done.is_empty() {
                out.verdict(Exit::Success, done.join("; "));
            }
            crate::report::start_logging();
            // Neither is needed for the boot to go on.
            let _ = tokio::join!(biased; early::give_head_start(host), early_status::publish(host));
            Exit::Success
        }
        Err(error) => super::seal::refuse(&error, out),
    }
}
