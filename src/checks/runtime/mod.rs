//! The container runtime. k3s and RKE2 bring their own, and take only registries and a proxy.

pub mod containerd_settings;
pub mod logins;
pub mod pod_network;
pub mod pod_resolver;
pub mod proxy;
pub mod pulls;
pub mod registries;
mod registry_files;
pub mod service;
pub mod snapshotter;
#[cfg(test)]
mod tests;
