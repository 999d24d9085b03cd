//! The local socket. Anyone may connect, to learn that the daemon runs; only its own user may ask.

use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};

use super::context::Context;
use super::request::accept_join;
use super::watchers::notice_edits;
use crate::host::Files;
use crate::platform::config_files::Layers;
use crate::status::Snapshot;

const PATH: &str = "/run/joinagent/socket";

const LARGEST_MESSAGE: u64 = 64 << 10;
pub const DRAIN_TIMEOUT: Duration = Duration::from_secs(3);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// Notice any edit now, so that the status is not about settings that are gone. A member also makes a new pass.
    Sync,
    /// The status, once that pass has ended.
    Fresh,
    Retry,
    /// `joinagent leave` has recorded its intent, and wants the lock.
    Leave,
    /// For when the status file cannot be written.
    Status,
    /// Answer once the queued reports have had a moment to leave.
    Drain,
    Join {
        layer: Option<String>,
        again: bool,
    },
}

/// `Err` is the reason for a refusal.
pub type Reply = Result<Option<Snapshot>, String>;

pub fn is_running(files: &Files) -> bool {
    // A confined guest agent may be denied the socket; that says nothing against the daemon.
    let error = std::os::unix::net::UnixStream::connect(files.locate(PATH)).err().map(|error| error.kind());
    !matches!(error, Some(ErrorKind::NotFound | ErrorKind::ConnectionRefused))
}

pub async fn ask(files: &Files, request: &Request) -> io::Result<Reply> {
    let exchange = async {
        let mut stream = UnixStream::connect(files.locate(PATH)).await?;
        // A refusal may come, and the socket close, before the request is through.
        let _ = send(&mut stream, request).await;
        receive(&mut stream).await
    };
    tokio::time::timeout(REQUEST_TIMEOUT, exchange).await?
}

async fn send(stream: &mut UnixStream, message: &impl Serialize) -> io::Result<()> {
    stream.write_all(&serde_json::to_vec(message)?).await?;
    stream.shutdown().await
}

async fn receive<T: serde::de::DeserializeOwned>(stream: &mut UnixStream) -> io::Result<T> {
    let mut bytes = Vec::new();
    let read = stream.take(LARGEST_MESSAGE).read_to_end(&mut bytes).await;
    serde_json::from_slice(&bytes).map_err(|_| read.err().unwrap_or_else(|| ErrorKind::UnexpectedEof.into()))
}

pub(super) fn listen(files: &Files) -> io::Result<UnixListener> {
    files.remove(PATH).map_err(io::Error::other)?;
    let listener = UnixListener::bind(files.locate(PATH))?;
    std::fs::set_permissions(files.locate(PATH), std::fs::Permissions::from_mode(0o666))?;
    Ok(listener)
}

pub(super) async fn serve(listener: UnixListener, context: &Context) {
    loop {
        let Ok((mut stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_secs(1)).await;
            continue;
        };
        let exchange = async {
            // Others' requests are not even read, so they cannot hold the socket up.
            let reply = match stream.peer_cred()?.uid() == nix::unistd::geteuid().as_raw() {
                true => handle(receive(&mut stream).await?, context).await,
                false => Err("only root may do this; try sudo".to_owned()),
            };
            send(&mut stream, &reply).await
        };
        let _: Result<io::Result<()>, _> = tokio::time::timeout(Duration::from_secs(5), exchange).await;
    }
}

async fn handle(request: Request, context: &Context) -> Reply {
    let Context { status, events, applier, .. } = context;
    let is_retry = !matches!(request, Request::Sync);
    match request {
        Request::Status => return Ok(Some(status.snapshot())),
        Request::Fresh => return Ok(events.is_fresh().then(|| status.snapshot())),
        Request::Leave => {
            events.post_edit();
            return Ok(None);
        }
        Request::Drain => {
            if let Some(feed) = &status.feed {
                feed.outbox.drain(DRAIN_TIMEOUT).await;
            }
            return Ok(None);
        }
        Request::Join { layer: Some(_), .. } if matches!(events.layers, Layers::Only(_)) => {
            return Err("the agent was started with --config, and reads nothing but that file".to_owned());
        }
        Request::Join { layer, again } => {
            accept_join(applier, layer, again)
                .await
                .map_err(|it| crate::faults::printable(&it.summary, 500))?;
            if again {
                status.start_over();
                events.post_edit();
            }
        }
        Request::Sync | Request::Retry => {}
    }
    if status.has_been_ready() {
        events.post(|pending| pending.refresh = true);
    }
    notice_edits(&applier.host.files, status, events);
    if is_retry {
        status.retry();
        events.post(|pending| pending.retry = true);
    }
    Ok(None)
}
