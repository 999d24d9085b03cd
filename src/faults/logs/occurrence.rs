//! One sign's record, and whether it still counts.

use super::signs::{Sign, Timing};

/// How long a message of the first moments must go on before it is a fault.
const GRACE_SECONDS: u32 = 60;
/// The same, for logs without times.
const GRACE_REPEATS: u64 = 30;
/// A repeating message has stopped when the log has gone on this far without it.
const SILENCE_SECONDS: u32 = 300;
const SILENCE_LINES: u64 = 20;
const KEPT_LINES: usize = 3;
const DAY: u32 = 24 * 3600;

/// A place in the log.
#[derive(Clone, Copy, Default)]
pub struct Moment {
    pub line: u64,
    pub time_of_day: Option<u32>,
}

impl Moment {
    /// Dates are not read, so a step of over half a day is taken for lines out of order.
    fn seconds_since(self, earlier: Moment) -> Option<u32> {
        let step = (self.time_of_day? + DAY - earlier.time_of_day?) % DAY;
        Some(if step < DAY / 2 { step } else { 0 })
    }

    fn is_long_after(self, earlier: Moment) -> bool {
        self.seconds_since(earlier).is_some_and(|seconds| seconds > SILENCE_SECONDS)
    }
}

pub struct Occurrence {
    pub sign: Sign,
    pub first: Moment,
    last: Moment,
    /// Orders occurrences by how recent they are. One list of preflight errors shares a turn.
    pub turn: u64,
    count: u64,
    /// The first lines and the latest, as they came.
    pub lines: Vec<String>,
}

impl Occurrence {
    pub fn new(sign: Sign, now: Moment) -> Self {
        Occurrence { sign, first: now, last: now, turn: 0, count: 0, lines: Vec::new() }
    }

    pub fn record(&mut self, line: &str, now: Moment, turn: u64) {
        if self.sign.timing != Timing::Once && now.is_long_after(self.last) {
            *self = Occurrence::new(self.sign, now);
        }
        (self.last, self.turn) = (now, turn);
        self.count += 1;
        match self.lines.get_mut(KEPT_LINES - 1) {
            Some(latest) => line.clone_into(latest),
            None => self.lines.push(line.to_owned()),
        }
    }

    pub fn counts(&self, now: Moment, log_shows_start: bool) -> bool {
        let stopped = now.is_long_after(self.last) && now.line - self.last.line >= SILENCE_LINES;
        let lasted = match self.last.seconds_since(self.first) {
            Some(seconds) => seconds >= GRACE_SECONDS,
            None => self.count >= GRACE_REPEATS,
        };
        match self.sign.timing {
            Timing::Once => true,
            Timing::Repeating => !stopped,
            Timing::Early => !stopped && (lasted || !log_shows_start),
            Timing::Lasting => !stopped && lasted,
        }
    }
}
