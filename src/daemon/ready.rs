//! The `ready` and `finish` stages, which the guard goes on running.

use std::time::Duration;

use super::hooks::Moment;
use super::pass::{Attempt, Pass};
use crate::config;
use crate::facts::health::{self, Health};
use crate::faults::{Code, Stage};
use crate::host::kernel;
use crate::kube::Client;
use crate::lifecycle::readiness::READY_GRACE;
use crate::lifecycle::{Event, Outcome};
use crate::platform::config_files::JOIN_LAYER;
use crate::state::grant;

/// Reading the journal is too costly for every other second.
const JOURNAL_REST: Duration = Duration::from_secs(15);

impl Pass<'_> {
    pub async fn await_ready(&mut self) -> Attempt {
        let (health, client) = health::of(&self.facts).await;
        client.into_iter().for_each(|client| self.watch_node(client));
        let (activity, fault, is_starting) = match health {
            Health::Ready => {
                self.context.unready_since.take();
                self.context.status.warn(Stage::Ready, "pod network", Vec::new());
                self.verify().await?;
                return Ok(self.advance(Event::Ready, |_| {}).await?);
            }
            Health::NotYet { activity, fault, is_starting } => (activity, fault, is_starting),
            Health::Broken(faults) => {
                self.forget_pod_network();
                return Err(Outcome::Failed(faults));
            }
        };
        self.forget_pod_network();
        self.hold().await;
        let (now, lifecycle) = (kernel::uptime(), self.facts.lifecycle);
        let since = self.context.unready_since.get().unwrap_or(now);
        self.context.unready_since.set(Some(since));
        let wait = || {
            (self.facts.announce)(activity.to_owned());
            Err(Outcome::Pending)
        };
        // Only a node that is coming up has a reason to be unready.
        let is_of_the_server = fault.code.entry().stage < Stage::Install;
        let is_booting = if is_of_the_server { self.context.is_starting() } else { lifecycle.is_booting() };
        let has_grace = !lifecycle.is_member() || is_starting || is_booting;
        if has_grace && now < since + READY_GRACE {
            return wait();
        }
        if fault.code == Code::CniNotReady {
            self.check(Stage::Ready).await?;
        }
        // An add-on takes its time, unless the journal shows why it will not come. A verdict names it in any case.
        let is_awaited = has_grace
            && fault.code == Code::CniNotReady
            && now < since + self.facts.features.pod_network_grace
            && self.context.status.verdict_due().is_none_or(|due| now + JOURNAL_REST < due);
        if is_awaited && self.context.journal_was_clean.get().is_some_and(|when| now < when + JOURNAL_REST) {
            return wait();
        }
        let causes = health::deeper_causes(&self.facts, &fault).await;
        if is_awaited && causes.is_empty() {
            self.context.journal_was_clean.set(Some(now));
            return wait();
        }
        Err(Outcome::Aborted(causes.into_iter().chain([fault]).map(|it| it.retryable(true)).collect()))
    }

    /// The watch keeps its connection, and takes the newest certificate when it reconnects.
    fn watch_node(&self, client: Client) {
        self.context.events.watched_node.send_if_modified(|watched| {
            let is_same = watched
                .as_ref()
                .is_some_and(|(old, name)| old.base() == client.base() && *name == self.facts.node_name);
            *watched = Some((client, self.facts.node_name.clone()));
            !is_same
        });
    }

    pub async fn finish(&mut self) -> Attempt {
        let (context, files) = (self.context, &self.context.host().files);
        if self.cloud_init_was_over {
            self.end_boot()?;
        }
        if !self.facts.lifecycle.is_finished() {
            for path in self.facts.distro.spare_token_files().iter().chain([&grant::BOOTSTRAP_TOKEN]) {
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
        self.follow_node().await?;
        let settings = Some(self.tree.clone());
        Ok(self.advance(Event::Finished, |saved| saved.settings = settings).await?)
    }
}
