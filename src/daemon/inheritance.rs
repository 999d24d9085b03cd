//! Files of an earlier join: whose they are, and whether they are kept, moved aside or reported.

use super::pass::{Attempt, Pass};
use crate::changes::Change;
use crate::distro::{self, PASSWORD_FILE};
use crate::facts::{Facts, credentials};
use crate::faults::{Code, Fault};
use crate::host::HostError;
use crate::lifecycle::Event;
use crate::lifecycle::identity::{self, Decision, Found, Owner};

use crate::state::saved::Saved;
use crate::state::{self, notes};

/// Such changes are never taken back.
pub(super) const OWNER: &str = "earlier join";

impl Pass<'_> {
    /// For `join --again`.
    pub async fn give_up_join(&mut self) -> Attempt {
        let (context, files) = (self.context, &self.facts.files.clone());
        let anothers = Saved::load_anothers(files)?;
        if let Some(parents) = self.of_other_distribution(anothers.as_ref()) {
            self.clear(&parents).await?;
        }
        self.move_join_aside(&self.facts, "join --again", "before-join-again").await?;
        let found = files.peek(PASSWORD_FILE).filter(|_| anothers.is_none());
        self.saved = self.saved.without_join(files, found);
        self.advance(Event::Reset, |_| {}).await?;
        context.events.watched_node.send_replace(None);
        context.unready_since.take();
        context.applier.remove(notes::BOOT_IS_OVER).await?;
        Ok(context.applier.remove(state::REJOIN).await?)
    }

    /// Also takes the node of an earlier distribution out of the way. Returns where the files went.
    pub async fn move_join_aside(&self, facts: &Facts, code: &str, label: &str) -> Result<String, Fault> {
        let earlier = self.saved.distribution.filter(|it| *it != facts.distribution);
        let earlier = earlier.map(|it| distro::of(it).layout(&facts.files, &facts.settings));
        let (mut changes, mut paths) = (Vec::new(), Vec::new());
        for layout in earlier.iter().chain([&facts.layout]) {
            changes
                .extend(self.disable(&layout.unit).await?.into_iter().chain(self.stop(&layout.unit).await?));
            paths.extend(layout.join_files.iter().cloned());
        }
        let (dir, moves) = Change::set_aside(&facts.files, &paths, label);
        self.apply(OWNER, code, [changes, moves].concat()).await?;
        self.context.applier.remove(notes::HELD_UNIT).await?;
        Ok(dir)
    }

    /// Applies the identity table to a machine that has not begun to join.
    pub async fn clear_the_way(&mut self, wanted: Option<&str>) -> Attempt {
        let (facts, files, applier) = (&self.facts, &self.facts.files, &self.context.applier);
        let anothers = Saved::load_anothers(files)?;
        let parent = anothers.as_ref().filter(|it| it.lifecycle().has_started());
        if let Some(parents) = self.of_other_distribution(parent) {
            if !may_clear_anothers(facts) {
                let summary = format!("the disk holds another machine's {} node", parents.distribution);
                let fault = Fault::new(Code::StaleClusterState, summary);
                return Err(fault.evidence_lines(credentials::obstacles(&parents)).into());
            }
            self.clear(&parents).await?;
        }
        let parents_name = parent.and_then(Saved::node_name);
        // The parent's Node may have had a suffix after the very name that is wanted here.
        let wanted = if parent.is_some_and(|it| it.name.as_deref() == wanted) {
            parents_name.as_deref()
        } else {
            wanted
        };
        let saved = match anothers {
            Some(_) => identity::Saved::Anothers { joined_as: parents_name.as_deref() },
            None => identity::Saved::Nothing,
        };
        let (own, obstacles) =
            (credentials::read(files, &facts.layout.kubeconfig), credentials::obstacles(facts));
        let is_allowed = |code| facts.settings.allows_repair(code);
        // Credentials that are known to be another machine's are not used, not even to ask about them.
        let may_ask = |name: &str| {
            parents_name.as_deref() != Some(name)
                || (is_allowed(Code::IdentityChanged) && wanted.is_none_or(|wanted| wanted == name))
        };
        let found = match &own {
            Some(own) if !may_ask(&own.name) => Found::Credentials { name: &own.name, owner: Owner::Unknown },
            Some(own) => Found::Credentials { name: &own.name, owner: own.owner(facts).await },
            None if obstacles.is_empty() => Found::Nothing,
            None => Found::Leftovers,
        };
        let mut decision = identity::decide(saved, found, wanted);
        let mut summary = "the machine holds files from a join that is not known to be its own";
        // Its own cluster need not answer for that: it is usually gone.
        if let (Decision::Adopt | Decision::Stale { is_unknown: true }, Some(own)) = (decision, &own)
            && own.is_for_another_cluster(facts).await
        {
            decision = Decision::Stale { is_unknown: false };
            summary = "the machine is a node of another cluster than the configured one";
        }
        let name = own.as_ref().map_or("", |own| &own.name);
        match decision {
            // Its credentials are gone, but its unit may still be set up to join as the parent.
            Decision::Join if parent.is_some() => {
                let disable = Vec::from_iter(self.disable(&facts.layout.unit).await?);
                self.apply(OWNER, Code::StaleClusterState.name(), disable).await?;
                Ok(applier.remove(notes::HELD_UNIT).await?)
            }
            Decision::Join => Ok(()),
            Decision::Adopt => self.keep_node(name, None).await,
            Decision::IdentityChanged { is_safe_to_keep: true } if is_allowed(Code::IdentityChanged) => {
                applier.remove(notes::HELD_UNIT).await?;
                if !applier.is_dry() {
                    // Not waited for: k3s counts as started only once its Node is up.
                    applier.host.systemd.ask(crate::host::systemd::Verb::Start, &facts.layout.unit).await?;
                }
                self.keep_node(name, anothers).await?;
                self.context.status.repaired(
                    Code::IdentityChanged,
                    format!("kept the credentials of {name} for this machine"),
                );
                Ok(())
            }
            Decision::IdentityChanged { is_safe_to_keep } => {
                // Two kubelets must not share a Node. With this one silent, a live Node is the other's.
                let stop = Vec::from_iter(self.stop(&facts.layout.unit).await?);
                self.apply(OWNER, Code::IdentityChanged.name(), stop).await?;
                let fault = anothers.unwrap_or_default().identity_changed(&self.saved.machine);
                let outlook = "its Node still shows signs of life, or the cluster cannot be asked; a silent one takes a minute to show";
                let fault = fault.evidence(format!("{} is stopped meanwhile", facts.layout.unit));
                let may_keep = is_allowed(Code::IdentityChanged);
                let fault = fault.evidence_lines((!is_safe_to_keep && may_keep).then_some(outlook));
                Err(fault.retryable(may_keep).into())
            }
            Decision::MoveAsideAndJoin if may_clear_anothers(facts) => self.clear(facts).await,
            Decision::Stale { is_unknown: false } if is_allowed(Code::StaleClusterState) => {
                self.clear(facts).await
            }
            decision => {
                let is_unknown = decision == Decision::Stale { is_unknown: true };
                let unknown = "that cluster does not say whose they are; `joinagent join --again` moves them aside regardless";
                Err(Fault::new(Code::StaleClusterState, summary)
                    .evidence_lines(own.as_ref().map(|own| {
                        format!("the kubelet's certificate is for {}, at {}", own.name, own.server)
                    }))
                    .evidence_lines(is_unknown.then_some(unknown))
                    .evidence_lines(obstacles)
                    .retryable(is_unknown)
                    .into())
            }
        }
    }

    /// After a reboot in mid-join, k3s would get new credentials with the other machine's name and password.
    async fn disable(&self, unit: &str) -> Result<Option<Change>, HostError> {
        let is_switchable = self.facts.unit(unit).await?.is_switchable();
        Ok(is_switchable.then(|| Change::Disable { unit: unit.to_owned(), reloads: false }))
    }

    async fn stop(&self, unit: &str) -> Result<Option<Change>, HostError> {
        Ok((!self.facts.unit(unit).await?.is_stopped()).then(|| Change::Stop(unit.to_owned())))
    }

    async fn clear(&self, facts: &Facts) -> Attempt {
        let dir = self.move_join_aside(facts, Code::StaleClusterState.name(), "stale").await?;
        self.context.status.repaired(Code::StaleClusterState, format!("moved another join's files to {dir}"));
        Ok(())
    }

    /// Takes the node on this disk as this machine's, changing nothing but the saved state.
    async fn keep_node(&mut self, name: &str, earlier: Option<Saved>) -> Attempt {
        let (machine, settings) = (self.saved.machine.clone(), self.tree.clone());
        self.saved = earlier.unwrap_or_else(|| {
            Saved::adopted(&self.facts.files, machine.clone(), self.facts.distribution, name)
        });
        self.facts.lifecycle = self.saved.lifecycle();
        let keep = |saved: &mut Saved| {
            (saved.machine, saved.settings) = (machine, saved.settings.take().or(Some(settings)))
        };
        self.advance(Event::Registered, keep).await?;
        self.facts.lifecycle = state::lifecycle(&self.facts.files)?;
        self.facts.confirmed_metadata = self.saved.node_metadata();
        Ok(())
    }

    /// The parent's node, if it is of another distribution and there is something left of it.
    fn of_other_distribution(&self, parent: Option<&Saved>) -> Option<Facts> {
        let other = parent?.distribution.filter(|it| *it != self.facts.distribution)?;
        Some(Facts::new(self.context.host(), self.facts.settings.clone(), other))
            .filter(|it| !credentials::obstacles(it).is_empty())
    }
}

/// With proof of another machine, only an explicit `false` stops the repair.
fn may_clear_anothers(facts: &Facts) -> bool {
    facts.settings.repairs.get(&Code::StaleClusterState).is_none_or(|on| on.0)
}
