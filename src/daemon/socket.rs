//! The local socket. Anyone may connect, to learn that the daemon runs; only its own user may ask.

use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};

use super::board::Board;
use super::inbox::Inbox;
use super::saved::Saved;
use super::watchers::notice_edits;
use crate::config::{self, Layer, Merged};
use crate::faults::Fault;
use crate::host::{Files, Host, PRIVATE, STATE_DIR};
use crate::platform::config_files::{JOIN_LAYER, Layers};

const PATH: &str = "/run/joinagent/socket";
/// The request of `join --again`, until the identity stage has taken it up.
pub(super) const AGAIN: &str = "/var/lib/joinagent/join-again";
const LARGEST_MESSAGE: u64 = 64 << 10;
pub const DRAIN_LIMIT: Duration = Duration::from_secs(3);
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// Notice any edit now, so that the status is not about settings that are gone.
    Sync,
    Retry,
    /// Answer once the queued reports have had a moment to leave.
    Drain,
    Join {
        layer: Option<String>,
        again: bool,
    },
}

/// `Err` is the reason for a refusal.
pub type Reply = Result<(), String>;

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
    tokio::time::timeout(PATIENCE, exchange).await?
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

pub(super) async fn serve(listener: UnixListener, host: &Host, board: &Board, inbox: &Inbox) {
    loop {
        let Ok((mut stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_secs(1)).await;
            continue;
        };
        let exchange = async {
            // Others' requests are not even read, so they cannot hold the socket up.
            let reply = match stream.peer_cred()?.uid() == nix::unistd::geteuid().as_raw() {
                true => handle(receive(&mut stream).await?, &host.files, board, inbox).await,
                false => Err("only root may do this; try sudo".to_owned()),
            };
            send(&mut stream, &reply).await
        };
        let _: Result<io::Result<()>, _> = tokio::time::timeout(Duration::from_secs(5), exchange).await;
    }
}

async fn handle(request: Request, files: &Files, board: &Board, inbox: &Inbox) -> Reply {
    if matches!(request, Request::Drain) {
        board.feed.outbox.drain(DRAIN_LIMIT).await;
        return Ok(());
    }
    let is_retry = !matches!(request, Request::Sync);
    if let Request::Join { layer, again } = request {
        if layer.is_some() && matches!(inbox.layers, Layers::Only(_)) {
            return Err("the agent was started with --config, and reads nothing but that file".to_owned());
        }
        accept_join(files, layer, again).map_err(|fault| crate::faults::printable(&fault.summary, 500))?;
        if again {
            board.start_over();
            inbox.post_edit();
        }
    }
    notice_edits(files, board, inbox);
    if is_retry {
        board.retry();
        inbox.post(|mail| mail.retry = true);
    }
    Ok(())
}

fn accept_join(files: &Files, layer: Option<String>, again: bool) -> Result<(), Fault> {
    let refuse = |summary: String| Err(Fault::new(crate::faults::Code::ConfigInvalid, summary));
    let mut layers = Layers::All.read(files)?;
    if let Some(text) = &layer {
        layers.retain(|it| it.name != JOIN_LAYER);
        layers.push(Layer { name: JOIN_LAYER.to_owned(), text: text.clone() });
    }
    let wanted = config::merge(&layers)?.settings;
    match Saved::load_own(files)?.filter(Saved::has_joined) {
        // Nothing is given up before the new join has what it needs.
        Some(_) if again => wanted.require_cluster()?,
        Some(saved) => {
            let joined = saved
                .settings
                .clone()
                .map(Merged::from_tree)
                .transpose()?
                .map(|it| it.settings)
                .unwrap_or_default();
            let is_elsewhere = wanted
                .cluster
                .server
                .zip(joined.cluster.server)
                .is_some_and(|(new, old)| new.host != old.host);
            if is_elsewhere || wanted.node.name.is_some_and(|name| Some(name.0) != saved.name) {
                let name = saved.node_name().unwrap_or_default();
                return refuse(format!(
                    "this machine has already joined as {name}, with another server or name; --again leaves that cluster and joins anew"
                ));
            }
            return Ok(());
        }
        None => {}
    }
    files.create_dir(STATE_DIR, 0o700)?;
    layer.map(|text| files.write(JOIN_LAYER, text, PRIVATE)).transpose()?;
    again.then(|| files.write(AGAIN, "", PRIVATE)).transpose()?;
    Ok(())
}
