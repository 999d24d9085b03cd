//! Delivery to real TLS servers on loopback.

mod answers;
mod keeping;
mod routes;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use serde_json::Value;

use super::Outbox;
use super::sender::Pace;
use crate::faults::Stage;
use crate::kube::fake::{Authority, Reply, Request, Server};
use crate::report::testing::{Bench, until};

const HOUR: Duration = Duration::from_secs(3600);
const QUICK: Pace = Pace {
    first_pause: Duration::from_millis(10),
    longest_retry_after: HOUR,
    request_limit: HOUR,
    warning_grace: Duration::ZERO,
    heartbeat: HOUR,
};
const TOKEN: &str = "the-token-of-the-tests";

impl Bench {
    fn outbox(&self) -> &Outbox {
        &self.context.feed.outbox
    }

    fn paced(pace: Pace) -> Bench {
        let bench = Bench::new("");
        bench.outbox().pace.set(pace);
        bench.scratch.write("/token", &format!("{TOKEN}\r\n"));
        bench
    }

    /// A server, and the keys that lead to it. `reply` is told how many requests came before.
    async fn server(
        &self,
        path: &str,
        reply: impl Fn(usize) -> Reply + Send + Sync + 'static,
    ) -> (Server, String) {
        let (authority, count) = (Authority::new("ca", None), AtomicUsize::new(0));
        let reply = move |_: &Request| reply(count.fetch_add(1, Ordering::Relaxed));
        let server = Server::replying(&authority.issue("127.0.0.1"), reply).await;
        let ca_file = format!("/{}.pem", server.address.port());
        self.scratch.write(&ca_file, &authority.pem());
        let keys =
            format!("{{url: 'https://{}{path}', token_file: /token, ca_file: {ca_file}}}", server.address);
        (server, keys)
    }

    async fn control(&self, reply: impl Fn(usize) -> Reply + Send + Sync + 'static) -> Server {
        let (server, keys) = self.server("", reply).await;
        self.configure(&format!("control: {keys}"));
        server
    }

    fn is_delivered(&self) -> bool {
        self.outbox().queue.borrow().behind().next().is_none()
    }

    fn reach_three_stages(&self) {
        [Stage::Config, Stage::Network, Stage::Identity]
            .into_iter()
            .for_each(|stage| drop(self.reach(stage)));
    }
}

fn status(code: u16) -> Reply {
    Reply::Whole(code, Vec::new())
}

/// Answers 503 until the switch is thrown.
fn down_until_told() -> (Arc<AtomicBool>, impl Fn(usize) -> Reply + Send + Sync + 'static) {
    let is_up = Arc::new(AtomicBool::new(false));
    (is_up.clone(), move |_| status(if is_up.load(Ordering::Relaxed) { 204 } else { 503 }))
}

fn sequences(server: &Server) -> Vec<u64> {
    let sequence =
        |it: &Request| serde_json::from_str::<Value>(&it.body).unwrap()["sequence"].as_u64().unwrap();
    server.requests().iter().map(sequence).collect()
}
