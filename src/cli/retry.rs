use super::{Exit, Output};
use crate::daemon::socket::{self, Request};
use crate::host::Host;
use crate::output::NOT_RUNNING;

pub async fn run(host: &Host, out: Output) -> Exit {
    match socket::ask(&host.files, &Request::Retry).await {
        Ok(Ok(_)) => out.verdict(Exit::Success, "rechecking now; follow it with: joinagent wait"),
        Ok(Err(refusal)) => out.error(Exit::WrongCall, refusal),
        Err(error) if socket::is_running(&host.files) => {
            out.error(Exit::Failed, format!("the agent does not answer: {error}"))
        }
        Err(_) => out.error(Exit::NotRunning, NOT_RUNNING),
    }
}
