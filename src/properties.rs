//! What the property tests share.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// The same cases in every run, unless `PROPTEST_RNG_SEED` asks for others.
pub fn seeded() -> ProptestConfig {
    let config = ProptestConfig { failure_persistence: None, ..ProptestConfig::default() };
    match config.rng_seed {
        RngSeed::Random => ProptestConfig { rng_seed: RngSeed::Fixed(1), ..config },
        RngSeed::Fixed(_) => config,
    }
}

/// A file of such lines among comments and blank ones, with either line ending and perhaps no last one.
pub fn file_of(line: &'static str) -> impl Strategy<Value = String> {
    let line = prop_oneof![4 => line, 1 => line.prop_map(|line| format!("#{line}")), 1 => "[ \t]{0,2}(# é)?"];
    (prop::collection::vec(line, 0..8), "\r?\n", any::<bool>())
        .prop_map(|(lines, ending, is_ended)| lines.join(&ending) + if is_ended { &ending } else { "" })
}

/// The lines that an edit has no business with, each with its carriage return.
pub fn lines_but(text: &str, is_concerned: impl Fn(&str) -> bool) -> Vec<&str> {
    text.split_terminator('\n').filter(|line| !is_concerned(line)).collect()
}
