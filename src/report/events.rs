//! Repairs, faults and warnings as Events on the Node, sent with the kubelet's credentials.

use std::cell::Cell;
use std::collections::VecDeque;

use tokio::sync::watch;

use super::pace::{FIRST_PAUSE, LONGEST_PAUSE, back_off};
use super::{Context, Update};
use crate::faults::{Code, printable};
use crate::kube::NodeEvent;
use crate::status::Severity;

const NAME: &str = "the Node's Events (report.events)";
const MOST_WAITING: usize = 64;
const LONGEST_MESSAGE: usize = 1000;

/// The Events that wait for a Node, or for the API server.
#[derive(Default)]
pub(super) struct Backlog {
    waiting: watch::Sender<VecDeque<NodeEvent>>,
    count: Cell<u64>,
}

impl Backlog {
    /// The lines of an update are what is new in it, so a pass that finds the same again adds nothing.
    pub fn note(&self, update: &Update<'_>) {
        if !update.settings.report.events.0 {
            return self.waiting.send_modify(VecDeque::clear);
        }
        for line in update.lines {
            let Some(code) = line.code.filter(|code| *code != Code::ReportUndelivered) else { continue };
            let is_warning = line.severity >= Severity::Warning;
            let event = NodeEvent {
                id: format!("joinagent-{}-{}", update.snapshot.run, self.count.replace(self.count.get() + 1)),
                is_warning,
                reason: if is_warning { camel_case(code.name()) } else { "Repaired".to_owned() },
                message: printable(&line.text.replace("\n  ", "; "), LONGEST_MESSAGE),
                time: update.snapshot.updated.clone(),
            };
            self.waiting.send_modify(|waiting| {
                waiting.push_back(event);
                waiting.drain(..waiting.len().saturating_sub(MOST_WAITING));
            });
        }
    }
}

fn camel_case(code: &str) -> String {
    let capitalised = |word: &str| {
        let (first, rest) = word.split_at_checked(1).unwrap_or_default();
        first.to_ascii_uppercase() + rest
    };
    code.split('-').map(capitalised).collect()
}

pub(super) async fn run(context: &Context) {
    let (feed, mut node) = (&context.feed, context.node.clone());
    let (mut waiting, mut failures) = (feed.events.waiting.subscribe(), 0u32);
    loop {
        let next = waiting.borrow_and_update().front().cloned().zip(node.borrow_and_update().clone());
        if feed.current.borrow().as_ref().is_some_and(|it| !it.settings.events.0) {
            feed.set_trouble(NAME, None);
        }
        let Some((event, (client, name))) = next else {
            tokio::select! { _ = waiting.changed() => {}, Ok(()) = node.changed() => {} }
            continue;
        };
        match client.record_event(&name, &event).await {
            // An API server that is away is the `ready` stage's to report.
            Err(error) if !matches!(error.status(), Some(400 | 403 | 404 | 413 | 422)) => {
                failures = failures.saturating_add(1);
                tokio::time::sleep(back_off(FIRST_PAUSE, failures, LONGEST_PAUSE)).await;
            }
            result => {
                failures = 0;
                feed.set_trouble(NAME, result.err().map(|error| error.to_string()));
                feed.events.waiting.send_modify(|waiting| waiting.retain(|it| it.id != event.id));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use serde_json::Value;

    use super::*;
    use crate::faults::{Fault, Stage};
    use crate::kube::fake::{Authority, Server};
    use crate::kube::{Client, Credentials, Trust, certificates};
    use crate::report::testing::{Bench, until};
    use crate::status::{Draft, Repair, State};

    fn troubled() -> Draft {
        let fault = Fault::new(Code::ServerUnreachable, "nobody answers");
        let repairs = vec![Repair::new(Code::SwapEnabled, "turned swap off")];
        Draft { repairs, ..Draft::sample(State::Waiting, Stage::Server, vec![fault]) }
    }

    /// An API server that gives these answers in turn.
    async fn join(bench: &Bench, answers: &'static [u16]) -> Server {
        let (authority, count) = (Authority::new("ca", None), AtomicUsize::new(0));
        let answer = move |_: &_| (answers[count.fetch_add(1, Ordering::Relaxed)], "{}");
        let server = Server::start(&authority.issue("127.0.0.1"), answer).await;
        let trust = Trust::Authorities { roots: certificates(authority.pem().as_bytes()), name: None };
        let (base, dns) = (format!("https://{}", server.address), bench.scratch.host.dns.clone());
        let client = Client::new(&base, &trust, Credentials::Anonymous, dns).unwrap();
        bench.node.send_replace(Some((client, "worker-1".to_owned())));
        server
    }

    #[tokio::test]
    async fn what_came_before_the_join_is_sent_after_it_and_once() {
        let bench = Bench::new("");
        (0..3).for_each(|_| drop(bench.publish(troubled())));
        let server = join(&bench, &[503, 409, 201]).await;
        bench.beside(until(|| bench.context.feed.events.waiting.borrow().is_empty())).await;
        let sent: Vec<Value> =
            server.requests().iter().map(|it| serde_json::from_str(&it.body).unwrap()).collect();
        let kinds: Vec<_> =
            sent.iter().map(|it| [&it["type"], &it["reason"]].map(|it| it.as_str().unwrap())).collect();
        assert_eq!(kinds, [["Normal", "Repaired"], ["Normal", "Repaired"], ["Warning", "ServerUnreachable"]]);
        assert!(sent[0]["metadata"] == sent[1]["metadata"] && sent[1]["metadata"] != sent[2]["metadata"]);
        assert_eq!(bench.trouble(), "");
    }

    #[tokio::test]
    async fn a_refusal_is_a_warning_and_holds_up_nothing() {
        let bench = Bench::new("");
        bench.publish(troubled());
        let server = join(&bench, &[403, 403]).await;
        bench.beside(until(|| server.requests().len() == 2 && bench.trouble().contains("403"))).await;
    }

    #[test]
    fn the_switch_turns_them_off() {
        let bench = Bench::new("report: {events: false}");
        bench.publish(troubled());
        assert!(bench.context.feed.events.waiting.borrow().is_empty());
    }
}
