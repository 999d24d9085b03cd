//! User-data, as far as it names the machine or brings joinagent's files. A pure function of bytes.

mod jinja;
mod merge;
mod parts;
#[cfg(test)]
pub mod tests;
mod write_files;

use serde_json::{Map, Value};

pub use write_files::{File, OWN_DIR};

use crate::config::{self, LARGEST_FILE};

/// The only keys that are kept from a cloud-config.
const KEYS: [&str; 4] = ["hostname", "fqdn", "write_files", "vendor_data"];

/// No message quotes the data, which holds secrets.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum DataError {
    #[error("it is larger than 1 MiB")]
    TooLarge,
    #[error("it unpacks to more than 4 MiB")]
    UnpacksTooFar,
    #[error("it is nested more than 8 deep")]
    TooDeep,
    #[error("it has more than 256 {0}")]
    TooMany(&'static str),
    #[error("it is not valid {0}")]
    Corrupt(&'static str),
    #[error("it is not valid YAML{}", .0.map(|line| format!(" at line {line}")).unwrap_or_default())]
    Yaml(Option<usize>),
    #[error("it needs {0}, which only cloud-init does")]
    NeedsCloudInit(&'static str),
    #[error("its encoding is none of base64, gzip and gzip+base64")]
    UnknownEncoding,
    #[error("{0} is malformed")]
    Malformed(&'static str),
    #[error("in the entry for {path}: {cause}")]
    Entry { path: String, cause: Box<DataError> },
}

/// The cloud-config parts, merged as cloud-init merges them.
#[derive(Default)]
pub struct CloudConfig {
    keys: Map<String, Value>,
    /// What was passed over, and why.
    pub notes: Vec<String>,
}

pub fn decode(bytes: &[u8]) -> Result<CloudConfig, DataError> {
    decode_all(&[bytes])
}

/// For a config drive's vendor-data, which may be a list.
pub fn decode_all(documents: &[&[u8]]) -> Result<CloudConfig, DataError> {
    if documents.iter().map(|it| it.len()).sum::<usize>() > LARGEST_FILE {
        return Err(DataError::TooLarge);
    }
    let mut reader = parts::Reader::default();
    documents.iter().try_for_each(|bytes| reader.read(bytes, &parts::Label::default(), 0))?;
    Ok(reader.config)
}

impl CloudConfig {
    pub fn host_name(&self) -> Option<String> {
        let name = ["hostname", "fqdn"].iter().find_map(|key| text(self.keys.get(*key)?))?;
        (!name.contains(jinja::UNRENDERED)).then_some(name)
    }

    pub fn allows_vendor_data(&self) -> bool {
        self.keys.get("vendor_data").and_then(|it| it.get("enabled")).is_none_or(is_true)
    }

    /// Fills in from vendor-data. The user's list of files displaces the vendor's whole.
    pub fn over(mut self, vendor: CloudConfig) -> CloudConfig {
        self.notes.extend(vendor.notes);
        self.add(vendor.keys, merge::Policy::KEEP);
        self
    }

    fn add(&mut self, part: Map<String, Value>, policy: merge::Policy) {
        let own_count = |keys: &Map<String, Value>| {
            let entries = keys.get("write_files").and_then(Value::as_array);
            entries.into_iter().flatten().filter(|entry| write_files::is_own(entry)).count()
        };
        let offered = own_count(&self.keys) + own_count(&part);
        let has_own = [own_count(&self.keys), own_count(&part)].iter().all(|count| *count > 0);
        policy.apply(&mut self.keys, part.into_iter().filter(|(key, _)| KEYS.contains(&key.as_str())));
        if !has_own && own_count(&self.keys) < offered {
            self.note(
                "one write_files list displaces another, as in cloud-init, and joinagent's files with it",
            );
        }
    }

    fn note(&mut self, note: impl Into<String>) {
        let note = note.into();
        if !self.notes.contains(&note) && self.notes.len() < 8 {
            self.notes.push(note);
        }
    }
}

/// The name under one of `keys` in meta-data, which is YAML or JSON.
pub fn name_in_meta_data(bytes: &[u8], keys: &[&str]) -> Result<Option<String>, DataError> {
    let meta = config::parse_foreign(&text_of(bytes)?).map_err(DataError::Yaml)?;
    Ok(keys.iter().find_map(|key| text(meta.get(key)?)))
}

/// Undoes the encoding that a `write_files` entry or a guestinfo key states.
pub fn unpack(text: &str, encoding: &str) -> Result<Vec<u8>, DataError> {
    let bytes = || parts::from_base64(text).ok_or(DataError::Corrupt("base64"));
    match encoding.trim().to_ascii_lowercase().as_str() {
        "" | "text/plain" => Ok(text.into()),
        "b64" | "base64" => bytes(),
        // Bare gzip can only be written as !!binary, which is base64 too.
        "gz" | "gzip" | "gz+b64" | "gz+base64" | "gzip+b64" | "gzip+base64" => parts::gunzip(&bytes()?),
        _ => Err(DataError::UnknownEncoding),
    }
}

fn text_of(bytes: &[u8]) -> Result<String, DataError> {
    let refusal = if bytes.len() > LARGEST_FILE { DataError::TooLarge } else { DataError::Corrupt("UTF-8") };
    config::Layer::decode("", bytes).map(|layer| layer.text).map_err(|_| refusal)
}

fn text(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned).or_else(|| value.as_u64().map(|number| number.to_string()))
}

/// As cloud-init reads a switch.
pub fn is_true(value: &Value) -> bool {
    let is_yes = |word: String| ["true", "yes", "on", "1"].contains(&word.trim().to_lowercase().as_str());
    value.as_bool().unwrap_or_else(|| text(value).is_some_and(is_yes))
}
