//! Names the faults that a log shows. `docs/troubleshooting/explain.md` describes the rules.
//!
//! `input` turns bytes into lines, `matcher` finds the rules of `signs` in each line,
//! `diagnosis` weighs what was found, and `report` words the result.

mod diagnosis;
mod facts;
mod input;
mod mask;
mod matcher;
mod message;
mod occurrence;
mod report;
mod seams;
mod signs;
mod tally;
#[cfg(test)]
mod tests;

use std::io::Read;

pub use diagnosis::Diagnosis;
pub use input::ReadError;
pub use input::utf16_encoding;
pub use mask::mask_secrets;
pub use message::{is_error, message};

use super::Fault;

pub struct Explanation {
    /// Likeliest first. Unlike [`Diagnosis::faults`], they hold `unknown` for a join that plainly failed
    /// without saying why, so that such a log is not mistaken for a healthy one.
    pub faults: Vec<Fault>,
    /// If no cause is known: the errors that repeat most.
    pub errors: Vec<tally::RepeatedError>,
}

/// Reads a saved log of any supported form.
pub fn explain(reader: impl Read) -> Result<Explanation, ReadError> {
    let mut diagnosis = Diagnosis::new();
    diagnosis.errors = Some(Default::default());
    input::read(reader, &mut diagnosis)?;
    let faults = diagnosis.faults();
    if !faults.is_empty() {
        return Ok(Explanation { faults, errors: Vec::new() });
    }
    let faults = Vec::from_iter(diagnosis.unexplained_failure());
    Ok(Explanation { faults, errors: diagnosis.errors.unwrap_or_default().commonest() })
}
