use super::{Exit, Output};
use crate::host::Host;
use crate::template::early;

pub async fn run(host: &Host, out: Output) -> Exit {
    match early::run(&host.files).await {
        Ok(done) => {
            for line in done {
                out.verdict(Exit::Success, line);
            }
            Exit::Success
        }
        Err(error) => super::seal::refuse(&error, out),
    }
}
