//! Names the faults that a log shows. `docs/explain.md` describes the rules.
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
#[cfg(test)]
mod tests;

use std::io::Read;

pub use diagnosis::Diagnosis;
pub use input::ReadError;
pub use input::utf16_encoding;
pub use mask::mask_secrets;
pub use message::{is_error, message};

use super::Fault;

/// The faults in a saved log of any supported form, likeliest first.
///
/// Unlike [`Diagnosis::faults`], this reports `unknown` for a join that plainly failed
/// without saying why, so that such a log is not mistaken for a healthy one.
pub fn explain(reader: impl Read) -> Result<Vec<Fault>, ReadError> {
    let mut diagnosis = Diagnosis::new();
    input::read(reader, &mut diagnosis)?;
    let faults = diagnosis.faults();
    Ok(if faults.is_empty() { diagnosis.unexplained_failure().into_iter().collect() } else { faults })
}
