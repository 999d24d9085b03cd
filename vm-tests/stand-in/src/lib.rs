//! Plays k3s and RKE2 where the real programs cannot be had.
//!
//! It is written from upstream's behaviour and shares no code with joinagent, so that one misreading of the
//! protocol does not end up on both sides of a test. The servers run on threads of the calling process;
//! [`agent`] is the program that goes into the guest.

pub mod agent;
pub mod balancer;
mod client;
mod error;
pub mod hetzner;
mod pki;
mod program;
pub mod proxmox;
pub mod releases;
mod server;
pub mod supervisor;
mod tls;
pub mod token_service;

pub use error::{Error, Result};
pub use program::{Program, Release};
