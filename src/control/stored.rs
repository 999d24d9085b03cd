//! The small JSON files of the data directory.

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::host::{Files, HostError};

pub const FORMAT: u32 = 1;

#[derive(Debug, thiserror::Error)]
pub enum StoredError {
    #[error("in the data directory, {0}")]
    File(#[from] HostError),
    #[error("{file} in the data directory is damaged ({cause}); move it away, and {loss}")]
    Damaged { file: &'static str, cause: serde_json::Error, loss: &'static str },
    #[error("{0} in the data directory has format {1}, and this version reads only {FORMAT}")]
    Newer(&'static str, u64),
}

/// `loss` is what doing without the file costs.
pub fn load<T: DeserializeOwned>(
    files: &Files,
    file: &'static str,
    loss: &'static str,
) -> Result<Option<T>, StoredError> {
    let Some(bytes) = files.read_bytes(file)? else { return Ok(None) };
    let damaged = |cause| StoredError::Damaged { file, cause, loss };
    let tree: Value = serde_json::from_slice(&bytes).map_err(damaged)?;
    match tree["format"].as_u64() {
        Some(format) if format != u64::from(FORMAT) => Err(StoredError::Newer(file, format)),
        _ => serde_json::from_value(tree).map(Some).map_err(damaged),
    }
}
