//! The NoCloud drive and the OpenStack config drive, for images without cloud-init.

use std::io::ErrorKind;
use std::time::Duration;

use serde_json::Value;

use super::gather::{PRIVATE_DIR, SourceError};
use super::seed::{self, NAME_KEYS, Raw, Seed};
use super::user_data::DataError;
use crate::config::LARGEST_FILE;
use crate::host::mounts::Volume;
use crate::host::{Files, HostError, kernel};

const LABELS: [&str; 4] = ["cidata", "CIDATA", "config-2", "CONFIG-2"];
/// udev keeps this while it has events to handle. A driver's search for disks is part of one.
const UDEV_QUEUE: &str = "/run/udev/queue";
const READ_LIMIT: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(20);

pub fn device(files: &Files) -> Option<String> {
    LABELS.iter().map(|label| format!("/dev/disk/by-label/{label}")).find(|path| files.exists(path))
}

/// Whether there is no drive yet, and one may be about to appear.
pub fn may_be_coming(files: &Files) -> bool {
    // In this order: a drive that appears between the two looks must not be missed.
    files.exists(UDEV_QUEUE) && device(files).is_none()
}

/// Returns when the drive is there or cannot come, or at that uptime.
pub async fn wait(files: &Files, until: Duration) {
    while may_be_coming(files) && kernel::uptime() < until {
        tokio::time::sleep(POLL).await;
    }
}

/// On a thread of its own: a drive whose storage has stalled must not silence the status.
pub async fn read(files: &Files, device: &str) -> Result<Seed, SourceError> {
    let (files, path) = (files.clone(), device.to_owned());
    let reading = tokio::task::spawn_blocking(move || read_volume(&files, &path));
    let stalled =
        || HostError::File { action: "read", path: device.to_owned(), source: ErrorKind::TimedOut.into() };
    tokio::time::timeout(READ_LIMIT, reading).await.ok().and_then(Result::ok).ok_or_else(stalled)?
}

fn read_volume(files: &Files, device: &str) -> Result<Seed, SourceError> {
    let volume = Volume::mount(files, device, &format!("{PRIVATE_DIR}/drive"))?;
    let read = |path: &str| -> Result<Vec<u8>, HostError> {
        Ok(volume.files.read_up_to(path, LARGEST_FILE + 1)?.unwrap_or_default())
    };
    let raw = if device.to_ascii_lowercase().ends_with("cidata") {
        let (meta, user, vendor) = (read("/meta-data")?, read("/user-data")?, read("/vendor-data")?);
        Raw { meta, name_keys: &NAME_KEYS, user, vendor: vec![vendor] }
    } else {
        let latest = |name: &str| read(&format!("/openstack/latest/{name}"));
        let vendor = vendor_documents(&latest("vendor_data.json")?).map_err(seed::within("vendor-data"))?;
        Raw { meta: latest("meta_data.json")?, name_keys: &["hostname"], user: latest("user_data")?, vendor }
    };
    Ok(seed::read(&raw)?)
}

/// OpenStack wraps vendor-data in JSON: a text or a list of them, perhaps under `cloud-init`.
pub(crate) fn vendor_documents(json: &[u8]) -> Result<Vec<Vec<u8>>, DataError> {
    let wrapper = match serde_json::from_slice::<Value>(json) {
        _ if json.len() > LARGEST_FILE => return Err(DataError::TooLarge),
        Ok(wrapper) => wrapper,
        Err(_) if json.trim_ascii().is_empty() => Value::Null,
        // Proxmox puts the snippet there as it is.
        Err(_) => return Ok(vec![json.to_vec()]),
    };
    let inner = wrapper.get("cloud-init").unwrap_or(&wrapper);
    let items = inner.as_array().map_or(std::slice::from_ref(inner), Vec::as_slice);
    Ok(items.iter().filter_map(Value::as_str).map(Vec::from).collect())
}
