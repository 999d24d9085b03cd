//! The parts of a Node that a join needs.

use std::collections::BTreeMap;

use serde::Deserialize;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Node {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Metadata {
    labels: BTreeMap<String, String>,
    annotations: Annotations,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
struct Annotations {
    #[serde(rename = "joinagent.io/cordon")]
    cordon: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Spec {
    unschedulable: bool,
    #[serde(rename = "podCIDR")]
    pod_cidr: String,
    taints: Vec<Taint>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Taint {
    key: String,
    value: String,
    effect: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    conditions: Vec<Condition>,
    addresses: Vec<Address>,
    node_info: Info,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    last_transition_time: Option<String>,
    r#type: String,
    status: String,
    message: String,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
struct Address {
    r#type: String,
    address: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Info {
    #[serde(rename = "systemUUID")]
    system_uuid: String,
    #[serde(rename = "bootID")]
    boot_id: String,
}

impl Node {
    fn condition(&self, kind: &str) -> Option<&Condition> {
        self.status.conditions.iter().find(|condition| condition.r#type == kind)
    }

    pub fn is(&self, condition: &str) -> bool {
        self.condition(condition).is_some_and(|condition| condition.status == "True")
    }

    /// A kubelet that is not Ready still says so itself; a silent one's status turns Unknown.
    pub fn is_live(&self) -> bool {
        self.condition("Ready").is_some_and(|condition| condition.status != "Unknown")
    }

    pub fn ready_message(&self) -> &str {
        self.condition("Ready").map_or("", |condition| &condition.message)
    }

    /// A condition's status and message.
    pub fn says(&self, condition: &str) -> Option<(&str, &str)> {
        self.condition(condition).map(|it| (it.status.as_str(), it.message.as_str()))
    }

    /// In RFC 3339.
    pub fn last_transition(&self, condition: &str) -> Option<&str> {
        self.condition(condition)?.last_transition_time.as_deref()
    }

    pub fn is_cordoned(&self) -> bool {
        self.spec.unschedulable
    }

    /// The value of joinagent's annotation.
    pub fn cordon_mark(&self) -> Option<&str> {
        self.metadata.annotations.cordon.as_deref()
    }

    pub fn labels(&self) -> BTreeMap<String, String> {
        self.metadata.labels.clone()
    }

    /// The value by `KEY:EFFECT`.
    pub fn taints(&self) -> BTreeMap<String, String> {
        self.spec.taints.iter().map(|it| (format!("{}:{}", it.key, it.effect), it.value.clone())).collect()
    }

    pub fn has_taint(&self, key: &str) -> bool {
        self.spec.taints.iter().any(|taint| taint.key == key)
    }

    pub fn has_pod_range(&self) -> bool {
        !self.spec.pod_cidr.is_empty()
    }

    pub fn system_uuid(&self) -> &str {
        &self.status.node_info.system_uuid
    }

    pub fn boot_id(&self) -> &str {
        &self.status.node_info.boot_id
    }

    pub fn internal_address(&self) -> Option<&str> {
        self.status
            .addresses
            .iter()
            .find(|address| address.r#type == "InternalIP")
            .map(|it| it.address.as_str())
    }
}
