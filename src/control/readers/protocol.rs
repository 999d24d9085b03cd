//! Reading a file with the guest agent's own commands.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::Obstacle;

pub const CHUNK: usize = 256 << 10;

#[async_trait::async_trait]
pub trait Commands: Send {
    /// The guest agent's whole reply, with its `return` or its `error`.
    async fn execute(&mut self, request: Value) -> Result<Value, Obstacle>;
}

struct File<'a, C> {
    commands: &'a mut C,
    path: &'static str,
}

pub async fn read(
    commands: &mut impl Commands,
    path: &'static str,
    limit: usize,
) -> Result<Vec<u8>, Obstacle> {
    let mut file = File { commands, path };
    let handle = file.call("guest-file-open", json!({"path": path, "mode": "r"})).await?;
    let handle = handle.as_i64().ok_or_else(|| Obstacle::Failed("it gave no file handle".to_owned()))?;
    let content = file.content(handle, limit).await;
    // Handles outlive the connection. A failure to close takes nothing from what was read.
    let _ = file.call("guest-file-close", json!({"handle": handle})).await;
    content
}

impl<C: Commands> File<'_, C> {
    async fn call(&mut self, command: &str, arguments: Value) -> Result<Value, Obstacle> {
        let reply = self.commands.execute(json!({"execute": command, "arguments": arguments})).await?;
        reply.get("return").cloned().ok_or_else(|| {
            Obstacle::of_guest_agent(
                self.path,
                reply["error"]["desc"].as_str().unwrap_or("it gave no result"),
            )
        })
    }

    async fn content(&mut self, handle: i64, limit: usize) -> Result<Vec<u8>, Obstacle> {
        let mut content = Vec::new();
        // Every part but the last is full, so a guest cannot drag the read out.
        for _ in 0..limit / CHUNK + 2 {
            let part = self.call("guest-file-read", json!({"handle": handle, "count": CHUNK})).await?;
            let bytes = BASE64_STANDARD.decode(part["buf-b64"].as_str().unwrap_or_default());
            content.extend(bytes.map_err(|_| Obstacle::Failed("it sent broken base64".to_owned()))?);
            if content.len() > limit {
                break;
            }
            if part["eof"] == true || part["count"] == 0 {
                return Ok(content);
            }
        }
        Err(Obstacle::TooLarge(self.path))
    }
}
