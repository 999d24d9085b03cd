//! VMware's guestinfo: joinagent's own key, and the three that cloud-init reads.

use super::gather::SourceError;
use super::seed::{self, NAME_KEYS, Raw, Seed};
use super::user_data::{self, DataError};
use crate::config::LARGEST_FILE;
use crate::host::{Files, vmware};

/// What cloud-init leaves in a key that it was told to redact.
const REDACTED: &str = "---";

async fn value(files: &Files, key: &'static str) -> Result<Vec<u8>, SourceError> {
    let text = vmware::get(files, key).await?.filter(|text| text.trim() != REDACTED);
    let Some(text) = text else { return Ok(Vec::new()) };
    let encoding = vmware::get(files, &format!("{key}.encoding")).await?.unwrap_or_default();
    let bytes = match text.len() {
        // It may have been cut short.
        LARGEST_FILE.. => Err(DataError::TooLarge),
        _ => user_data::unpack(&text, &encoding),
    };
    Ok(bytes.map_err(seed::within(key))?)
}

/// Empty if the key is not set.
pub async fn config(files: &Files) -> Result<Vec<u8>, SourceError> {
    value(files, "guestinfo.joinagent.config").await
}

pub async fn seed(files: &Files) -> Result<Seed, SourceError> {
    let raw = Raw {
        meta: value(files, "guestinfo.metadata").await?,
        name_keys: &NAME_KEYS,
        user: value(files, "guestinfo.userdata").await?,
        vendor: vec![value(files, "guestinfo.vendordata").await?],
    };
    Ok(seed::read(&raw)?)
}
