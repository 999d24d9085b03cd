//! The `config` stage.

#[cfg(test)]
mod tests;

use std::time::Duration;

use super::context::Context;
use super::pass::{Attempt, Pass};
use super::watchers;
use crate::config::{self, ConfigError, Distribution, Merged};
use crate::distro;
use crate::facts::Facts;
use crate::faults::{Code, Fault, Stage, fault};
use crate::host::kernel;
use crate::lifecycle::{Event, Lifecycle, Outcome};
use crate::platform;
use crate::platform::cloud_init::{self, Step};
use crate::platform::drive;
use crate::platform::gather::{self, Circumstances, Gathered};
use crate::state::saved::{self, Saved};
use crate::state::seal::Seal;
use crate::state::{self, notes};

/// Files arrive in pieces, and one after another. An error is held back until they have settled.
const SETTLING_TIME: Duration = Duration::from_millis(1200);
const CLOUD_INIT_GRACE: Duration = Duration::from_secs(60);
/// A device that keeps udev busy for longer is taken to be stuck, and no drive.
const DRIVE_TIMEOUT: Duration = Duration::from_secs(30);

impl Context {
    pub async fn configure(&self) -> Attempt<Pass<'_>> {
        let files = &self.host().files;
        if !self.applier.is_dry() {
            notes::take_early_repairs(files)
                .into_iter()
                .for_each(|it| self.status.repaired(it.code, it.summary));
        }
        let result = match state::lifecycle(files)? {
            Lifecycle::ControlPlane => {
                let marker = distro::control_plane_marker(files).unwrap_or_default();
                self.idle(format!(
                    "this is a control-plane machine ({marker} exists), which joinagent never touches"
                ))
            }
            Lifecycle::Template => {
                self.status.warn(Stage::Config, "config", vec![Seal::booted_again()]);
                return self.idle("this is the sealed template; only its clones join. A copy is a clone once its SMBIOS UUID or its MAC addresses differ".to_owned());
            }
            Lifecycle::Leaving | Lifecycle::Left => return Err(self.go_on_leaving().await),
            lifecycle => self.begin_pass(lifecycle).await,
        };
        // With no cluster configured, no later stage would say why the node does not start.
        let (Err(Outcome::Idle), Some(unit)) = (&result, files.peek(notes::HELD_UNIT)) else { return result };
        let fault = Saved::load(files)?.unwrap_or_default().identity_changed(&platform::identity(files));
        Err(fault
            .evidence(format!("{unit} is held back"))
            .remedy("For a clone, configure its cluster. For a restored VM whose original is gone")
            .command(format!("rm {} {} && systemctl start {unit}", saved::PATH, notes::HELD_UNIT))
            .into())
    }

    pub(super) async fn begin_pass(&self, mut lifecycle: Lifecycle) -> Attempt<Pass<'_>> {
        let (files, is_dry, is_joined) =
            (&self.host().files, self.applier.is_dry(), lifecycle.has_registered());
        let saved = Saved::load_own(files)?.unwrap_or_else(|| Saved::new(platform::identity(files)));
        let saved_at = files.modified(saved::PATH);
        let gathered = if is_dry { Gathered::default() } else { self.gather(is_joined).await };
        let current = self.events.layers.merge(files);
        let source_warnings = self.judge_sources(gathered, is_joined, current.as_ref().ok())?;
        if let Ok(merged) = &current {
            watchers::watch_secret_files(files, &self.events, merged.settings.secret_files());
            self.last_good.replace(Some(merged.clone()));
        }
        let cloud_init_was_over = is_dry || !cloud_init::is_pending(self.host(), Step::Final).await;
        let in_force = saved.settings_in_force(lifecycle, self.last_good.borrow().as_ref())?;
        let (mut merged, distribution, mut warnings) = match (in_force, saved.distribution) {
            (Some((merged, changed)), Some(distribution)) => {
                let invalid =
                    current.err().map(|it| Fault::from(it).evidence("the last good settings stay in force"));
                (merged, distribution, Vec::from_iter(invalid.into_iter().chain(changed)))
            }
            _ => {
                // They may be the reason why there is no configuration.
                self.status.warn(Stage::Config, "config", source_warnings.clone());
                let merged = self.settings_before_join(current).await?;
                let distribution = match distro::select(files, &merged.settings) {
                    // No stage before the grant depends on it.
                    Err(_) if merged.settings.awaits_grant() => Distribution::Kubeadm,
                    selected => selected.map_err(Fault::from)?,
                };
                (merged, distribution, Vec::new())
            }
        };
        let is_known = is_joined || !merged.settings.awaits_grant();
        self.status.configure(&merged.settings, is_known.then_some(distribution));
        self.status.start_deadline();
        warnings.extend(merged.settings.unsupported().map(|key| {
            fault!(Code::ConfigInvalid, "{key} has no effect in this version of joinagent")
                .remedy("Remove the key, or upgrade joinagent.")
        }));
        self.status.warn(Stage::Config, "config", [warnings, source_warnings].concat());
        if merged.settings.wait_for_cloud_init.0 && !cloud_init_was_over && !is_joined {
            self.status.announce(Stage::Config, "waiting for cloud-init's packages and runcmd");
            return Err(Outcome::Pending);
        }
        self.applier.open_ledger().await?;

        let tree = config::without_secrets(&merged.tree);
        let applied = saved.settings.as_ref().map(config::without_secrets).filter(|_| is_joined);
        self.has_unapplied_edit.update(|it| it || applied.as_ref().is_some_and(|it| *it != tree));
        self.has_new_network.update(|it| it || applied.is_some_and(|it| it["network"] != tree["network"]));
        let events = [
            (true, Event::Configured),
            (self.has_unapplied_edit.get(), Event::Edited),
            (self.has_new_network.get(), Event::NetworkEdited),
        ];
        events
            .into_iter()
            .filter(|(is_due, _)| *is_due)
            .for_each(|(_, event)| lifecycle = lifecycle.on(event));
        if lifecycle.is_member() {
            self.status.was_ready();
        }
        Seal::load(files)?.inspect(|seal| seal.refuse_names(&mut merged.settings));
        let mut facts = Facts::new(self.host(), merged.settings, distribution);
        (facts.cache, facts.lifecycle) = (self.cache.borrow().clone(), lifecycle);
        facts.compare_with(&saved, self.last_good.borrow().as_ref());
        Ok(Pass { context: self, facts, saved, saved_at, tree, cloud_init_was_over, lock: None })
    }

    async fn gather(&self, is_joined: bool) -> Gathered {
        let (files, has_cloud_init) = (&self.host().files, cloud_init::is_in_use(self.host()).await);
        let until = self.started + DRIVE_TIMEOUT;
        // A joined node has its name, and a later pass finds the drive.
        if !has_cloud_init && !is_joined && kernel::uptime() < until && drive::may_be_coming(files) {
            self.status
                .announce(Stage::Config, "waiting for the disks, one of which may hold the configuration");
            drive::wait(files, until).await;
        }
        let mut gathered = gather::gather(files, Circumstances { has_cloud_init, is_joined }).await;
        if cloud_init::has_no_source(files) && drive::device(files).is_some() {
            let fault = Fault::new(
                Code::FirstBootIncomplete,
                "cloud-init ignores this VM's drive, so only joinagent's name and files are taken from it",
            );
            gathered.warnings.push(
                fault
                    .evidence(
                        "it used the data source None, which Ubuntu's installer pins in 99-installer.cfg",
                    )
                    .remedy("Remove datasource_list from the template. Find it there with")
                    .see("joinagent seal --check"),
            );
        }
        // What has just arrived is no edit that should restart this pass.
        if gathered.is_new && gathered.failure.is_none() && !is_joined {
            watchers::refresh_fingerprint(files, &self.events);
        }
        gathered
    }

    /// A source that has not answered holds up the join, unless name and cluster are known without it.
    fn judge_sources(
        &self,
        gathered: Gathered,
        is_joined: bool,
        known: Option<&Merged>,
    ) -> Attempt<Vec<Fault>> {
        let is_complete = known.is_some_and(|it| {
            it.settings.cluster.from_control.0
                || (it.settings.node.name.is_some() && it.settings.require_cluster().is_ok())
        });
        match gathered.failure {
            Some(fault) if !is_joined && !is_complete => {
                self.report_as_configured(known);
                Err(fault.into())
            }
            failure => Ok(gathered.warnings.into_iter().chain(failure).collect()),
        }
    }

    /// A wait or a fault has to reach the sinks that are known so far.
    fn report_as_configured(&self, known: Option<&Merged>) {
        if let Some(Merged { settings, .. }) = known {
            let distribution = distro::select(&self.host().files, settings).ok();
            self.status.configure(settings, distribution.filter(|_| settings.names_a_cluster()));
        }
    }

    fn idle<T>(&self, why: String) -> Attempt<T> {
        self.status.announce(Stage::Config, why);
        Err(Outcome::Idle)
    }

    async fn settings_before_join(&self, current: Result<Merged, ConfigError>) -> Attempt<Merged> {
        self.report_as_configured(current.as_ref().ok());
        if !self.applier.is_dry() && cloud_init::is_pending(self.host(), Step::WriteFiles).await {
            if kernel::uptime() > self.started + CLOUD_INIT_GRACE {
                let fault = Fault::new(
                    Code::FirstBootIncomplete,
                    "cloud-init has not reached write_files, which may bring the configuration",
                );
                return Err(fault
                    .evidence("it waits for the network and for its data source")
                    .evidence_lines(cloud_init::errors(&self.host().files))
                    .into());
            }
            self.status.announce(Stage::Config, "waiting for cloud-init to write its files");
            return Err(Outcome::Pending);
        }
        let complete = current.and_then(|merged| match &merged.settings.cluster {
            cluster if cluster.server.is_none() && !cluster.has_token() => Ok(None),
            _ => merged.settings.require_cluster().map(|()| Some(merged)),
        });
        match complete {
            Ok(Some(merged)) => Ok(merged),
            Ok(None) => self.idle(
                "no cluster is configured yet: write /etc/joinagent/config.yaml, or run `joinagent join`"
                    .to_owned(),
            ),
            Err(_) if self.events.was_edited_within(SETTLING_TIME) => Err(Outcome::Pending),
            Err(error) => Err(Fault::from(error).into()),
        }
    }
}
