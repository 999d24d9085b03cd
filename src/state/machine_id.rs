//! The machine-id, and the record of where it and this disk were seen.

use serde::{Deserialize, Serialize};

use crate::host::{FileView, Files, HostError};
use crate::lifecycle::identity::MachineIdentity;
use crate::platform;

const MACHINE_ID: &str = "/etc/machine-id";
/// systemd fills an empty id from this one.
const DBUS_COPY: &str = "/var/lib/dbus/machine-id";
const MODE: u32 = 0o444;
const RECORD: &str = "/var/lib/joinagent/machine-id.json";

#[derive(Serialize, Deserialize)]
struct Record {
    id: Option<String>,
    first_seen_on: MachineIdentity,
    last_booted_on: MachineIdentity,
}

fn recorded(files: &FileView) -> Option<Record> {
    super::read(files, RECORD, "").ok()?
}

pub fn is_recorded(files: &FileView) -> bool {
    recorded(files).is_some()
}

pub fn current(files: &FileView) -> Option<String> {
    files.peek(MACHINE_ID).filter(|id| id != "uninitialized")
}

/// Whether the next boot of this disk would find an id.
pub fn is_baked(files: &FileView) -> bool {
    current(files).is_some() || files.peek(DBUS_COPY).is_some_and(|id| id != "uninitialized")
}

/// Called at each start, in a template too, so that its clones can tell.
pub fn record(files: &Files) -> Result<(), HostError> {
    let (id, here) = (current(files), platform::identity(files));
    // Before the NICs are there, a machine without a UUID has nothing to be known by.
    if here == MachineIdentity::default() {
        return Ok(());
    }
    let first_seen_on =
        recorded(files).filter(|it| it.id == id).map_or_else(|| here.clone(), |it| it.first_seen_on);
    super::write(files, RECORD, &super::text(&Record { id, first_seen_on, last_booted_on: here }))
}

/// The other machine on which this id was first seen.
pub fn copied_from(files: &FileView) -> Option<MachineIdentity> {
    let record = recorded(files).filter(|it| it.id.is_some() && it.id == current(files))?;
    Some(record.first_seen_on).filter(|owner| !owner.matches(&platform::identity(files)))
}

pub fn other_machine_of_last_boot(files: &FileView) -> Option<MachineIdentity> {
    Some(recorded(files)?.last_booted_on).filter(|last| !last.matches(&platform::identity(files)))
}

pub fn set(files: &Files, id: &str) -> Result<(), HostError> {
    files.write(MACHINE_ID, format!("{id}\n"), MODE).map(drop)
}

/// Keeps a backup of the old one.
pub fn replace(files: &Files, id: &str) -> Result<(), HostError> {
    let mut paths = [DBUS_COPY, MACHINE_ID].into_iter().filter(|path| files.exists(path));
    paths.try_for_each(|path| files.rewrite(path, format!("{id}\n"), MODE).map(drop))
}

/// Empty and not absent: that would count as a first boot, whose presets could enable the kubelet again.
pub fn clear(files: &Files) -> Result<(), HostError> {
    if !files.entry(DBUS_COPY).is_symlink() {
        files.remove(DBUS_COPY)?;
    }
    files.write(MACHINE_ID, "", MODE).map(drop)
}
