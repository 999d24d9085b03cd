//! The vocabulary of failure: stable codes, what each means, and how logs show it.

mod catalogue;
mod fault;
pub mod logs;
#[cfg(test)]
mod manual;
mod secret;
mod stage;

pub use catalogue::{Code, RepairPolicy};
pub use fault::Fault;
pub(crate) use fault::fault;
pub use secret::{MASK, Secret, is_hidden, is_secret_name, printable, redact, redact_settings};
pub use stage::Stage;
