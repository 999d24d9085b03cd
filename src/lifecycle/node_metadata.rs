//! The labels and taints that the settings ask for, against those of the live Node. A kubelet gives them only to a
//! Node that it registers. Each edit is awaited until the Node has shown it once; what happens to it later is the operator's.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::config::Settings;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeMetadata {
    pub labels: BTreeMap<String, String>,
    /// The value by `KEY:EFFECT`.
    pub taints: BTreeMap<String, String>,
}

/// By key, the new value, or `None` for a removal.
pub type Edits = BTreeMap<String, Option<String>>;

#[derive(Debug, Default, PartialEq)]
pub struct Comparison {
    /// What the Node has by now been seen to take up.
    pub confirmed: NodeMetadata,
    pub labels: Edits,
    pub taints: Edits,
}

impl NodeMetadata {
    pub fn of(settings: &Settings) -> NodeMetadata {
        let node = &settings.node;
        NodeMetadata {
            labels: node.labels.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect(),
            taints: node
                .taints
                .iter()
                .map(|it| (format!("{}:{}", it.key, it.effect), it.value.to_string()))
                .collect(),
        }
    }

    /// `self` is what was confirmed before.
    pub fn compare(&self, wanted: &NodeMetadata, live: &NodeMetadata) -> Comparison {
        let mut confirmed = self.clone();
        let labels = outstanding(&mut confirmed.labels, &wanted.labels, &live.labels);
        let taints = outstanding(&mut confirmed.taints, &wanted.taints, &live.taints);
        Comparison { confirmed, labels, taints }
    }
}

fn outstanding(
    confirmed: &mut BTreeMap<String, String>,
    wanted: &BTreeMap<String, String>,
    live: &BTreeMap<String, String>,
) -> Edits {
    let edited = confirmed.keys().chain(wanted.keys()).filter(|key| confirmed.get(*key) != wanted.get(*key));
    let edits = edited.map(|key| (key.clone(), wanted.get(key).cloned()));
    // A removed key to which somebody has given another value is theirs.
    let has_arrived = |(key, value): &(String, Option<String>)| match value {
        Some(_) => live.get(key) == value.as_ref(),
        None => live.get(key) != confirmed.get(key),
    };
    let (arrived, edits): (Edits, Edits) = edits.partition(has_arrived);
    for (key, value) in arrived {
        match value {
            Some(value) => confirmed.insert(key, value),
            None => confirmed.remove(&key),
        };
    }
    edits
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_is_awaited_until_the_node_shows_it_and_no_longer() {
        let with = |value: Option<&str>| NodeMetadata {
            labels: value.map(|it| ("zone".to_owned(), it.to_owned())).into_iter().collect(),
            ..NodeMetadata::default()
        };
        let (a, b) = (Some("a"), Some("b"));
        for (confirmed, wanted, live, is_awaited) in [
            (None, a, None, true),
            (None, a, a, false),
            (a, b, a, true),
            (a, None, a, true),
            (a, None, None, false),
            (a, None, b, false),
            (a, a, None, false),
            (a, a, b, false),
            (None, None, a, false),
        ] {
            let result = with(confirmed).compare(&with(wanted), &with(live));
            assert_eq!(result.labels.len(), usize::from(is_awaited), "{confirmed:?} {wanted:?} {live:?}");
            assert_eq!(result.confirmed, with(if is_awaited { confirmed } else { wanted }));
        }
    }
}
