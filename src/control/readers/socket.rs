//! The guest agent's socket on the host, as QEMU offers it.

use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::time::timeout;

use super::protocol::{self, Commands};
use super::{Channel, Obstacle};

/// Resets the guest agent's parser, and marks the start of its answer to a sync.
const DELIMITER: u8 = 0xFF;
const SYNC_TIMEOUT: Duration = Duration::from_secs(5);
const REPLY_TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_LINE: u64 = 2 * protocol::CHUNK as u64;

pub struct Socket(pub PathBuf);

struct Connection(BufReader<UnixStream>);

#[async_trait::async_trait]
impl Channel for Socket {
    /// QEMU serves one client at a time, so no connection is kept between files.
    async fn read(&mut self, path: &'static str, limit: usize) -> Result<Vec<u8>, Obstacle> {
        let stream = UnixStream::connect(&self.0).await.map_err(|error| {
            let cause = format!("cannot connect to {}: {error}", self.0.display());
            match error.kind() {
                ErrorKind::NotFound | ErrorKind::ConnectionRefused => {
                    Obstacle::Hypervisor(format!("{cause}; is the VM running, with a guest agent channel?"))
                }
                ErrorKind::WouldBlock | ErrorKind::ConnectionReset => Obstacle::Silent,
                _ => Obstacle::WrongCall(cause),
            }
        })?;
        let mut connection = Connection(BufReader::new(stream));
        within(SYNC_TIMEOUT, connection.synchronise()).await?;
        protocol::read(&mut connection, path, limit).await
    }
}

/// A guest agent that is stopped says nothing, and a VM that is stopped hangs up.
async fn within<T>(limit: Duration, exchange: impl Future<Output = io::Result<T>>) -> Result<T, Obstacle> {
    timeout(limit, exchange).await.ok().and_then(Result::ok).ok_or(Obstacle::Silent)
}

impl Connection {
    /// Passes over whatever an earlier client left in the stream.
    async fn synchronise(&mut self) -> io::Result<()> {
        let id = fastrand::u32(..);
        self.0.write_all(&[DELIMITER]).await?;
        self.send(&json!({"execute": "guest-sync-delimited", "arguments": {"id": id}})).await?;
        while self.receive().await?["return"] != id {}
        Ok(())
    }

    async fn send(&mut self, request: &Value) -> io::Result<()> {
        self.0.write_all(format!("{request}\n").as_bytes()).await
    }

    /// `Null` for a line that is not JSON, or is too long.
    async fn receive(&mut self) -> io::Result<Value> {
        let mut line = Vec::new();
        if (&mut self.0).take(LONGEST_LINE).read_until(b'\n', &mut line).await? == 0 {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        let message = line.rsplit(|&byte| byte == DELIMITER).next().unwrap_or_default();
        Ok(serde_json::from_slice(message).unwrap_or_default())
    }
}

#[async_trait::async_trait]
impl Commands for Connection {
    async fn execute(&mut self, request: Value) -> Result<Value, Obstacle> {
        let exchange = async {
            self.send(&request).await?;
            self.receive().await
        };
        within(REPLY_TIMEOUT, exchange).await
    }
}
