//! The machine-id is this machine's own. Clones that share one may share a DHCP lease.
//!
//! The early unit makes the repair: once the network is up, a new id would cost the node its address.

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::bootstrap::identity::MachineIdentity;
use crate::checks::{Check, Finding, Mode, Observation, Trouble};
use crate::cluster::Job;
use crate::faults::{Code, Fault};
use crate::host::{Files, HostError, PRIVATE, STATE_DIR};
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

fn recorded(files: &Files) -> Option<Record> {
    serde_json::from_str(&files.peek(RECORD)?).ok()
}

pub fn is_recorded(files: &Files) -> bool {
    recorded(files).is_some()
}

pub fn current(files: &Files) -> Option<String> {
    files.peek(MACHINE_ID).filter(|id| id != "uninitialized")
}

/// Whether the next boot of this disk would find an id.
pub fn is_baked(files: &Files) -> bool {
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
    files.create_dir(STATE_DIR, 0o700)?;
    let record = Record { id, first_seen_on, last_booted_on: here };
    files.write(RECORD, serde_json::json!(record).to_string(), PRIVATE).map(drop)
}

/// The other machine on which this id was first seen.
pub fn copied_from(files: &Files) -> Option<MachineIdentity> {
    let record = recorded(files).filter(|it| it.id.is_some() && it.id == current(files))?;
    Some(record.first_seen_on).filter(|owner| !owner.matches(&platform::identity(files)))
}

pub fn other_machine_of_last_boot(files: &Files) -> Option<MachineIdentity> {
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

pub struct MachineId;

#[async_trait(?Send)]
impl Check for MachineId {
    async fn observe(&self, job: &Job, _: Mode) -> Observation {
        let files = &job.host.files;
        if !is_recorded(files) {
            return Err(Trouble::Skipped("the daemon has not recorded this machine-id"));
        }
        let summary = "the machine-id was copied from another machine, so the two may get one DHCP address";
        let warning = |owner| {
            Finding::warning(
                Fault::new(Code::MachineIdCloned, summary).evidence(format!("it was first seen on {owner}")),
            )
        };
        Ok(copied_from(files).map(warning).into_iter().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::checks::testing::*;
    use crate::config::Distribution;
    use crate::host::fake::Scratch;

    #[tokio::test]
    async fn an_id_first_seen_on_another_machine_is_a_warning_until_it_is_replaced() {
        let scratch = Scratch::new();
        let (files, job) = (&scratch.host.files, Job::sample(&scratch, Distribution::K3s, ""));
        scratch.write(MACHINE_ID, "the-templates\n");
        for (uuid, warnings) in [("00", vec![]), ("ff", vec![Code::MachineIdCloned])] {
            scratch.write(
                "/sys/class/dmi/id/product_uuid",
                &format!("{uuid}112233-4455-6677-8899-aabbccddeeff"),
            );
            record(files).unwrap();
            assert_eq!(seen("machine-id", &job).await, (vec![], warnings));
        }
        replace(files, "its-own").unwrap();
        assert_eq!(seen("machine-id", &job).await, (vec![], vec![]));
    }
}
