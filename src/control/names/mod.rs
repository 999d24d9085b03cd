//! Name lookup and name release.
#![allow(dead_code)]

use std::path::Path;

#[derive(clap::Args)]
#[group(id = "names")]
pub struct Arguments {}

#[derive(Debug, thiserror::Error)]
pub enum SetupError {}

/// Why a request is not granted.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    /// 404
    #[error("{0}")]
    Unknown(String),
    /// 409
    #[error("{0}")]
    Denied(String),
    /// 503
    #[error("{0}")]
    Unavailable(String),
}

pub struct Names {}

impl Names {
    pub fn new(_: &Arguments, _data: &Path) -> Result<Names, SetupError> {
        Ok(Names {})
    }

    /// Runs for as long as the endpoint does.
    pub async fn keep_inventory(&self) {
        std::future::pending().await
    }

    pub async fn look_up(&self, _machine: &str) -> Result<String, Refusal> {
        Err(Refusal::Denied("this endpoint has no inventory".to_owned()))
    }

    /// `reported` is the node name in that machine's last report. Returns the name that is now free.
    pub async fn release(&self, _machine: &str, _reported: Option<&str>) -> Result<String, Refusal> {
        Err(Refusal::Denied("release is off".to_owned()))
    }
}
