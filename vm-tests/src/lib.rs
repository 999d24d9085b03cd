//! Boots real clones of one template against a real control plane, and checks joinagent from outside.
//!
//! A scenario is a function of a [`Lab`]; `docs/design/lab.md` says how to write one.

mod bench;
pub mod changes;
pub mod cluster;
pub mod control;
mod demo;
mod deployed;
pub mod error;
mod lab;
mod libvirt;
pub mod network;
pub mod overlay;
pub mod process;
pub mod proxmox;
pub mod proxy;
pub mod rancher;
pub mod registry;
mod remedy;
pub mod runner;
mod sandbox;
pub mod scenarios;
pub mod setup;
pub mod status;
pub mod tour;
pub mod vm;
pub mod wait;

pub use error::{Error, Result};
pub use lab::Lab;
pub use vm::{Vm, VmSpec};
