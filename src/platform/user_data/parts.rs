//! Peels base64, gzip, MIME and archives off user-data, down to its cloud-config parts.

use std::io::Read;

use base64::Engine;
use mail_parser::{Message, MessageParser, MimeHeaders};
use serde_json::Value;

use super::merge::Policy;
use super::{CloudConfig, DataError, OWN_DIR, jinja, text_of};
use crate::config::{self, LARGEST_FILE};

const DEEPEST: usize = 8;
const MOST_PARTS: usize = 256;
/// Every layer of every part counts.
const MOST_BYTES: usize = 4 << 20;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];
const CONFIG: &str = "text/cloud-config";
const ARCHIVE: &str = "text/cloud-config-archive";
const PATCH: &str = "text/cloud-config-jsonp";
const INCLUDE: &str = "text/x-include-url";
/// A longer prefix stands before the one that it begins with.
const PREFIXES: [(&str, &str); 6] = [
    ("#cloud-config-archive", ARCHIVE),
    ("#cloud-config-jsonp", PATCH),
    ("#cloud-config", CONFIG),
    ("#include", INCLUDE),
    ("#cloud-boothook", "text/cloud-boothook"),
    ("#!", "text/x-shellscript"),
];

/// What a container says of one of its parts.
#[derive(Default)]
pub struct Label {
    kind: Option<String>,
    merge_type: String,
}

#[derive(Default)]
pub struct Reader {
    pub config: CloudConfig,
    parts: usize,
    bytes: usize,
}

impl Reader {
    pub fn read(&mut self, bytes: &[u8], label: &Label, depth: usize) -> Result<(), DataError> {
        (self.parts, self.bytes) = (self.parts + 1, self.bytes + bytes.len());
        if depth > DEEPEST {
            return Err(DataError::TooDeep);
        } else if self.parts > MOST_PARTS {
            return Err(DataError::TooMany("parts"));
        } else if self.bytes > MOST_BYTES {
            return Err(DataError::UnpacksTooFar);
        } else if bytes.starts_with(&GZIP_MAGIC) {
            return self.read(&gunzip(bytes)?, label, depth + 1);
        }
        let exact = text_of(bytes);
        let text = exact.as_ref().map_or_else(|_| String::from_utf8_lossy(bytes), Into::into);
        if let Some(inner) = from_base64(&text).filter(|inner| !inner.is_empty()) {
            return self.read(&inner, label, depth + 1);
        }
        if is_mime(&text) {
            // The parser nests as deep as it is told to.
            if text.to_ascii_lowercase().matches("content-type").count() > MOST_PARTS {
                return Err(DataError::TooMany("parts"));
            }
            let source = if exact.is_ok() { text.as_bytes() } else { bytes };
            let message = MessageParser::new().parse(source.trim_ascii_start());
            return self.read_mime(&message.ok_or(DataError::Corrupt("MIME"))?, depth + 1);
        }
        let is_for_us = concerns_joinagent(&text);
        let outcome = match exact {
            Ok(text) => self.read_text(&text, label, depth),
            Err(error) if is_for_us => Err(error),
            Err(_) => Ok(()),
        };
        match outcome {
            // cloud-init goes on without a part that it cannot use.
            Err(error @ (DataError::Yaml(_) | DataError::NeedsCloudInit(_) | DataError::Malformed(_)))
                if !is_for_us =>
            {
                self.config.note(format!("a part was passed over: {error}"));
                Ok(())
            }
            outcome => outcome,
        }
    }

    fn read_mime(&mut self, message: &Message, depth: usize) -> Result<(), DataError> {
        for part in message.parts.iter().filter(|part| !part.is_multipart()) {
            let header = |name: &str| {
                let found = part.headers().iter().find(|it| it.name().eq_ignore_ascii_case(name))?;
                found.value().as_text()
            };
            let kind = part.content_type().map(|it| format!("{}/{}", it.ctype(), it.subtype().unwrap_or("")));
            let merge_type = header("Merge-Type").or_else(|| header("X-Merge-Type")).unwrap_or_default();
            let label = Label { kind, merge_type: merge_type.to_owned() };
            match part.message() {
                Some(_) if depth > DEEPEST => return Err(DataError::TooDeep),
                Some(inner) => self.read_mime(inner, depth + 1)?,
                None => self.read(part.contents(), &label, depth)?,
            }
        }
        Ok(())
    }

