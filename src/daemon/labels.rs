//! Edits of labels and taints, on their way to a Node that exists already.

use serde_json::json;

use super::pass::Pass;
use crate::changes::Change;
use crate::checks;
use crate::faults::{Code, Fault};
use crate::host::HostError;
use crate::lifecycle::naming::Holder;
use crate::lifecycle::node_metadata::NodeMetadata;

impl Pass<'_> {
    /// Before a join. A Node that exists takes nothing from the kubelet's flags.
    pub async fn note_holder(&mut self, holder: &Holder) -> Result<(), HostError> {
        let confirmed = match holder {
            Holder::Free => None,
            Holder::Unknown => return Ok(()),
            // An earlier attempt of this very join has registered it.
            _ if self.facts.lifecycle.has_started() => return Ok(()),
            _ => Some(self.saved.confirmed.clone().unwrap_or_default()),
        };
        self.confirm(confirmed).await
    }

    async fn confirm(&mut self, confirmed: Option<NodeMetadata>) -> Result<(), HostError> {
        if self.saved.confirmed != confirmed {
            self.save(|saved| saved.confirmed = confirmed).await?;
            self.facts.confirmed_metadata = self.saved.node_metadata();
        }
        Ok(())
    }

    /// Saves which edits the Node has taken up by now.
    pub async fn follow_node(&mut self) -> Result<(), HostError> {
        match self.facts.compare_metadata().await {
            Some((comparison, _)) => self.confirm(Some(comparison.confirmed)).await,
            None => Ok(()),
        }
    }

    /// Sets the edited labels that a node may give itself, and warns of all else.
    pub async fn relabel(&mut self) -> Result<(), Fault> {
        // The saved settings are about to take up the edit, whatever the Node does.
        if self.facts.confirmed_metadata.as_ref().is_some_and(|it| *it != self.facts.wanted_metadata) {
            self.confirm(self.facts.confirmed_metadata.clone()).await?;
        }
        let patched = self.patch_labels().await;
        self.follow_node().await?;
        for entry in checks::ALL.iter().filter(|it| it.name == "node metadata") {
            self.run_check(entry, false).await;
        }
        patched
    }

    async fn patch_labels(&self) -> Result<(), Fault> {
        let Some((mut comparison, client)) = self.facts.compare_metadata().await else { return Ok(()) };
        comparison.labels.retain(|key, _| self.facts.may_label(key));
        if comparison.labels.is_empty() {
            return Ok(());
        }
        let (name, keys) =
            (&self.facts.node_name, Vec::from_iter(comparison.labels.keys().map(String::as_str)));
        let (target, summary) =
            (format!("node/{name}"), format!("change the Node's labels {}", keys.join(", ")));
        self.apply("reconfigure", "node.labels", vec![Change::Delegated { target, summary }]).await?;
        if self.context.applier.is_dry() {
            return Ok(());
        }
        let (path, patch) =
            (format!("/api/v1/nodes/{name}"), json!({"metadata": {"labels": comparison.labels}}));
        let patched = client.send_json(reqwest::Method::PATCH, &path, &patch).await;
        patched
            .map(drop)
            .map_err(|error| Fault::new(Code::Unknown, "the Node's labels cannot be set").evidence(error))
    }
}
