//! Turns a machine or an image into a template, and back.

use std::collections::BTreeMap;
use std::path::Path;

use super::units::{self, AGENT, EARLY};
use super::{TemplateError, network, node_files};
use crate::checks::CLOUD_INIT_DROP_IN;
use crate::config::{Distribution, Settings};
use crate::distro;
use crate::facts::{Cache, Facts, HeadStart};
use crate::host::lock::{self, Lock};
use crate::host::systemd::{UNIT_TIMEOUT, Verb};
use crate::host::{Files, Host, HostError, PUBLIC, STATE_DIR, kernel, unit_files};
use crate::lifecycle::Lifecycle;
use crate::lifecycle::identity::MachineIdentity;
use crate::platform::{self, config_files::Layers};
use crate::state::machine_id;
use crate::state::saved::Saved;
use crate::state::seal::{self as record, Seal};

const LARGEST_WRAPPER: u64 = 1 << 20;

/// `cloud-init clean --machine-id` makes each clone's boot a first boot, at which systemd applies presets.
const PRESET: &str = "/etc/systemd/system-preset/00-joinagent-sealed.preset";

pub enum Outcome {
    /// What was done, a line each.
    Changed(Vec<String>),
    /// Clones inherit the `runcmd` that sealed their template.
    IsClone,
    IsNotSealed,
}

fn is_clone(host: &Host, seal: &Seal) -> bool {
    units::is_booted(host) && !seal.is_template(&host.files)
}

pub async fn seal(host: &Host, force: bool) -> Result<Outcome, TemplateError> {
    let files = &host.files;
    super::require_system(files)?;
    let earlier = if force {
        Seal::load(files).unwrap_or_default()
    } else {
        Seal::load(files).map_err(TemplateError::State)?
    };
    // A clone that has left its cluster is sealed on purpose.
    let has_left = crate::state::lifecycle(files).is_ok_and(|it| it == Lifecycle::Left);
    if !force && !has_left && earlier.as_ref().is_some_and(|seal| is_clone(host, seal)) {
        return Ok(Outcome::IsClone);
    }
    if let Some(marker) = distro::control_plane_marker(files) {
        return Err(TemplateError::ControlPlane(marker));
    }
    let settings = Layers::All.merge(files).map(|merged| merged.settings).unwrap_or_default();
    let permit = || if force { Ok(()) } else { refuse_a_node(files, &settings) };
    permit()?;
    let agent_was_running = stop(host, AGENT).await?;
    // The daemon may have begun to join in the meantime.
    let _locks = or_restart(
        host,
        agent_was_running,
        exclude_others(host).await.and_then(|locks| permit().map(|()| locks)),
    )
    .await?;

    let mut seal = earlier.unwrap_or_default();
    seal.agent_was_running |= agent_was_running;
    seal.machine_id = machine_id::current(files).or(seal.machine_id);
    seal.names.extend(own_names(host));
    seal.versions = versions(host, &settings).await;
    if units::is_booted(host) {
        seal.template = Some(platform::identity(files)).filter(|it| *it != MachineIdentity::default());
    }

    let node_units = units::of_distributions(files);
    let links: Vec<_> = node_units.iter().flat_map(|unit| units::links(files, unit)).collect();
    seal.disabled.retain(|link| !links.contains(link));
    seal.disabled.extend(links.iter().cloned());
    // First, so that a run that is cut short can be undone or repeated.
    seal.store(files)?;

    let mut done = Vec::new();
    let disabled: String = node_units.iter().map(|unit| format!("disable {unit}\n")).collect();
    files.write(
        PRESET,
        format!("# Written by joinagent seal.\nenable {AGENT}\nenable {EARLY}\n{disabled}"),
        PUBLIC,
    )?;
    for link in &links {
        files.remove(&link.path)?;
        done.push(format!("disabled {}", link.path.rsplit('/').next().unwrap_or_default()));
    }
    for unit in &node_units {
        stop(host, unit).await?;
    }
    let own_state = files.list(STATE_DIR).into_iter().filter(|path| path != record::PATH);
    let pinned_name = Some(CLOUD_INIT_DROP_IN.to_owned()).filter(|path| files.exists(path));
    for path in node_files::credentials(files, &settings)
        .into_iter()
        .chain(pinned_name)
        .chain(own_state)
        .chain(network::leases(files))
    {
        files.remove(&path)?;
        done.push(format!("deleted {path}"));
    }
    // One that systemd upholds has started again, with the credentials that it still had.
    for unit in node_units.iter().filter(|unit| unit_files::is_upheld(files, unit)) {
        stop(host, unit).await?;
    }
    ask_containerd(host).await;
    machine_id::clear(files)?;
    done.push("emptied /etc/machine-id".to_owned());
    ["/etc", STATE_DIR].iter().try_for_each(|dir| files.flush(dir))?;
    Ok(Outcome::Changed(done))
}

