//! One look at a guest: the status of the agent that runs there now, and no other.

use super::document::Document;
use super::{Channel, Obstacle};
use crate::report::{MIRROR, status_file};

const SOCKETS: &str = "/proc/net/unix";
const AGENT_SOCKET: &str = "/run/joinagent/socket";
/// The flag of a socket that listens, as opposed to one of its connections.
const LISTENING: &str = "00010000";
const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";
const LARGEST_SOCKET_TABLE: usize = 8 << 20;
/// Well above this version's own limit, for the sake of later ones.
const LARGEST_DOCUMENT: usize = 128 << 10;

pub async fn look(channel: &mut dyn Channel) -> Result<Document, Obstacle> {
    // In this order: the agent listens only once it has published. The kernel may skip a line of a table that
    // changes while it is read, hence the second try.
    if !is_listening(channel).await? && !is_listening(channel).await? {
        return Err(Obstacle::NotRunning);
    }
    match channel.read(status_file::PATH, LARGEST_DOCUMENT).await {
        Err(denied @ Obstacle::Denied(_)) => mirror(channel).await?.ok_or(denied),
        content => Document::parse(&content?),
    }
}

/// What `joinagent status` learns by connecting.
async fn is_listening(channel: &mut dyn Channel) -> Result<bool, Obstacle> {
    let table = channel.read(SOCKETS, LARGEST_SOCKET_TABLE).await?;
    Ok(String::from_utf8_lossy(&table).lines().any(|line| {
        matches!(line.split_whitespace().collect::<Vec<_>>()[..], [_, _, _, LISTENING, _, _, _, AGENT_SOCKET])
    }))
}

/// Unlike the file in `/run`, it outlives a reboot.
async fn mirror(channel: &mut dyn Channel) -> Result<Option<Document>, Obstacle> {
    let document = match channel.read(MIRROR, LARGEST_DOCUMENT).await {
        Err(Obstacle::Missing(_)) => return Ok(None),
        content => Document::parse(&content?)?,
    };
    let boot = channel.read(BOOT_ID, 64).await?;
    if document.snapshot.boot.as_bytes() != boot.trim_ascii() {
        return Err(Obstacle::Garbled(format!("{MIRROR} is from an earlier boot")));
    }
    Ok(Some(document))
}
