//! What lines mean, as tables.
//!
//! A row reads `meaning => A and B unless C;`. Each of A, B and C is a list of phrases, of which
//! any one will do. Case, quotes, backslashes and runs of white space are ignored, and every line
//! is taken to begin and end with a space.
//!
//! Of the signs that fit one line, the heaviest wins, and among equals the first in [`SIGNS`].

macro_rules! phrases {
    ($name:ident) => {
        $name
    };
    ($list:tt) => {
        &$list
    };
}

macro_rules! rules {
    ($($meaning:expr => $($group:tt)and+ $(unless $veto:tt)?;)*) => {
        &[$(super::Rule {
            meaning: $meaning,
            pattern: super::Pattern { all_of: &[$(phrases!($group)),+], none_of: &[$(phrases!($veto))?] },
        }),*]
    };
}

mod context;
mod guesses;
mod host;
mod identity;
mod install;
mod network;
mod phrases;
mod readiness;
mod runtime;
mod server;
mod services;
mod settings;
mod trust;

pub use context::{CLUES, Clue, HARMLESS, SUCCESSES, Success, disproves, explains};

use crate::faults::Code;

pub const SIGNS: [&[Rule<Sign>]; 11] = [
    identity::SIGNS,
    services::SIGNS,
    host::SIGNS,
    install::SIGNS,
    network::SIGNS,
    trust::SIGNS,
    runtime::SIGNS,
    server::SIGNS,
    settings::SIGNS,
    readiness::SIGNS,
    guesses::SIGNS,
];

pub struct Rule<T> {
    pub meaning: T,
    pub pattern: Pattern,
}

type Phrases = &'static [&'static str];

pub struct Pattern {
    pub all_of: &'static [Phrases],
    pub none_of: &'static [Phrases],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Weight {
    /// A guess, named only when there is nothing better and the node has not become Ready.
    Hint,
    /// Says what failed, though something deeper may be behind it.
    Symptom,
    /// Names its fault outright.
    Cause,
    /// Names a fault that tends to bring on others.
    Root,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timing {
    /// Said once, and true until a success shows otherwise.
    Once,
    /// Said again and again while it is true, so a long silence means that it has passed.
    Repeating,
    /// Repeating, and normal just after a start. It counts at once in a log that shows no start.
    Early,
    /// Repeating, and so ordinary that it counts only once it has lasted.
    Lasting,
}

#[derive(Clone, Copy, Debug)]
pub struct Sign {
    pub code: Code,
    pub weight: Weight,
    pub timing: Timing,
    /// What an earlier line must have shown.
    pub after: Option<Clue>,
}

const fn sign(code: Code, weight: Weight) -> Sign {
    Sign { code, weight, timing: Timing::Once, after: None }
}

const fn hint(code: Code) -> Sign {
    sign(code, Weight::Hint)
}

const fn symptom(code: Code) -> Sign {
    sign(code, Weight::Symptom)
}

const fn cause(code: Code) -> Sign {
    sign(code, Weight::Cause)
}

const fn root(code: Code) -> Sign {
    sign(code, Weight::Root)
}

impl Sign {
    const fn repeating(self) -> Self {
        Sign { timing: Timing::Repeating, ..self }
    }

    const fn early(self) -> Self {
        Sign { timing: Timing::Early, ..self }
    }

    const fn lasting(self) -> Self {
        Sign { timing: Timing::Lasting, ..self }
    }

    const fn after(self, clue: Clue) -> Self {
        Sign { after: Some(clue), ..self }
    }
}