/// Deleted files do not come back.
pub async fn undo(host: &Host) -> Result<Outcome, TemplateError> {
    let files = &host.files;
    super::require_system(files)?;
    let seal = match Seal::load(files).map_err(TemplateError::State)? {
        None => return Ok(Outcome::IsNotSealed),
        Some(seal) if is_clone(host, &seal) => return Ok(Outcome::IsClone),
        Some(seal) => seal,
    };
    let was_running = stop(host, AGENT).await?;
    let should_run = was_running || (seal.agent_was_running && units::is_booted(host));
    let locks = or_restart(host, was_running, exclude_others(host).await).await?;
    let mut done = Vec::new();
    for link in &seal.disabled {
        link.create(files)?;
        done.push(format!("enabled {}", link.path.rsplit('/').next().unwrap_or_default()));
    }
    if let (Some(id), None) = (&seal.machine_id, machine_id::current(files)) {
        machine_id::set(files, id)?;
        done.push("restored /etc/machine-id".to_owned());
    }
    [PRESET, record::PATH].iter().try_for_each(|path| files.remove(path))?;
    drop(locks);
    if should_run {
        host.systemd.ask(Verb::Start, AGENT).await?;
        done.push(format!("started {AGENT}"));
    }
    Ok(Outcome::Changed(done))
}

/// A refusal leaves the daemon as it was.
async fn or_restart<T>(
    host: &Host,
    was_running: bool,
    result: Result<T, TemplateError>,
) -> Result<T, TemplateError> {
    if result.is_err() && was_running {
        host.systemd.ask(Verb::Start, AGENT).await?;
    }
    result
}

fn refuse_a_node(files: &Files, settings: &Settings) -> Result<(), TemplateError> {
    let saved = Saved::load(files).map_err(TemplateError::State)?;
    if let Some(name) = saved.filter(|it| it.lifecycle().has_started()).and_then(|it| it.node_name()) {
        return Err(TemplateError::Joined(format!("as {name}")));
    }
    let mut obstacles = node_files::layouts(files, settings).into_iter().flat_map(|(_, it)| it.obstacles);
    obstacles
        .find(|path| files.exists(path))
        .map_or(Ok(()), |path| Err(TemplateError::Joined(format!("{path} exists"))))
}

/// In a chroot, the kernel's and the platform's names are the builder's.
fn own_names(host: &Host) -> Vec<String> {
    let files = &host.files;
    let mut names = vec![crate::checks::static_host_name(files)];
    if units::is_booted(host) {
        names.push(kernel::host_name(files));
        names.extend(platform::names(files).into_iter().map(|candidate| candidate.name));
    }
    let with_short_form = |name: String| [name.split('.').next().unwrap_or_default().to_owned(), name];
    names.into_iter().flat_map(with_short_form).filter(|name| !name.is_empty()).collect()
}

/// A mounted image's programs are not run: they may be for another processor, and are not the builder's to trust.
async fn versions(host: &Host, settings: &Settings) -> BTreeMap<String, String> {
    let mut versions = BTreeMap::new();
    if units::is_booted(host) || host.files.locate("/") == Path::new("/") {
        let facts = Facts::new(host, settings.clone(), Distribution::Kubeadm);
        for name in ["kubelet", "kubeadm"].into_iter().filter(|name| is_no_wrapper(&facts, name)) {
            versions.extend(
                facts.fingerprint_of(name).zip(facts.version_of(name).await.ok().map(|it| it.to_string())),
            );
        }
    }
    versions
}

/// Every clone would ask the same, while its boot needs the processor.
async fn ask_containerd(host: &Host) {
    let mut facts = Facts::new(host, Settings::default(), Distribution::Kubeadm);
    facts.cache = Cache::new(Some(HeadStart::Seal), BTreeMap::new());
    if units::is_booted(host) && facts.program("kubeadm").is_some() && is_no_wrapper(&facts, "containerd") {
        crate::checks::ask_ahead(&facts).await;
    }
}

/// A wrapper stays the same when the program behind it changes, so what it prints is not noted.
fn is_no_wrapper(facts: &Facts, name: &str) -> bool {
    let file = facts.program(name).and_then(|path| facts.files.locate(&path).metadata().ok());
    file.is_some_and(|it| it.len() > LARGEST_WRAPPER)
}

/// Says whether the unit was running.
async fn stop(host: &Host, unit: &str) -> Result<bool, HostError> {
    if !units::is_booted(host) || host.systemd.unit(unit).await?.is_stopped() {
        return Ok(false);
    }
    host.systemd.complete(Verb::Stop, unit, UNIT_TIMEOUT).await.map(|_| true)
}

/// Nothing else can run in an image, and its `/run` is to stay empty.
async fn exclude_others(host: &Host) -> Result<Vec<Lock>, TemplateError> {
    if !units::is_booted(host) {
        return Ok(Vec::new());
    }
    let daemon = lock::only_daemon(&host.files)?.ok_or(TemplateError::Busy)?;
    let changes = tokio::time::timeout(UNIT_TIMEOUT, lock::for_changes(&host.files)).await;
    Ok(vec![daemon, changes.map_err(|_| TemplateError::Busy)??])
}
