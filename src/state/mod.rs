//! All that is saved under `/var/lib/joinagent` and `/run/joinagent`, and what it says of the machine.

pub mod grant;
pub mod leave;
pub mod machine_id;
pub mod notes;
pub mod saved;
pub mod seal;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::faults::{Code, Fault, fault};
use crate::host::{FileView, Files, HostError, PRIVATE, STATE_DIR};
use crate::lifecycle::{Event, Lifecycle, Member};
use crate::{distro, platform};
use leave::{Leave, Step};
use saved::Saved;
use seal::Seal;

const FORMAT: u64 = 1;
/// The request of `join --again`, until the identity stage has taken it up.
pub const REJOIN: &str = "/var/lib/joinagent/rejoin.json";

/// The only place where the lifecycle is told from files.
pub fn lifecycle(files: &FileView) -> Result<Lifecycle, Fault> {
    if distro::control_plane_marker(files).is_some() {
        return Ok(Lifecycle::ControlPlane);
    }
    if Seal::load(files)?.is_some_and(|seal| seal.is_template(files)) {
        return Ok(Lifecycle::Template);
    }
    if let Some(leave) = Leave::load(files)? {
        return Ok(if leave.step == Step::Left { Lifecycle::Left } else { Lifecycle::Leaving });
    }
    let saved = Saved::load(files)?.unwrap_or_default();
    Ok(match saved.lifecycle() {
        it if files.exists(REJOIN) => it.on(Event::Reset),
        it if it.has_started() && !saved.machine.matches(&platform::identity(files)) => Lifecycle::Held,
        Lifecycle::Member(it) => {
            Lifecycle::Member(Member { is_booting: !files.exists(notes::BOOT_IS_OVER), ..it })
        }
        it => it,
    })
}

/// State that cannot be read never counts as absent: that could lead to a wrong repair.
/// A file with no format number is of the first format.
pub fn read<T: DeserializeOwned>(files: &FileView, path: &str, if_damaged: &str) -> Result<Option<T>, Fault> {
    let Some(bytes) = files.read_bytes(path)? else { return Ok(None) };
    let unusable = |why: &str| fault!(Code::StaleClusterState, "{path} {why}, so nothing is repaired");
    let tree: Value = serde_json::from_slice(&bytes).unwrap_or_default();
    if let Some(newer) = tree["format"].as_u64().filter(|&format| format > FORMAT) {
        let fault = unusable(&format!("has format {newer}, from a newer joinagent"));
        return Err(fault.remedy("Install that version of joinagent again."));
    }
    let damaged = |_| unusable("is damaged").remedy(if_damaged).command(format!("mv {path} {path}.damaged"));
    serde_json::from_value(tree).map(Some).map_err(damaged)
}

/// The text of a saved file, with its format number.
pub fn text(state: &impl Serialize) -> String {
    #[derive(Serialize)]
    struct Numbered<T> {
        format: u64,
        #[serde(flatten)]
        state: T,
    }
    serde_json::to_string_pretty(&Numbered { format: FORMAT, state }).unwrap_or_default() + "\n"
}

pub fn write(files: &Files, path: &str, text: &str) -> Result<(), HostError> {
    files.create_dir(STATE_DIR, 0o700)?;
    files.write(path, text, PRIVATE).map(drop)
}
