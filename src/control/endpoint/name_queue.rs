//! Answers questions about names apart from the connections that ask them, so that a client that
//! hangs up cannot leave a release half done.

use futures_util::{StreamExt, stream};
use tokio::sync::{mpsc, oneshot};

use crate::control::names::{Names, Refusal};

/// Well above the number of connections: a lookup only waits for the next round, and must not keep another out.
const MOST_AT_ONCE: usize = 8192;

pub enum NameRequest {
    LookUp { machine: String },
    Release { machine: String, reported: Option<String> },
}

#[derive(Clone)]
pub struct NameQueue(mpsc::Sender<(NameRequest, oneshot::Sender<Result<String, Refusal>>)>);

impl NameQueue {
    /// The queue, and the future that has to run for it to answer.
    pub fn open(names: &Names) -> (NameQueue, impl Future<Output = ()>) {
        let (sender, mut questions) = mpsc::channel(MOST_AT_ONCE);
        let name_queue = NameQueue(sender);
        let answering = stream::poll_fn(move |context| questions.poll_recv(context)).for_each_concurrent(
            MOST_AT_ONCE,
            move |(question, reply)| async move {
                let _ = reply.send(match question {
                    NameRequest::LookUp { machine } => names.look_up(&machine).await,
                    NameRequest::Release { machine, reported } => {
                        names.release(&machine, reported.as_deref()).await
                    }
                });
            },
        );
        (name_queue, answering)
    }

    pub async fn ask(&self, question: NameRequest) -> Result<String, Refusal> {
        let stopping = || Refusal::Unavailable("the endpoint is stopping".to_owned());
        let (reply, answer) = oneshot::channel();
        self.0.send((question, reply)).await.map_err(|_| stopping())?;
        answer.await.map_err(|_| stopping())?
    }
}
