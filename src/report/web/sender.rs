//! Takes the queue to one destination, a report at a time.

use std::rc::Rc;
use std::time::Duration;

use reqwest::Method;
use tokio::time::{Instant, sleep, sleep_until};

use super::{Answer, Client, Destination, Outbox, WebError};
use crate::report::Context;
use crate::report::pace::{FIRST_PAUSE, LONGEST_PAUSE, back_off};
use crate::status::State;

/// While a machine is not ready, someone is probably waiting to hear from it.
const LONGEST_BRISK_PAUSE: Duration = Duration::from_secs(30);
/// A machine that is ready or idle has this many heartbeats for one.
const CALM_FACTOR: u32 = 10;

#[derive(Clone, Copy)]
pub struct Pace {
    pub first_pause: Duration,
    pub longest_retry_after: Duration,
    pub request_limit: Duration,
    /// Failures are no warning for this long: the network may still be coming up.
    pub warning_grace: Duration,
    pub heartbeat: Duration,
}

impl Pace {
    pub const USUAL: Pace = Pace {
        first_pause: FIRST_PAUSE,
        longest_retry_after: LONGEST_PAUSE,
        request_limit: Duration::from_secs(15),
        warning_grace: Duration::from_secs(10),
        heartbeat: Duration::from_secs(60),
    };
}

struct Sender<'a> {
    context: &'a Context,
    outbox: &'a Outbox,
    destination: &'a Destination,
    key: String,
    pace: Pace,
    client: Option<Client<'a>>,
}

/// It never returns.
pub async fn deliver(context: &Context, destination: &Destination) {
    let (feed, outbox) = (&context.feed, &context.feed.outbox);
    let (key, pace) = (destination.key(), outbox.pace.get());
    let mut sender = Sender { context, outbox, destination, key, pace, client: None };
    // Only a pause that ran its course lengthens the next, or a quick join would use up the short ones.
    let (mut hurry, mut pauses, mut failing_since) = (outbox.hurry.subscribe(), 1u32, None);
    loop {
        let document = sender.next(failing_since.is_some()).await;
        hurry.mark_unchanged();
        let (began, milestones) = (Instant::now(), outbox.queue.borrow().milestones);
        let (cause, retry_after) = match sender.post(&document).await {
            Ok(answer) if answer.status.is_success() || is_refused_for_good(&answer) => {
                let refusal = is_refused_for_good(&answer).then(|| format!("a report was dropped: {answer}"));
                feed.set_trouble(&destination.name, refusal);
                outbox.queue.send_if_modified(|queue| queue.mark_done(&document, &sender.key));
                (pauses, failing_since) = (1, None);
                continue;
            }
            Ok(answer) => (answer.to_string(), answer.retry_after),
            Err(error) => (error.to_string(), None),
        };
        if failing_since.get_or_insert(began).elapsed() >= pace.warning_grace {
            feed.set_trouble(&destination.name, Some(cause));
        }
        if !hurry.has_changed().unwrap_or_default() {
            outbox.stalled.borrow_mut().insert(sender.key.clone());
        }
        tokio::select! {
            was_whole = sender.pause(pauses, retry_after.unwrap_or_default(), milestones) => {
                pauses = pauses.saturating_add(was_whole.into());
            }
            _ = hurry.changed() => {}
        }
    }
}

/// These are about the report. Any other answer may be cured at the other end, or by an edit.
fn is_refused_for_good(answer: &Answer) -> bool {
    matches!(answer.status.as_u16(), 400 | 413 | 422)
}

impl Sender<'_> {
    fn is_calm(&self) -> bool {
        self.outbox
            .last_queued
            .borrow()
            .as_ref()
            .is_some_and(|it| matches!(it.state, State::Ready | State::Idle))
    }

    /// The oldest report that is owed or, as a heartbeat, the newest again.
    async fn next(&self, is_retry: bool) -> Rc<str> {
        let mut queue = self.outbox.queue.subscribe();
        let period = self.pace.heartbeat * if self.is_calm() { CALM_FACTOR } else { 1 };
        let wait = if is_retry { Duration::ZERO } else { period.mul_f64(1.0 - fastrand::f64() / 10.0) };
        let due = Instant::now() + wait;
        loop {
            if let Some(owed) = queue.borrow_and_update().next_for(&self.key) {
                return owed;
            }
            let newest = queue.borrow().newest().filter(|_| self.destination.is_control);
            let heartbeat = async {
                let newest = newest?;
                sleep_until(due).await;
                Some(newest)
            };
            tokio::select! {
                biased;
                _ = queue.changed() => {}
                Some(newest) = heartbeat => return newest,
            }
        }
    }

    async fn post(&mut self, document: &str) -> Result<Answer, WebError> {
        let client = match self.client.take() {
            Some(client) => client,
            None => Client::new(&self.context.host, self.destination, self.pace.request_limit)?,
        };
        let result = client.send(Method::POST, self.destination.reports_route(), Some(document)).await;
        // The next client reads the CA files again, which may have been put right.
        self.client = Some(client).filter(|_| !matches!(result, Err(WebError::Certificate(_))));
        result
    }

    /// A new stage often means a network that has begun to work, so it ends the back-off, but not
    /// the wait that the other end asked for. Says whether the back-off ran its course.
    async fn pause(&self, number: u32, asked: Duration, milestones: u64) -> bool {
        let longest =
            if self.is_calm() { LONGEST_PAUSE } else { LONGEST_BRISK_PAUSE.max(self.pace.first_pause) };
        let mut queue = self.outbox.queue.subscribe();
        let milestone = async { drop(queue.wait_for(|queue| queue.milestones != milestones).await) };
        let own = tokio::time::timeout(back_off(self.pace.first_pause, number, longest), milestone);
        tokio::join!(own, sleep(asked.min(self.pace.longest_retry_after))).0.is_err()
    }
}
