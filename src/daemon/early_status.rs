//! The status of a boot that waits for a network. cloud-init may hold the daemon, D-Bus and the guest agent back
//! for minutes, so the early unit tells the console.

use std::time::Duration;

use super::context::NETWORK_GRACE;
use super::socket;
use super::status::StatusPublisher;
use crate::checks::no_address;
use crate::host::{Host, HostError, kernel, lock};
use crate::lifecycle::scheduler::Event;
use crate::platform::config_files::Layers;

const POLL: Duration = Duration::from_secs(1);

/// Returns once there is an address or a daemon, or the fault has been published.
pub async fn publish(host: &Host) -> Result<(), HostError> {
    let (files, due) = (&host.files, kernel::uptime() + NETWORK_GRACE);
    let fault = loop {
        tokio::time::sleep(POLL).await;
        let view = host.network.view().await?;
        match no_address(&view).filter(|_| !socket::is_running(files)) {
            Some(fault) if kernel::uptime() >= due => break fault.evidence_lines(view.describe()),
            Some(_) => {}
            None => return Ok(()),
        }
    };
    // The daemon's first stage waits for this lock, so its status is the later one.
    let _lock = lock::for_changes(files).await?;
    if !socket::is_running(files) {
        let status = StatusPublisher::new(host)?;
        status.configure(&Layers::All.merge(files).map(|it| it.settings).unwrap_or_default(), None);
        status.advance(Event::Woken);
        let outcome =
            fault.evidence("joinagent.service has not started, since the boot has not got that far").into();
        status.advance(Event::Finished { outcome, jitter: 0.0 });
    }
    Ok(())
}
