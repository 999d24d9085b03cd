//! Counts the errors that no sign knows, so that the commonest can be shown.

use std::collections::HashMap;

use super::mask_secrets;
use super::message::{is_error, message};
use super::report::shorten;

const MOST_KINDS: usize = 2000;
const MOST_SHOWN: usize = 5;
/// Messages that begin alike are of one kind.
const WORDS_COMPARED: usize = 12;
/// Taking a line apart is slow, and the first errors of a huge log stand for the rest.
const MOST_LOOKED_AT: u64 = 200_000;

#[derive(Debug, PartialEq, serde::Serialize)]
pub struct RepeatedError {
    pub count: u64,
    /// The first of its kind.
    pub message: String,
}

#[derive(Default)]
pub struct ErrorTally {
    /// Each with the number of the first line of its kind.
    kinds: HashMap<String, (u64, RepeatedError)>,
    lines: u64,
}

impl ErrorTally {
    pub fn count(&mut self, line: &str) {
        self.lines += 1;
        if self.lines > MOST_LOOKED_AT || !is_error(line) {
            return;
        }
        let message = message(line);
        // Addresses, ids and times differ from one repeat to the next.
        let kind = String::from_iter(
            message.split(' ').take(WORDS_COMPARED).filter(|it| !it.contains(|c: char| c.is_ascii_digit())),
        );
        if let Some((_, known)) = self.kinds.get_mut(&kind) {
            known.count += 1;
        } else if self.kinds.len() < MOST_KINDS {
            self.kinds.insert(
                kind,
                (self.lines, RepeatedError { count: 1, message: shorten(mask_secrets(&message)) }),
            );
        }
    }

    pub fn commonest(self) -> Vec<RepeatedError> {
        let mut kinds = Vec::from_iter(self.kinds.into_values());
        kinds.sort_by_key(|(first, it)| (std::cmp::Reverse(it.count), *first));
        kinds.into_iter().take(MOST_SHOWN).map(|(_, it)| it).collect()
    }
}
