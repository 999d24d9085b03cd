//! What the endpoint reads and changes in the cluster.

mod access;
pub mod bootstrap_tokens;
pub mod holders;

pub use access::{Access, AccessError};

use super::Refusal;
use crate::config::is_node_name;

/// A name that is valid for a Node, and so cannot lead a request to any other object.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeName(String);

impl NodeName {
    pub fn new(name: &str) -> Result<NodeName, Refusal> {
        let name = Some(name.to_ascii_lowercase()).filter(|name| is_node_name(name));
        name.map(NodeName).ok_or_else(|| Refusal::Denied("the machine's name cannot be a node's".to_owned()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl std::fmt::Display for NodeName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}
