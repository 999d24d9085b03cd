//! Looks at a guest again and again, until its verdict.

use std::mem::{Discriminant, discriminant};
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio::time::Instant;

use super::document::Document;
use super::look::look;
use super::{Channel, Obstacle};
use crate::config::Span;
use crate::faults::{Stage, printable};
use crate::output::{Exit, Output};
use crate::status::{Snapshot, State, Story};

const POLL: Duration = Duration::from_secs(1);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(16);
const BOOT_TIMEOUT: Duration = Duration::from_secs(600);
/// The agent's own verdict, with its cause, should come before the time-out.
const MARGIN: Duration = Duration::from_secs(10);
/// A guest does not get to keep its watcher for ever.
const LONGEST_WATCH: Duration = Duration::from_secs(24 * 3600);

pub async fn follow(
    channel: &mut dyn Channel,
    until: Option<Stage>,
    timeout: Option<Span>,
    out: Output,
) -> Exit {
    // A signal is heeded only between looks, so that no file stays open in the guest.
    let [Ok(mut terminate), Ok(mut interrupt)] =
        [SignalKind::terminate(), SignalKind::interrupt()].map(signal)
    else {
        return out.error(Exit::Failed, "cannot listen for signals");
    };
    let (started, mut narrator, mut first_seen) = (Instant::now(), Narrator::default(), None);
    let mut limit = timeout.map_or(BOOT_TIMEOUT, |it| it.0);
    let mut back_off = POLL;
    loop {
        let seen = look(channel).await;
        let holds_others_up = channel.is_shared() && matches!(seen, Err(Obstacle::Silent));
        back_off = if holds_others_up { (back_off * 2).min(LONGEST_BACK_OFF) } else { POLL };
        // Watches that began together must not ask together.
        let pause = back_off.mul_f64(1.0 - fastrand::f64() / 2.0).max(POLL);
        match &seen {
            Ok(Document { snapshot, .. }) => {
                if let Some((exit, preface)) = verdict(snapshot, until) {
                    return conclude(&seen, exit, &preface, out);
                }
                // The guest's deadline counts from its configuration, and anew in each boot.
                if snapshot.state != State::Idle
                    && first_seen.as_ref().is_none_or(|(boot, _)| *boot != snapshot.boot)
                {
                    first_seen =
                        Some((snapshot.boot.clone(), Duration::from_secs(started.elapsed().as_secs())));
                }
                if let (Some((_, since)), None, 1..) = (&first_seen, timeout, snapshot.deadline_seconds) {
                    let deadline = Duration::from_secs(snapshot.deadline_seconds).min(LONGEST_WATCH);
                    limit = (*since + deadline + MARGIN).min(LONGEST_WATCH);
                }
                narrator.progress(snapshot, started.elapsed(), out);
            }
            Err(Obstacle::WrongCall(_)) => return conclude(&seen, Exit::WrongCall, "", out),
            Err(obstacle) => narrator.obstacle(obstacle, out),
        }
        if out.is_closed() {
            return Exit::InProgress;
        }
        let Some(left) = limit.checked_sub(started.elapsed()).filter(|it| !it.is_zero()) else {
            let exit = seen.as_ref().map_or_else(Obstacle::exit, |it| it.snapshot.state.into());
            return conclude(&seen, exit, &format!("timed out after {}; ", Span(limit)), out);
        };
        tokio::select! {
            biased;
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
            () = tokio::time::sleep(pause.min(left)) => continue,
        }
        return conclude(&seen, Exit::Terminated, "ended by a signal before the verdict; ", out);
    }
}

fn verdict(snapshot: &Snapshot, until: Option<Stage>) -> Option<(Exit, String)> {
    let passed = snapshot.stages.iter().find(|it| Some(it.name) == until && it.outcome.is_passed());
    match (passed, Exit::from(snapshot.state)) {
        (Some(stage), _) => Some((Exit::Success, format!("the {} stage has passed; ", stage.name))),
        (None, Exit::InProgress) => None,
        (None, exit) => Some((exit, String::new())),
    }
}

/// The whole status, then one line that says it all.
fn conclude(seen: &Result<Document, Obstacle>, exit: Exit, preface: &str, out: Output) -> Exit {
    match seen {
        Ok(document) if out.is_json => out.print(&document.render(out)),
        Ok(document) => {
            out.print(&format!("\n{}\n{preface}{}\n", document.render(out), document.snapshot.headline()));
        }
        Err(obstacle) => return out.verdict(exit, format!("{preface}{obstacle}")),
    }
    exit
}

#[derive(Default)]
struct Narrator {
    story: Story,
    boot: Option<String>,
    obstacle: Option<Discriminant<Obstacle>>,
}

impl Narrator {
    fn progress(&mut self, snapshot: &Snapshot, now: Duration, out: Output) {
        self.obstacle = None;
        if self.boot.replace(snapshot.boot.clone()).is_some_and(|before| before != snapshot.boot) {
            self.story = Story::default();
            out.aside("the VM has booted again");
        }
        out.narrate(self.story.tell(snapshot, now));
    }

    fn obstacle(&mut self, obstacle: &Obstacle, out: Output) {
        if self.obstacle.replace(discriminant(obstacle)) != Some(discriminant(obstacle)) {
            out.aside(&format!("no status: {}", printable(&obstacle.to_string(), 1000)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Silent {
        is_shared: bool,
        reads: u32,
    }

    #[async_trait::async_trait]
    impl Channel for Silent {
        async fn read(&mut self, _: &'static str, _: usize) -> Result<Vec<u8>, Obstacle> {
            self.reads += 1;
            Err(Obstacle::Silent)
        }

        fn is_shared(&self) -> bool {
            self.is_shared
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_silent_guest_is_asked_ever_less_often_where_that_holds_others_up() {
        for (is_shared, expected) in [(false, 121..=122), (true, 9..=20)] {
            let mut channel = Silent { is_shared, reads: 0 };
            follow(&mut channel, None, Some(Span(Duration::from_secs(120))), Output::new("test", true)).await;
            assert!(expected.contains(&channel.reads), "{} reads", channel.reads);
        }
    }
}
