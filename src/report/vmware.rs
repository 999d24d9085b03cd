//! `guestinfo.joinagent.status`, which vSphere shows among the VM's extra configuration.

use super::Context;
use super::feed::Current;
use crate::host::vmware;

const KEY: &str = "guestinfo.joinagent.status";

/// A request to the host may have 64 KiB, twice the largest status.
pub(super) async fn run(context: &Context) {
    let files = &context.host.files;
    let write = async |current: &Current| match vmware::is_present(files) {
        true => vmware::set(files, KEY, current.snapshot.to_json().trim_end()).await,
        false => Ok(()),
    };
    context.feed.keep_current(KEY, write).await;
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::faults::Stage;
    use crate::report::testing::{Bench, until};

    #[tokio::test]
    async fn a_failing_tool_is_a_warning_until_the_newest_status_is_set() {
        let bench = Bench::new("");
        let files = &bench.scratch.host.files;
        vmware::install_stand_in(&bench.scratch, "vmware-rpctool");
        // The stand-in cannot make its directory.
        bench.scratch.write("/guestinfo", "");
        bench.reach(Stage::Host);
        let steps = async {
            until(|| bench.trouble().contains(KEY)).await;
            files.remove("/guestinfo").unwrap();
            let newest = bench.reach(Stage::Join).to_json();
            until(|| files.peek("/guestinfo/joinagent.status").as_deref() == Some(newest.trim_end())).await;
            until(|| bench.trouble().is_empty()).await;
        };
        bench.beside(steps).await;
    }
}
