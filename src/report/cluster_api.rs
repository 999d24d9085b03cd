//! The file by which Cluster API's infrastructure providers tell that a bootstrap has succeeded.

use super::Update;
use crate::host::{HostError, PUBLIC};
use crate::status::State;

const PATH: &str = "/run/cluster-api/bootstrap-success.complete";

/// The file is about the bootstrap, so later trouble does not take it back.
pub(super) fn publish(update: &Update<'_>) -> Result<(), HostError> {
    if update.settings.report.cluster_api.0 && update.snapshot.state == State::Ready {
        update.files.write(PATH, "success\n", PUBLIC)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::faults::Stage;
    use crate::report::testing::Bench;
    use crate::status::Draft;

    #[test]
    fn it_is_written_on_request_and_only_for_success() {
        for (switch, state, is_written) in
            [(true, State::Ready, true), (true, State::Degraded, false), (false, State::Ready, false)]
        {
            let bench = Bench::new(&format!("report: {{cluster_api: {switch}}}"));
            bench.publish(Draft::sample(state, Stage::Finish, Vec::new()));
            assert_eq!(bench.scratch.host.files.exists(PATH), is_written);
        }
    }
}
