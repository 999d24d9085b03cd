//! How long to wait after a failure.

use std::time::Duration;

pub const FIRST_PAUSE: Duration = Duration::from_secs(1);
pub const LONGEST_PAUSE: Duration = Duration::from_secs(300);

/// Doubles with each failure in a row, less up to half at random, so that clones do not knock together.
pub fn back_off(first: Duration, failures: u32, longest: Duration) -> Duration {
    let doubled = first.saturating_mul(1 << failures.saturating_sub(1).min(20));
    doubled.min(longest).mul_f64(1.0 - fastrand::f64() / 2.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_doubles_up_to_its_limit_and_is_spread() {
        for (failures, most) in [(1, 1.0), (4, 8.0), (u32::MAX, 300.0)] {
            let pauses = [(); 50].map(|()| back_off(FIRST_PAUSE, failures, LONGEST_PAUSE).as_secs_f64());
            assert!(pauses.iter().all(|pause| (most / 2.0..=most).contains(pause)), "{pauses:?}");
            assert!(pauses.iter().any(|pause| *pause != pauses[0]));
        }
    }
}
