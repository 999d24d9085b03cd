//! The `join` stage: hooks, the name, and the distribution's own join.

use super::hooks::Moment;
use super::pass::{Attempt, Pass};
use crate::changes::Change;
use crate::checks;
use crate::facts::{credentials, try_extra_flags};
use crate::faults::{Code, Stage};
use crate::host::kernel;
use crate::host::systemd::Verb;
use crate::lifecycle::naming::{self, Claim, Holder};
use crate::lifecycle::readiness::Readiness;
use crate::lifecycle::{Event, Outcome, Scope};
use crate::state::notes;

impl Pass<'_> {
    pub async fn join(&mut self) -> Attempt {
        let prepared = self.prepare_to_join().await;
        // A join that is held up shows the slow warnings too, since they may be its cause.
        if matches!(prepared, Err(Outcome::Failed(_))) {
            self.check_beside_join().await;
        }
        let holder = prepared?;
        self.note_holder(&holder).await?;
        let applier = &self.context.applier;
        let (target, summary) = (
            self.facts.layout.unit.clone(),
            format!("join with {}, and start {}", self.facts.distribution, self.facts.layout.unit),
        );
        self.apply("join", "cluster", vec![Change::Delegated { target, summary }]).await?;
        // The attempt goes by how things stood before it.
        let before = self.facts.lifecycle;
        self.advance(Event::Started, |_| {}).await?;
        self.facts.lifecycle = before;
        let join = async {
            if applier.is_dry() { Ok(()) } else { self.facts.distro.join(&self.facts, applier).await }
        };
        let result = tokio::select! {
            biased;
            (result, ()) = async { tokio::join!(biased; join, self.check_beside_join()) } => result,
            () = self.watch_registration() => Err(Outcome::Pending),
        };
        self.context.status.warn(Stage::Join, "client certificate", Vec::new());
        self.hold().await;
        self.facts.lifecycle = before.on(Event::Started);
        match result {
            Ok(()) => {
                self.registered().await?;
                self.context.has_unapplied_edit.set(false);
                Ok(())
            }
            Err(Outcome::Failed(faults))
                if faults.iter().any(|fault| fault.code == Code::NodePasswordRejected) =>
            {
                self.password_rejected(&holder, faults).await
            }
            Err(outcome) => Err(outcome),
        }
    }

    async fn prepare_to_join(&mut self) -> Result<Holder, Outcome> {
        self.run_hooks(Moment::BeforeJoin).await?;
        if self.has_old_token() {
            return self.try_again_at_once();
        }
        let holder = credentials::holder(&self.facts).await;
        let now = kernel::uptime();
        let is_contested = matches!(holder, Holder::Held { is_ready: true, .. });
        let contested_since = is_contested.then(|| self.context.name_contested_since.get().unwrap_or(now));
        self.context.name_contested_since.set(contested_since);
        let contested_for = now.saturating_sub(contested_since.unwrap_or(now));
        let warnings = match naming::claim(
            &self.facts.node_name,
            &holder,
            self.facts.features.has_node_password,
            self.facts.settings.node.on_name_conflict,
            contested_for,
        ) {
            Claim::Go => Vec::new(),
            Claim::GoWithWarning(warning) => vec![warning],
            Claim::Rename => return self.rename().await,
            Claim::Refuse(fault) => return Err(fault.into()),
        };
        self.context.status.warn(Stage::Join, "name holder", warnings);
        if self.facts.features.has_node_password {
            self.settle_found_password(&holder).await?;
            self.place_password(&holder).await?;
        }
        // Not sooner, since a hook may correct the flags.
        let (refusal, checked) = tokio::join!(biased; try_extra_flags(&self.facts), self.check(Stage::Join));
        checked?;
        refusal.map_or(Ok(holder), |fault| Err(Outcome::Aborted(vec![fault])))
    }

    async fn check_beside_join(&self) {
        for entry in checks::ALL.iter().filter(|entry| entry.scope == Scope::Advisory) {
            self.run_check(entry, false).await;
        }
        self.context.status.publish();
    }

    /// The unit is enabled only now, so that a template or a failed clone never starts it by itself.
    pub async fn registered(&mut self) -> Attempt {
        let (facts, applier, unit) = (&self.facts, &self.context.applier, &self.facts.layout.unit);
        let _uninterrupted = applier.hold_off_interruptions();
        let state = facts.unit(unit).await?;
        if !applier.is_dry() {
            facts.distro.complete(facts, applier).await?;
            if state.is_stopped() {
                applier.host.systemd.ask(Verb::Start, unit).await?;
            }
        }
        // In a dry run, a unit that is yet to be installed is not known to systemd.
        if state.is_switchable() || !state.is_loaded && applier.is_dry() {
            self.apply("join", "cluster", vec![Change::Enable { unit: unit.clone(), reloads: false }])
                .await?;
        }
        let settings = Some(self.tree.clone());
        self.advance(Event::Registered, |saved| saved.settings = settings).await?;
        self.facts.confirmed_metadata = self.saved.node_metadata();
        // What fails here stays a warning.
        let _ = self.relabel().await;
        Ok(())
    }

    /// The Node may have become Ready unseen, and then the edit comes too late.
    pub async fn refuse_edit_if_ready(&mut self) -> Attempt {
        // No pod has been scheduled on one that is held.
        let is_held = self.holds()
            && self.facts.ready_node().await.is_some_and(|(node, _)| super::cordon::is_held(node));
        if is_held || !matches!(credentials::readiness(&self.facts).await, Ok((Readiness::Ready, _))) {
            return Ok(());
        }
        self.advance(Event::Ready, |_| {}).await?;
        self.try_again_at_once()
    }

    /// Brings a Node that has never been Ready to its edited settings.
    pub async fn reconfigure(&mut self) -> Attempt {
        self.run_hooks(Moment::BeforeJoin).await?;
        self.check(Stage::Join).await?;
        let (facts, context) = (&self.facts, self.context);
        if notes::awaits_restart(&facts.files, &facts.layout.unit) {
            let (target, summary) =
                (facts.layout.unit.clone(), format!("restart {} with its new settings", facts.layout.unit));
            self.apply("reconfigure", "node", vec![Change::Delegated { target, summary }]).await?;
            if !context.applier.is_dry() {
                facts.distro.reconfigure(facts, &context.applier).await?;
                context.unready_since.take();
            }
        }
        self.relabel().await?;
        let settings = Some(self.tree.clone());
        self.advance(Event::Registered, |saved| saved.settings = settings).await?;
        context.has_unapplied_edit.set(false);
        Ok(())
    }

    pub async fn rename<T>(&mut self) -> Result<T, Outcome> {
        self.add_suffix().await?;
        (self.facts.announce)(format!("the name {} is taken; trying another", self.facts.node_name));
        self.try_again_at_once()
    }
}
