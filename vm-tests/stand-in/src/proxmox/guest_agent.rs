//! `file-read`, done as qemu-server does it: a ping, then one connection and one sync for each command.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::time::{sleep, timeout};

const LARGEST_FILE: usize = 16 << 20;

/// The error is the message of an answer with status 500.
pub async fn read_file(socket: &Path, file: &str) -> Result<Value, String> {
    command(socket, "guest-ping", json!({}), 3).await.or(Err("QEMU guest agent is not running"))?;
    let handle = command(socket, "guest-file-open", json!({"path": file}), 5).await?;
    let (mut bytes, mut is_at_end) = (Vec::new(), false);
    while !is_at_end && bytes.len() < LARGEST_FILE {
        let part = command(socket, "guest-file-read", json!({"handle": handle, "count": 1 << 20}), 5).await?;
        bytes
            .extend(BASE64_STANDARD.decode(part["buf-b64"].as_str().unwrap_or_default()).unwrap_or_default());
        is_at_end = part["eof"] == true;
    }
    command(socket, "guest-file-close", json!({"handle": handle}), 5).await.ok();
    // Perl takes each byte for a character.
    Ok(
        json!({"content": bytes.iter().copied().map(char::from).collect::<String>(), "bytes-read": bytes.len()}),
    )
}

async fn command(socket: &Path, name: &str, arguments: Value, seconds: u64) -> Result<Value, String> {
    let request = json!({"execute": name, "arguments": arguments});
    let Ok(Ok(mut reply)) = timeout(Duration::from_secs(seconds), exchange(socket, request)).await else {
        return Err(format!("qga command '{name}' failed - got timeout"));
    };
    match reply["error"]["desc"].as_str() {
        Some(cause) => Err(format!("Agent error: {cause}")),
        None => Ok(reply["return"].take()),
    }
}

async fn exchange(socket: &Path, request: Value) -> io::Result<Value> {
    let mut stream = loop {
        match UnixStream::connect(socket).await {
            Err(error) if error.kind() == ErrorKind::WouldBlock => sleep(Duration::from_millis(100)).await,
            connected => break BufReader::new(connected?),
        }
    };
    let id = fastrand::u32(..);
    let sync = json!({"execute": "guest-sync-delimited", "arguments": {"id": id}});
    stream.write_all(format!("{sync}\n{request}\n").as_bytes()).await?;
    let mut is_synchronised = false;
    loop {
        let mut line = Vec::new();
        if stream.read_until(b'\n', &mut line).await? == 0 {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        let start = line.iter().rposition(|&byte| byte == 0xFF).map_or(0, |at| at + 1);
        let reply: Value = serde_json::from_slice(&line[start..]).unwrap_or_default();
        if is_synchronised {
            return Ok(reply);
        }
        is_synchronised = reply["return"] == id;
    }
}
