//! The real `joinagent-control serve`, on loopback and a scratch directory.

#![cfg(feature = "control")]
// The helpers are test code too, though clippy knows only the tests themselves.
#![allow(clippy::unwrap_used)]

mod access;
mod agent;
mod browser;
mod capacity;
mod connections;
mod harness;
mod pki;
mod reports;
mod samples;
mod starting;
mod storage;
mod views;
mod webdriver;
