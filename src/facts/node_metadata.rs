//! How the live Node stands with the labels and taints of the settings.

use super::{Facts, credentials};
use crate::config::{LabelKey, Merged};
use crate::kube::Client;
use crate::lifecycle::node_metadata::{Comparison, NodeMetadata};
use crate::state::saved::Saved;

impl Facts {
    /// `current` is what the files say. Removing them once they have served is no edit.
    pub fn compare_with(&mut self, saved: &Saved, current: Option<&Merged>) {
        self.confirmed_metadata = saved.node_metadata();
        if let Some(current) = current.filter(|it| it.settings.names_a_cluster()) {
            self.wanted_metadata = NodeMetadata::of(&current.settings);
        }
    }

    /// `None` if no edit is awaited, or the Node cannot be read.
    pub async fn compare_metadata(&self) -> Option<(Comparison, Client)> {
        let confirmed = self.confirmed_metadata.as_ref().filter(|it| **it != self.wanted_metadata)?;
        let lookup = credentials::own(self)?.look(self).await.ok()?;
        let live = lookup.node.map(|it| NodeMetadata { labels: it.labels(), taints: it.taints() })?;
        Some((confirmed.compare(&self.wanted_metadata, &live), lookup.client))
    }

    /// Whether the kubelet's credentials may set this label.
    pub fn may_label(&self, key: &str) -> bool {
        !self.lifecycle.is_adopted() && key.parse::<LabelKey>().is_ok_and(|it| !it.is_reserved())
    }
}
