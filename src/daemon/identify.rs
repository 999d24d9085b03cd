//! The `identity` stage: which name the node takes.

use super::pass::{Attempt, Pass};
use crate::changes::Ledger;
use crate::config::OnNameConflict;
use crate::facts::{Facts, credentials};
use crate::faults::{Code, Fault, Secret, Stage};
use crate::host::{HostError, kernel};
use crate::lifecycle::{Event, Lifecycle, naming};
use crate::{platform, state};

impl Pass<'_> {
    pub async fn identify(&mut self) -> Attempt {
        if self.facts.files.exists(state::REJOIN) {
            self.give_up_join().await?;
        }
        let mut warnings = Vec::new();
        self.name_facts();
        if self.facts.lifecycle == (Lifecycle::Joining { has_started: true })
            && credentials::is_registered(&self.facts).await
        {
            self.registered().await?;
        }
        self.obtain_grant().await?;
        if !self.facts.lifecycle.has_registered() {
            // Before any file is judged: whose they are depends on the name that this machine is to have.
            let (context, machine) = (self.context, self.saved.machine.to_string());
            let looked_up = context.events.endpoint.name(context.host(), &self.facts, &machine).await?;
            let wanted = self.choose_name(looked_up);
            if !self.facts.lifecycle.has_started() {
                self.clear_the_way(wanted.as_ref().ok().map(|it| it.name.as_str())).await?;
            }
            if !self.facts.lifecycle.has_registered() {
                self.settle_name(wanted?.name).await?;
            }
        }
        self.name_facts();
        if let Some(suffix) = &self.saved.suffix {
            let (code, cause) = if self.facts.agent_switch("with-node-id") {
                (Code::HostnameDrift, "with-node-id")
            } else {
                (Code::NodeNameTaken, "on_name_conflict: rename")
            };
            let summary = format!(
                "the Node's name, {}, differs from the VM's: {cause} added `{suffix}`",
                self.facts.node_name
            );
            warnings.push(Fault::new(code, summary).remedy(format!(
                "If an autoscaler waits for a Node named {}, do without {cause}.",
                self.facts.host_name
            )));
        }
        let Facts { settings, lifecycle, node_name, .. } = &self.facts;
        if let Some(wanted) =
            settings.node.name.as_ref().filter(|it| lifecycle.is_adopted() && it.0 != *node_name)
        {
            let summary =
                format!("node.name is {wanted}, but this machine had already joined as {node_name}");
            warnings.push(state::saved::with_rejoin_remedy(Fault::new(Code::ConfigChanged, summary)));
        }
        self.context.status.warn(Stage::Identity, "name", warnings);
        self.check(Stage::Identity).await
    }

    /// A host name that joinagent set says nothing of the machine's own.
    pub fn choose_name(&self, looked_up: Option<naming::Candidate>) -> Result<naming::Candidate, Fault> {
        let files = &self.facts.files;
        let candidates: Vec<_> = looked_up.into_iter().chain(platform::names(files)).collect();
        let host_name =
            Ledger::load(files).map_or_else(|_| kernel::host_name(files), |it| it.original_host_name(files));
        naming::choose(&self.facts.settings, &candidates, &host_name)
    }

    /// Gives the facts what has been saved.
    pub fn name_facts(&mut self) {
        self.facts.host_name = self.saved.name.clone().unwrap_or_default();
        self.facts.node_name = self.saved.node_name().unwrap_or_default();
        self.facts.password = self.saved.node_password.as_deref().map(Secret::new);
        if !self.facts.node_name.is_empty() {
            self.context.status.name(&self.facts.node_name);
        }
    }

    async fn settle_name(&mut self, name: String) -> Attempt {
        let needs_suffix = self.facts.features.has_node_password && self.facts.agent_switch("with-node-id");
        let may_have_suffix =
            needs_suffix || self.facts.settings.node.on_name_conflict == OnNameConflict::Rename;
        let is_same = self.saved.name.as_ref() == Some(&name)
            && self.saved.distribution == Some(self.facts.distribution);
        if !is_same || (self.saved.suffix.is_some() && !may_have_suffix) {
            if self.facts.lifecycle.has_started() {
                // The unfinished attempt's certificates would be for the old name.
                self.move_join_aside(&self.facts, "node.name", "renamed").await?;
            }
            let distribution = Some(self.facts.distribution);
            self.advance(Event::Reset, |saved| {
                (saved.name, saved.suffix, saved.distribution) = (Some(name), None, distribution)
            })
            .await?;
        }
        if self.saved.suffix.is_none() && needs_suffix {
            self.add_suffix().await?;
        }
        Ok(())
    }

    pub async fn add_suffix(&mut self) -> Result<(), HostError> {
        let suffix = kernel::random_hex::<4>()?;
        self.save(|saved| saved.suffix = Some(suffix)).await
    }
}
