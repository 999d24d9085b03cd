//! The control endpoint, and the command that lists its machines.
//!
//! A report passes `connections`, `access` and `routes`, is read by `claim`, and is handed to the
//! `store`'s thread. Once it is on disk, the `fleet` in memory shows it to the page and to `metrics`.

mod access;
mod claim;
mod connections;
mod database;
mod fleet;
mod intake;
mod machine_routes;
mod machines;
mod metrics;

mod page;
mod problem;
mod routes;
mod runs;
mod serve;
mod store;
mod tls;
pub mod tokens;

pub use machines::{MachinesArguments, machines};
pub use serve::{ServeArguments, serve};
