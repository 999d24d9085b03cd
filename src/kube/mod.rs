//! A small Kubernetes client. It never uses a proxy and never follows a redirect.

mod client;
mod error;
mod events;
#[cfg(test)]
pub mod fake;
mod kubeconfig;
mod node;
mod pods;
mod requests;
pub mod tls;

pub use client::{Client, Credentials, body_up_to};
pub use error::KubeError;
pub use events::NodeEvent;
pub use kubeconfig::{Kubeconfig, Pem};
pub use node::Node;
pub use pods::Pod;
pub use requests::UnapprovedRequest;
pub use tls::{Certificate, Trust, certificates, shake_hands};
