//! The control endpoint, and the commands that ask it.
//!
//! A report passes `connections` and `machine_routes`, is read by `claim`, and is handed by the `store` to the `writer`.
//! Once it is on disk, the `fleet` in memory has it, and a `snapshot` shows it to the page and to `metrics`.

mod access;
mod capacity;
mod claim;
mod commands;
mod connections;
mod database;
mod fleet;
mod history;
mod intake;
mod machine_routes;
mod metrics;
mod page;
mod problem;
mod routes;
mod runs;
mod serve;
mod sessions;
mod snapshot;
mod standing;
mod store;
mod time;
mod tls;
pub mod tokens;
mod writer;

pub use commands::{ForgetArguments, MachinesArguments, forget, machines};
pub use serve::{ServeArguments, serve};
