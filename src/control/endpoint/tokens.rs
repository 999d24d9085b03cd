//! Token files.

use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use ring::rand::SystemRandom;

use crate::config::Layer;
use crate::control::read_up_to;
use crate::faults::Secret;
use crate::host::PRIVATE;

const LARGEST_FILE: usize = 8 << 10;

#[derive(Debug, thiserror::Error)]
pub enum TokenError {
    #[error("cannot read the token in {0}: {1}")]
    Unreadable(PathBuf, io::Error),
    #[error("cannot make the token file {0}: {1}")]
    Unwritable(PathBuf, io::Error),
    #[error("the token file {0} is empty")]
    Empty(PathBuf),
    #[error("{0} must hold one token: at most 8 KiB of ASCII, on one line and without spaces")]
    Misshapen(PathBuf),
}

/// 256 random bits, in hexadecimal.
pub fn random() -> io::Result<String> {
    let bits = ring::rand::generate::<[u8; 32]>(&SystemRandom::new());
    bits.map(|bits| hex::encode(bits.expose()))
        .map_err(|_| io::Error::other("the kernel gave no random numbers"))
}

pub fn read(path: &Path) -> Result<Secret, TokenError> {
    let bytes =
        read_up_to(path, LARGEST_FILE + 1).map_err(|error| TokenError::Unreadable(path.into(), error))?;
    let decoded = Layer::decode("the token", &bytes).ok().filter(|_| bytes.len() <= LARGEST_FILE);
    match decoded.as_ref().map(|decoded| decoded.text.trim()) {
        Some("") => Err(TokenError::Empty(path.into())),
        Some(token) if token.bytes().all(|byte| byte.is_ascii_graphic()) => Ok(Secret::new(token)),
        _ => Err(TokenError::Misshapen(path.into())),
    }
}

pub fn read_or_make(path: &Path) -> Result<Secret, TokenError> {
    match read(path) {
        Err(TokenError::Unreadable(_, error)) if error.kind() == ErrorKind::NotFound => {
            make(path).map_err(|error| TokenError::Unwritable(path.into(), error))?;
            tracing::info!("made {}", path.display());
            read(path)
        }
        result => result,
    }
}

fn make(path: &Path) -> io::Result<()> {
    let token = random()?;
    let mut file = OpenOptions::new().write(true).create_new(true).mode(PRIVATE).open(path)?;
    // An empty file would stop every later start.
    writeln!(file, "{token}").and_then(|()| file.sync_all()).inspect_err(|_| drop(fs::remove_file(path)))
}
