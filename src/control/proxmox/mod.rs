//! A small client of the Proxmox VE API. It only reads, uses no proxy and follows no redirect.

mod api;
mod connection;
mod vms;

pub use api::{Api, ProxmoxError};
pub use connection::{Arguments, ConnectionError};
pub use vms::{Config, Listed};
