use super::{Exit, Output};
use crate::host::Host;
use crate::template::early;

pub async fn run(host: &Host, out: Output) -> Exit {
    match early::run(&host.files).await {
        Ok(done) => {
            if out.is_json || !done.is_empty() {
                out.verdict(Exit::Success, done.join("; "));
            }
            early::give_head_start(host).await;
            Exit::Success
        }
        Err(error) => super::seal::refuse(&error, out),
    }
}
