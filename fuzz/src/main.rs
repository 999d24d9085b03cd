//! One binary for all targets, so that there is one link. `FUZZ_TARGET` picks the target.

#![no_main]

use std::sync::LazyLock;

use joinagent::fuzz::{TARGETS, Target};

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    let wanted = std::env::var("FUZZ_TARGET").unwrap_or_default();
    let Some((_, target)) = TARGETS.into_iter().find(|(name, _)| *name == wanted) else {
        eprintln!("set FUZZ_TARGET to one of: {}", TARGETS.map(|(name, _)| name).join(", "));
        std::process::exit(2);
    };
    target
});

// Chosen before the first input, or libFuzzer would take a wrong name for a finding.
libfuzzer_sys::fuzz_target!(init: LazyLock::force(&TARGET), |data: &[u8]| TARGET(data));