    fn read_text(&mut self, text: &str, label: &Label, depth: usize) -> Result<(), DataError> {
        let plain = jinja::without_markup(text)?;
        let text = plain.as_deref().unwrap_or(text);
        let start: String = text.trim_start().chars().take(32).collect::<String>().to_ascii_lowercase();
        let by_prefix = PREFIXES.iter().find(|(prefix, _)| start.starts_with(prefix)).map(|(_, kind)| *kind);
        let declared = label.kind.as_deref().filter(|kind| [CONFIG, ARCHIVE, PATCH, INCLUDE].contains(kind));
        match declared.or(by_prefix) {
            Some(CONFIG) => match config::parse_foreign(text).map_err(DataError::Yaml)? {
                Value::Object(part) => {
                    if part.get("runcmd").is_some_and(|it| it.to_string().contains("joinagent join")) {
                        self.config.note("its runcmd calls `joinagent join`, and only cloud-init runs that");
                    }
                    let policy = Policy::of(&part, &label.merge_type);
                    self.config.add(part, policy);
                }
                Value::Null => {}
                _ => return Err(DataError::Malformed("a cloud-config")),
            },
            Some(ARCHIVE) => {
                let archive = config::parse_foreign(text).map_err(DataError::Yaml)?;
                for entry in archive.as_array().ok_or(DataError::Malformed("an archive"))? {
                    self.read_archived(entry, depth + 1)?;
                }
            }
            Some(PATCH) => return Err(DataError::NeedsCloudInit("a JSON patch applied")),
            Some(INCLUDE) => return Err(DataError::NeedsCloudInit("an #include fetched")),
            _ if !concerns_joinagent(text) => {}
            Some(_) => {
                self.config.note("a script in it concerns joinagent, and only cloud-init runs scripts")
            }
            None => self.config.note("a part that concerns joinagent does not begin with #cloud-config"),
        }
        Ok(())
    }

    fn read_archived(&mut self, entry: &Value, depth: usize) -> Result<(), DataError> {
        let content = entry.get("content").unwrap_or(entry);
        let Some(text) = content.as_str().or_else(|| content[config::BINARY].as_str()) else { return Ok(()) };
        let by_default = (!text.trim_start().starts_with("#!") && !text.trim_start().starts_with("#cloud-"))
            .then_some(CONFIG);
        let label = Label {
            kind: entry["type"].as_str().or(by_default).map(str::to_owned),
            merge_type: entry["Merge-Type"].as_str().unwrap_or_default().to_owned(),
        };
        self.read(text.as_bytes(), &label, depth)
    }
}

fn concerns_joinagent(text: &str) -> bool {
    text.contains(OWN_DIR) || text.contains("joinagent join")
}

/// Headers come first, and one of them is the version.
fn is_mime(text: &str) -> bool {
    let mut head = text.trim_start().lines().take_while(|line| !line.is_empty()).take(64);
    !text.trim_start().starts_with('#')
        && head.any(|line| line.get(..13).is_some_and(|it| it.eq_ignore_ascii_case("mime-version:")))
}

pub fn from_base64(text: &str) -> Option<Vec<u8>> {
    let digits: Vec<u8> = text.bytes().filter(|byte| !byte.is_ascii_whitespace()).collect();
    let unpadded = digits.strip_suffix(b"==").or_else(|| digits.strip_suffix(b"=")).unwrap_or(&digits);
    base64::prelude::BASE64_STANDARD_NO_PAD.decode(unpadded).ok()
}

pub fn gunzip(bytes: &[u8]) -> Result<Vec<u8>, DataError> {
    let mut plain = Vec::new();
    let read = flate2::read::MultiGzDecoder::new(bytes).take(LARGEST_FILE as u64 + 1).read_to_end(&mut plain);
    match read {
        Ok(length) if length > LARGEST_FILE => Err(DataError::TooLarge),
        Ok(_) => Ok(plain),
        Err(_) => Err(DataError::Corrupt("gzip")),
    }
}
