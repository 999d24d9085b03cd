//! The `ready` and `finish` stages, which the guard goes on running.

use std::time::{Duration, SystemTime};

use super::hooks::Moment;
use super::pass::{Attempt, Pass};
use crate::config;
use crate::facts::{credentials, unit_trouble};
use crate::faults::{Code, Fault, Stage, fault};
use crate::host::kernel;
use crate::lifecycle::readiness::{READY_GRACE, Readiness};
use crate::lifecycle::{Event, Outcome};
use crate::platform::config_files::JOIN_LAYER;

/// Reading the journal is too costly for every other second.
const JOURNAL_REST: Duration = Duration::from_secs(15);

impl Pass<'_> {
    pub async fn await_ready(&mut self) -> Attempt {
        let (activity, fault) = match self.look_at_node().await {
            Ok(Readiness::Ready) => {
                self.context.unready_since.take();
                self.context.status.warn(Stage::Ready, "pod network", Vec::new());
                self.verify().await?;
                return Ok(self.advance(Event::Ready, |_| {}).await?);
            }
            Ok(Readiness::NotYet { activity, fault }) => (activity, fault),
            Err(fault) if fault.retryable => ("waiting for the API server", fault),
            Err(fault) => return Err(fault.into()),
        };
        self.forget_pod_network();
        self.hold().await;
        let now = kernel::uptime();
        let since = self.context.unready_since.get().unwrap_or(now);
        self.context.unready_since.set(Some(since));
        let name = &self.facts.layout.unit;
        let unit = self.facts.unit(name).await?;
        if unit.has_crashed() {
            let causes = unit_trouble(&self.facts, name, SystemTime::now() - Duration::from_secs(60)).await;
            // It is restarted, and may have met a passing fault of the boot.
            return Err(Outcome::Failed(causes.into_iter().map(|it| it.retryable(true)).collect()));
        }
        let wait = || {
            (self.facts.announce)(activity.to_owned());
            Err(Outcome::Pending)
        };
        if now < since + READY_GRACE {
            return wait();
        }
        if unit.is_stopped() {
            let stopped = fault!(Code::Unknown, "{name} is stopped").evidence(fault.summary);
            return Err(stopped
                .remedy("joinagent does not start it on a joined node")
                .command(format!("systemctl start {name}"))
                .into());
        }
        if fault.code == Code::CniNotReady {
            self.check(Stage::Ready).await?;
        }
        // An add-on takes its time, unless the journal shows why it will not come. A verdict names it in any case.
        let is_awaited = fault.code == Code::CniNotReady
            && now < since + self.facts.features.pod_network_grace
            && self.context.status.verdict_due().is_none_or(|due| now + JOURNAL_REST < due);
        if is_awaited && self.context.journal_was_clean.get().is_some_and(|when| now < when + JOURNAL_REST) {
            return wait();
        }
        let causes = self.deeper_causes(&fault).await;
        if is_awaited && causes.is_empty() {
            self.context.journal_was_clean.set(Some(now));
            return wait();
        }
        Err(Outcome::Aborted(causes.into_iter().chain([fault]).map(|it| it.retryable(true)).collect()))
    }

    /// A Node's condition says that something is wrong, and the journal often says what.
    async fn deeper_causes(&self, fault: &Fault) -> Vec<Fault> {
        let mut causes =
            unit_trouble(&self.facts, &self.facts.layout.unit, SystemTime::now() - READY_GRACE).await;
        let is_about_the_node = fault.code.entry().stage >= Stage::Join;
        causes.retain(|cause| {
            is_about_the_node
                && cause.code != fault.code
                && !matches!(cause.code, Code::Unknown | Code::CniNotReady)
        });
        causes
    }

    async fn look_at_node(&self) -> Result<Readiness, Fault> {
        let (readiness, client) = credentials::readiness(&self.facts).await?;
        // The watch keeps its connection, and takes the newest certificate when it reconnects.
        self.context.events.watched_node.send_if_modified(|watched| {
            let is_same = watched
                .as_ref()
                .is_some_and(|(old, name)| old.base() == client.base() && *name == self.facts.node_name);
            *watched = Some((client, self.facts.node_name.clone()));
            !is_same
        });
        Ok(readiness)
    }

    pub async fn finish(&mut self) -> Attempt {
        let (context, files) = (self.context, &self.context.host().files);
        if self.cloud_init_was_over {
            self.end_boot()?;
        }
        if !self.facts.lifecycle.is_finished() {
            for path in self.facts.distro.spare_token_files() {
                context.applier.remove(path).await?;
            }
        }
        let arguments =
            files.peek(JOIN_LAYER).and_then(|text| serde_json::from_str::<serde_json::Value>(&text).ok());
        if let Some(mut arguments) = arguments.filter(|it| it["cluster"].get("token").is_some()) {
            arguments.as_object_mut().map(|keys| keys.remove("format"));
            context.applier.save(JOIN_LAYER, &config::without_token(arguments)).await?;
            super::watchers::refresh_fingerprint(files, &context.events);
        }
        if !self.facts.lifecycle.is_finished() {
            self.run_hooks(Moment::AfterReady).await?;
        }
        context.has_unapplied_edit.set(false);
        context.has_new_network.update(|it| {
            it && (context.is_starting()
                || ["route", "resolvers"].iter().any(|it| context.status.has_warnings(it)))
        });
        let settings = Some(self.tree.clone());
        Ok(self.advance(Event::Finished, |saved| saved.settings = settings).await?)
    }
}
