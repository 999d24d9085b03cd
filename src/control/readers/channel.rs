use super::Obstacle;

/// A way to a guest's files, through its guest agent.
#[async_trait::async_trait]
pub trait Channel {
    /// The whole file, unless it has more than `limit` bytes. It ends in bounded time, and must be awaited to
    /// that end: a file that is left open stays so until the guest agent restarts.
    async fn read(&mut self, path: &'static str, limit: usize) -> Result<Vec<u8>, Obstacle>;

    /// Whether a read that the guest agent does not answer keeps others from being served.
    fn is_shared(&self) -> bool {
        false
    }
}
