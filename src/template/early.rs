//! The work of `joinagent-early.service`: offline, before the network and any node unit.

use std::time::Duration;

use futures_util::StreamExt;

use super::{TemplateError, node_files};
use crate::checks;
use crate::config::{Distribution, Settings};
use crate::facts::{Cache, Facts, HeadStart, credentials};
use crate::faults::Code;
use crate::host::programs::Program;
use crate::host::{Files, Host, HostError, PRIVATE, PUBLIC, kernel};
use crate::lifecycle::Lifecycle;
use crate::lifecycle::identity::MachineIdentity;
use crate::platform::{self, config_files::Layers};
use crate::state::notes::{EARLY_REPAIRS, HELD_UNIT};
use crate::state::saved::Saved;
use crate::state::{self, machine_id};
use crate::status::Repair;

const NIC_TIMEOUT: Duration = Duration::from_secs(20);
const NIC_POLL: Duration = Duration::from_millis(100);

/// The boot comes first. Not the lowest priority, since the daemon may come to wait for an answer.
const HEAD_START_NICENESS: i32 = 10;

/// Returns what it did, a line each.
pub async fn run(files: &Files) -> Result<Vec<String>, TemplateError> {
    super::require_system(files)?;
    await_identity(files).await;
    if matches!(
        state::lifecycle(files).map_err(TemplateError::State)?,
        Lifecycle::Template | Lifecycle::ControlPlane
    ) {
        return Ok(Vec::new());
    }
    let settings = Layers::All.merge(files).map(|merged| merged.settings).ok();
    let mut done = Vec::new();
    if let Some(unit) = unit_with_anothers_credentials(files, &settings.clone().unwrap_or_default())? {
        hold(files, &unit).await?;
        done.push(format!("{unit} is held back: its credentials are another machine's"));
    }
    // Unreadable settings may have turned the repair off.
    if machine_id::copied_from(files).is_some()
        && settings.is_some_and(|it| it.allows_repair(Code::MachineIdCloned))
    {
        machine_id::replace(files, &kernel::random_hex::<16>()?)?;
        let repair = Repair::new(Code::MachineIdCloned, "made a new machine-id before the network started");
        files.write(EARLY_REPAIRS, serde_json::json!([repair]).to_string(), PRIVATE)?;
        // journald keeps the id that it started with, and journalctl looks only under the new one.
        systemctl(files, &["--no-block", "restart", "systemd-journald.service"]).await?;
        done.push(repair.summary);
    }
    machine_id::record(files)?;
    Ok(done)
}

/// Lets the boot go on, and uses the time until the daemon starts.
pub async fn give_head_start(host: &Host) {
    let _ = sd_notify::notify(&[sd_notify::NotifyState::Ready]);
    let _ = rustix::process::nice(HEAD_START_NICENESS);
    let mut facts = Facts::new(host, Settings::default(), Distribution::Kubeadm);
    facts.cache = Cache::new(Some(HeadStart::Give), Default::default());
    if facts.program("kubeadm").is_some() && credentials::obstacles(&facts).is_empty() {
        // Niceness counts only within a unit. Until there is an address, the boot has a use for every processor.
        let _ = tokio::time::timeout(NIC_TIMEOUT, await_address(host)).await;
        // In the order in which they are needed. Even where `seal` has noted a version, this loads the program.
        checks::ask_ahead(&facts).await;
        for program in ["kubeadm", "kubelet"] {
            let _ = facts.version_of(program).await;
        }
    }
}

async fn await_address(host: &Host) -> Result<(), HostError> {
    let mut changes = host.network.changes()?;
    while checks::no_address(&host.network.view().await?).is_some() && changes.next().await.is_some() {}
    Ok(())
}

/// A machine without a UUID is known by its NICs, whose driver udev may not have loaded yet.
async fn await_identity(files: &Files) {
    let arrival = async {
        while machine_id::is_recorded(files) && platform::identity(files) == MachineIdentity::default() {
            tokio::time::sleep(NIC_POLL).await;
        }
    };
    let _ = tokio::time::timeout(NIC_TIMEOUT, arrival).await;
}

/// Keeps a node unit from starting in this boot, until the daemon knows whose its credentials are.
async fn hold(files: &Files, unit: &str) -> Result<(), HostError> {
    let drop_in = format!(
        "# Written by joinagent: the credentials on this disk are another machine's. See: joinagent status\n\
         [Unit]\nConditionPathExists=!{HELD_UNIT}\n"
    );
    files.write(HELD_UNIT, unit, PUBLIC)?;
    files.write(&format!("/run/systemd/system/{unit}.d/joinagent-hold.conf"), drop_in, PUBLIC)?;
    systemctl(files, &["daemon-reload"]).await
}

/// D-Bus is not up this early, and `systemctl` has a socket of its own to systemd.
async fn systemctl(files: &Files, arguments: &[&str]) -> Result<(), HostError> {
    Program::new(files, "systemctl", arguments)?.stdout().await.map(drop)
}

fn unit_with_anothers_credentials(
    files: &Files,
    settings: &Settings,
) -> Result<Option<String>, TemplateError> {
    let layouts = node_files::layouts(files, settings);
    let has_begun = |saved: &Saved| saved.lifecycle().has_started();
    let known =
        Saved::load(files).map_err(TemplateError::State)?.filter(has_begun).and_then(|it| it.node_name());
    // The parent may have been joined by other means. Saved, that outlasts this boot.
    if let Some(parent) = machine_id::other_machine_of_last_boot(files)
        && let Some((distribution, own)) =
            layouts.iter().find_map(|(of, layout)| Some((*of, credentials::read(files, &layout.kubeconfig)?)))
        && known.as_ref() != Some(&own.name)
    {
        Saved::adopted(files, parent, distribution, &own.name).store(files)?;
    }
    let Some(parent) = Saved::load_anothers(files).map_err(TemplateError::State)?.filter(has_begun) else {
        return Ok(None);
    };
    let layout = layouts.into_iter().find(|(of, _)| Some(*of) == parent.distribution).map(|(_, it)| it);
    // Credentials for another name were made here since, by hand.
    let is_parents =
        |path: &str| credentials::read(files, path).is_none_or(|own| Some(own.name) == parent.node_name());
    Ok(layout.filter(|layout| is_parents(&layout.kubeconfig)).map(|layout| layout.unit))
}
