//! Which report is a machine's latest. Sequences order the reports of one run; nothing orders runs
//! but their arrival, since a guest's clock may be wrong.

use serde::{Deserialize, Serialize};

const MOST_REMEMBERED: usize = 16;

/// The highest sequence of each of a machine's recent runs. The latest report is of the last one.
#[derive(Default, Serialize, Deserialize)]
pub struct Runs(Vec<Run>);

#[derive(Serialize, Deserialize)]
struct Run {
    run: String,
    sequence: i64,
    updated: String,
}

impl Runs {
    /// For a sequence that was reached before: a VM that is rolled back with its memory counts it anew, later.
    pub fn is_rolled_back(&self, run: &str, updated: &str) -> bool {
        self.0.iter().any(|known| known.run == run && *known.updated < *updated)
    }

    /// Takes note of a report, and says whether it is now the latest.
    pub fn advance(&mut self, run: &str, sequence: i64, updated: &str) -> bool {
        if let Some(index) = self.0.iter().position(|known| known.run == run) {
            // An earlier run speaks again when its VM is rolled back to a snapshot, or a request was slow.
            let is_overtaken = self.0.last().is_some_and(|last| last.run != run && *last.updated >= *updated);
            if (sequence <= self.0[index].sequence && !self.is_rolled_back(run, updated)) || is_overtaken {
                return false;
            }
            self.0.remove(index);
        } else if self.0.len() >= MOST_REMEMBERED {
            self.0.remove(0);
        }
        self.0.push(Run { run: run.to_owned(), sequence, updated: updated.to_owned() });
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_news_becomes_the_latest() {
        let mut runs = Runs::default();
        for (run, sequence, updated, is_latest, why) in [
            ("a", 5, "12:00", true, "the first"),
            ("a", 5, "12:00", false, "a repeat"),
            ("a", 4, "11:59", false, "an earlier one"),
            ("a", 6, "11:00", true, "the clock was set back"),
            ("b", 1, "10:00", true, "a restart, whatever the clock says"),
            ("a", 6, "11:00", false, "a repeat from before the restart"),
            ("b", 2, "12:05", true, "the new run goes on"),
            ("a", 7, "11:01", false, "a straggler from before the restart"),
            ("a", 8, "12:30", true, "the VM was rolled back"),
            ("a", 3, "12:40", true, "and again, within its run"),
        ] {
            assert_eq!(runs.advance(run, sequence, updated), is_latest, "{why}");
        }
    }

    #[test]
    fn a_crash_loop_does_not_grow_the_list() {
        let mut runs = Runs::default();
        assert!((0..100).all(|run| runs.advance(&run.to_string(), 1, "")));
        assert_eq!(runs.0.len(), MOST_REMEMBERED);
    }
}
