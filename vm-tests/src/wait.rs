//! Waiting on a condition, with a limit.

use std::fmt::Debug;
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::{Error, Result};

/// Overrides [`patience`], in seconds.
const PATIENCE_VARIABLE: &str = "JOINAGENT_LAB_PATIENCE";

/// Each look costs an emulated guest time that it needs for the join.
const PAUSE: Duration = Duration::from_millis(700);

/// The limit of a wait: several times what the slowest step takes under emulation on a busy machine.
pub fn patience() -> Duration {
    let chosen = std::env::var(PATIENCE_VARIABLE).ok().and_then(|seconds| seconds.parse().ok());
    Duration::from_secs(chosen.unwrap_or(240))
}

/// Observes until `accept` is content, for at most [`patience`].
pub fn until<T: Debug>(
    what: &str,
    observe: impl FnMut() -> Result<T>,
    accept: impl FnMut(&T) -> bool,
) -> Result<T> {
    within(patience(), what, observe, accept)
}

/// Like [`until`], with hardly a pause, for an observation that costs the guest nothing.
pub fn closely<T: Debug>(
    what: &str,
    observe: impl FnMut() -> Result<T>,
    accept: impl FnMut(&T) -> bool,
) -> Result<T> {
    poll(patience(), PAUSE / 70, what, observe, accept)
}

/// Observes until `accept` is content. A failed observation counts as "not yet", unless its process ended.
pub fn within<T: Debug>(
    limit: Duration,
    what: &str,
    observe: impl FnMut() -> Result<T>,
    accept: impl FnMut(&T) -> bool,
) -> Result<T> {
    poll(limit, PAUSE, what, observe, accept)
}

fn poll<T: Debug>(
    limit: Duration,
    longest_pause: Duration,
    what: &str,
    mut observe: impl FnMut() -> Result<T>,
    mut accept: impl FnMut(&T) -> bool,
) -> Result<T> {
    let start = Instant::now();
    loop {
        let seen = match observe() {
            Ok(value) if accept(&value) => return Ok(value),
            Err(error @ Error::Ended { .. }) => return Err(error),
            seen => seen,
        };
        if start.elapsed() >= limit {
            let last = seen.map_or_else(|error| error.to_string(), |value| format!("{value:#?}"));
            return Err(Error::Timeout { what: what.to_owned(), limit, last });
        }
        sleep((start.elapsed() / 2).clamp(longest_pause / 10, longest_pause));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_out_shows_what_was_last_seen() {
        let error = within(Duration::ZERO, "a ready node", || Ok("waiting"), |_| false).unwrap_err();
        assert_eq!(error.to_string(), "gave up after 0ns waiting for a ready node; last seen: \"waiting\"");
    }

    #[test]
    fn a_failed_observation_is_tried_again() {
        let mut answers = vec![Ok(7), Err(Error::Setup("not yet".into()))];
        assert_eq!(until("an answer", || answers.pop().unwrap(), |_| true).unwrap(), 7);
    }
}
