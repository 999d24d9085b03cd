//! Given texts, merged into validated settings. Nothing here touches the machine.

mod addresses;
mod edit;
mod error;
pub(crate) mod join_command;
mod kubelet_fields;
mod kubelet_types;
mod layers;
pub mod lint;
mod names;
mod reporting;
mod rules;
mod secret_url;
mod settings;
#[cfg(test)]
mod tests;
mod values;
mod yaml;

pub use addresses::{AddressChoice, Server, WebUrl};
pub use edit::yaml_with;
pub use error::ConfigError;
pub use layers::{LARGEST_FILE, Layer, Merged, is_placeholder, merge, overlay};
pub use names::{LabelKey, ROLE_PREFIX, ReleaseName, is_node_name};
pub use reporting::{Report, is_loopback};
pub use rules::{LiveSettings, NOT_SAVED, in_force, without_secrets, without_token};
pub use settings::{Hook, Registry, Settings};
pub use values::{Distribution, Guard, OnNameConflict, Span, Verify};
pub use yaml::{BINARY, parse_foreign};

pub fn schema() -> serde_json::Value {
    schemars::schema_for!(Settings).to_value()
}

/// Settings from one text, for tests.
#[cfg(test)]
pub fn settings(text: &str) -> Settings {
    merge(&[Layer { name: "test.yaml".to_owned(), text: text.to_owned() }]).unwrap().settings
}
