//! The `write_files` entries that are joinagent's.

use serde_json::Value;

use super::{CloudConfig, DataError, is_true, jinja, text, unpack};
use crate::config;
use crate::faults::printable;

pub const OWN_DIR: &str = "/etc/joinagent";
const MOST_FILES: usize = 256;
const MOST_BYTES: usize = 4 << 20;
/// Stricter than cloud-init's 0644, since a file here may hold a token.
const DEFAULT_MODE: u32 = 0o600;
/// No setuid, and only root writes.
const WIDEST_MODE: u32 = 0o755;

#[derive(PartialEq)]
pub struct File {
    /// Under `OWN_DIR`, with no `.` or `..` in it.
    pub path: String,
    pub content: Vec<u8>,
    pub mode: u32,
    /// The content goes after what the file holds already.
    pub is_appended: bool,
}

fn components(entry: &Value) -> Vec<&str> {
    entry["path"].as_str().unwrap_or_default().split('/').filter(|it| !matches!(*it, "" | ".")).collect()
}

pub fn is_own(entry: &Value) -> bool {
    matches!(components(entry)[..], ["etc", "joinagent", _, ..])
}

impl CloudConfig {
    /// One item for each path, with the result of all its entries.
    pub fn files(&mut self) -> Result<Vec<File>, DataError> {
        let mut entries = match self.keys.remove("write_files") {
            Some(Value::Array(entries)) => entries,
            None | Some(Value::Null) => Vec::new(),
            Some(other) if other.to_string().contains(OWN_DIR) => {
                return Err(DataError::Malformed("write_files, which has to be a list,"));
            }
            Some(_) => Vec::new(),
        };
        entries.retain(is_own);
        if entries.len() > MOST_FILES {
            return Err(DataError::TooMany("files"));
        }
        entries.sort_by_key(|entry| is_true(&entry["defer"]));
        let (mut files, mut bytes): (Vec<File>, usize) = (Vec::new(), 0);
        for entry in &entries {
            let path = format!("/{}", components(entry).join("/"));
            let shown = printable(&path, 120);
            if components(entry).contains(&"..") || path.contains(char::is_control) {
                self.note(format!("{shown} is refused: a path may hold no `..` and no control character"));
                continue;
            }
            let file = file_of(entry, path)
                .map_err(|cause| DataError::Entry { path: shown, cause: cause.into() })?;
            bytes += file.content.len();
            match files.iter_mut().find(|earlier| earlier.path == file.path) {
                _ if bytes > MOST_BYTES => return Err(DataError::UnpacksTooFar),
                Some(earlier) if file.is_appended => {
                    earlier.content.extend(file.content);
                    earlier.mode = file.mode;
                }
                Some(earlier) => *earlier = file,
                None => files.push(file),
            }
        }
        Ok(files)
    }
}

fn file_of(entry: &Value, path: String) -> Result<File, DataError> {
    if entry.to_string().contains(jinja::UNRENDERED) {
        return Err(jinja::REFUSAL);
    }
    let encoding = entry["encoding"].as_str().unwrap_or_default();
    let content = match (&entry["content"], entry["content"][config::BINARY].as_str()) {
        (Value::Null, _) if !entry["source"].is_null() => {
            return Err(DataError::NeedsCloudInit("its source fetched"));
        }
        (Value::Null, _) => Vec::new(),
        (_, Some(binary)) if encoding.is_empty() => unpack(binary, "base64")?,
        // The tag is one layer of base64, and the encoding another.
        (_, Some(binary)) if encoding.ends_with("64") => {
            unpack(&String::from_utf8_lossy(&unpack(binary, "base64")?), encoding)?
        }
        (_, Some(binary)) => unpack(binary, encoding)?,
        (content, None) => unpack(&text(content).ok_or(DataError::Malformed("content"))?, encoding)?,
    };
    let mode = match &entry["permissions"] {
        Value::Null => Some(DEFAULT_MODE),
        Value::String(digits) => u32::from_str_radix(digits.trim().trim_start_matches("0o"), 8).ok(),
        number => number.as_u64().and_then(|mode| mode.try_into().ok()),
    };
    let mode = mode.ok_or(DataError::Malformed("permissions"))? & WIDEST_MODE;
    Ok(File { path, content, mode, is_appended: is_true(&entry["append"]) })
}
