//! The virtio-serial port `io.joinagent.0`: one status a line, for as long as the host listens.
//!
//! The driver takes a write of up to 32 KiB whole or not at all, and no status is longer.

use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::time::Duration;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use tokio::net::unix::pipe::Receiver;
use tokio::sync::oneshot;
use tokio::time::sleep;

use super::pace::{FIRST_PAUSE, LONGEST_PAUSE, back_off};
use super::{Context, Feed};

const PORT: &str = "/dev/virtio-ports/io.joinagent.0";
/// Nothing that the host does with its end can make the agent spin.
const REST: Duration = Duration::from_millis(100);

pub(super) async fn run(context: &Context) {
    let (files, feed) = (&context.host.files, &context.feed);
    let (mut changes, mut failures) = (feed.current.subscribe(), 0u32);
    loop {
        while !files.exists(PORT) {
            feed.set_trouble(PORT, None);
            let _ = changes.changed().await;
        }
        let Err(error) = serve(&files.locate(PORT), feed).await;
        feed.set_trouble(PORT, Some(error.to_string()));
        failures = failures.saturating_add(1);
        sleep(back_off(FIRST_PAUSE, failures, LONGEST_PAUSE)).await;
    }
}

async fn serve(path: &std::path::Path, feed: &Feed) -> io::Result<std::convert::Infallible> {
    let mut port =
        OpenOptions::new().read(true).write(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(path)?;
    feed.set_trouble(PORT, None);
    let mut changes = feed.current.subscribe();
    loop {
        let line = changes.borrow_and_update().as_ref().map(|it| it.snapshot.to_json()).unwrap_or_default();
        match port.write_all(line.as_bytes()) {
            Ok(()) => tokio::select! {
                _ = changes.changed() => {}
                result = reader_leaves(&port) => result?,
            },
            Err(error) if error.kind() == ErrorKind::WouldBlock => reader_listens(&port).await?,
            Err(error) => return Err(error),
        }
        sleep(REST).await;
    }
}

/// What the host sends is thrown away.
async fn reader_leaves(port: &File) -> io::Result<()> {
    let input = Receiver::from_file_unchecked(port.try_clone()?)?;
    loop {
        input.readable().await?;
        match input.try_read(&mut [0; 256]) {
            Ok(0) => return Ok(()),
            Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
            // tokio keeps a hang-up for good, even if the next reader has come since.
            Err(_) if is_hung_up(&input) => return Ok(()),
            _ => sleep(REST).await,
        }
    }
}

fn is_hung_up(input: &Receiver) -> bool {
    let ready = futures_util::FutureExt::now_or_never(input.ready(tokio::io::Interest::READABLE));
    matches!(ready, Some(Ok(ready)) if ready.is_read_closed())
}

/// A port with no reader polls as hung up, so only a blocking write can wait for one without a timer.
/// That write is a space, which JSON ignores, on a thread that the agent's exit does not wait for.
async fn reader_listens(port: &File) -> io::Result<()> {
    let (mut port, (sender, receiver)) = (port.try_clone()?, oneshot::channel());
    let mut wait = move || {
        fcntl(&port, FcntlArg::F_SETFL(OFlag::empty()))?;
        port.write_all(b" ")?;
        fcntl(&port, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        Ok(())
    };
    std::thread::Builder::new()
        .stack_size(crate::host::THREAD_STACK_BYTES)
        .spawn(move || sender.send(wait()))?;
    receiver.await.map_err(io::Error::other)?
}
