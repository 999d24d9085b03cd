//! Configuration errors that name file, line and cause, and never quote a value.

use std::fmt;
use std::sync::LazyLock;

use serde_json::Value;

use super::Layer;
use super::names::{LabelKey, RegistryName};
use crate::faults::{Code, Fault, printable};

/// Comparing texts takes time by the product of their lengths.
const LONGEST_KEY: usize = 64;

/// The keys of every section, and the fault codes under `repairs`.
static KEYS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let schema = super::schema();
    let sections = schema["$defs"].as_object().into_iter().flat_map(|it| it.values()).chain([&schema]);
    let keys =
        sections.filter_map(|it| it.get("properties").and_then(Value::as_object)).flat_map(|it| it.keys());
    keys.cloned().chain(Code::ALL.iter().map(ToString::to_string)).collect()
});

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub struct ConfigError {
    pub file: Option<String>,
    pub line: Option<usize>,
    pub cause: String,
    /// The path of the key at fault, if there is one. It is never shown.
    pub key: Vec<String>,
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.file, self.line) {
            (Some(file), Some(line)) => write!(f, "{file}:{line}: {}", self.cause),
            (Some(file), None) => write!(f, "{file}: {}", self.cause),
            (None, _) => f.write_str(&self.cause),
        }
    }
}

impl ConfigError {
    pub fn new(file: Option<&str>, line: Option<usize>, cause: impl ToString) -> Self {
        ConfigError {
            file: file.map(str::to_owned),
            line,
            cause: printable(&cause.to_string(), 400),
            key: Vec::new(),
        }
    }

    pub(super) fn at_key(layer: &Layer, path: &[String], cause: impl fmt::Display) -> Self {
        let is_users_own = |index: usize, key: &str| match path[..index].join(".").as_str() {
            "registries" => key.parse::<RegistryName>().is_ok(),
            "node.labels" => key.parse::<LabelKey>().is_ok(),
            _ => key.parse::<u8>().is_ok(),
        };
        let shown = path
            .iter()
            .enumerate()
            .map(|(index, key)| if is_users_own(index, key) { key } else { quotable(key) });
        let shown = Vec::from_iter(shown);
        let key = if shown.is_empty() { "the file".to_owned() } else { shown.join(".") };
        let error = ConfigError::new(Some(&layer.name), layer.line_of(path), format!("{key} - {cause}"));
        ConfigError { key: path.into(), ..error }
    }

    pub(super) fn syntax(layer: &Layer, error: &serde_yaml::Error) -> Self {
        let line = error.location().map(|location| location.line());
        let text = line.and_then(|line| layer.text.lines().nth(line.saturating_sub(1))).unwrap_or_default();
        // The parser puts the path of keys in front.
        let whole = without_values(&error.to_string());
        let message = whole.rsplit(": ").next().unwrap_or_default().to_owned();
        let last_line = layer.text.lines().count();
        let cause = if text[..text.len() - text.trim_start().len()].contains('\t') {
            "YAML is indented with spaces, not tabs".to_owned()
        } else if let Some(index) =
            layer.text.lines().take(line.unwrap_or(0)).position(|it| it.contains('\u{a0}'))
        {
            return ConfigError::new(
                Some(&layer.name),
                Some(index + 1),
                "this line has a no-break space, as web pages use; type a plain one",
            );
        } else if text.trim_start().starts_with("```") {
            "this is a Markdown fence, not YAML; remove it".to_owned()
        } else if layer.text.lines().any(|it| it.trim_start().starts_with("//")) {
            format!("comments start with #, not // ({message})")
        } else if message.contains("end of stream") || line.is_some_and(|line| line > last_line) {
            let cause = format!("the file ends early, perhaps half written ({message})");
            return ConfigError::new(Some(&layer.name), line.map(|line| line.min(last_line)), cause);
        } else if message.contains("more than one document") {
            "the file holds more than one document; remove the second ---".to_owned()
        } else {
            message
        };
        ConfigError::new(Some(&layer.name), line, cause)
    }

    /// Of a tree that no file spells out.
    pub(super) fn mismatch_in(name: &str, error: &serde_path_to_error::Error<serde_json::Error>) -> Self {
        ConfigError::mismatch(&Layer { name: name.to_owned(), text: String::new() }, error)
    }

    pub(super) fn mismatch(layer: &Layer, error: &serde_path_to_error::Error<serde_json::Error>) -> Self {
        use serde_path_to_error::Segment;
        let step = |segment: &Segment| match segment {
            Segment::Seq { index } => Some(index.to_string()),
            Segment::Map { key } | Segment::Enum { variant: key } => Some(key.clone()),
            Segment::Unknown => None,
        };
        let mut path: Vec<String> = error.path().iter().filter_map(step).collect();
        let message = error.inner().to_string();
        let Some((unknown, nearest)) = unknown_key(&message) else {
            return ConfigError::at_key(layer, &path, without_values(&message));
        };
        path.extend((path.last().map(String::as_str) != Some(unknown)).then(|| unknown.to_owned()));
        ConfigError::at_key(layer, &path, format!("unknown key; the nearest valid key is `{nearest}`"))
    }
}

impl From<ConfigError> for Fault {
    fn from(error: ConfigError) -> Fault {
        Fault::new(Code::ConfigInvalid, error.to_string())
    }
}

/// A secret that lost its key ends up as a key itself, so only a key that is near a real one is quoted.
pub(super) fn quotable(key: &str) -> &str {
    let typed = key.to_ascii_lowercase();
    let is_near = |known: &String| {
        (typed.len() > 2 && known.starts_with(&typed))
            || strsim::osa_distance(&typed, known) <= (known.len() / 3).min(2)
    };
    if key.len() <= LONGEST_KEY && KEYS.iter().any(is_near) { key } else { "?" }
}

/// The key and its nearest neighbour, from serde's "unknown field `a`, expected one of `b`, `c`".
pub(super) fn unknown_key(message: &str) -> Option<(&str, &str)> {
    let rest =
        message.strip_prefix("unknown field `").or_else(|| message.strip_prefix("unknown variant `"))?;
    let (unknown, expected) = rest.rsplit_once("`, expected ")?;
    let start = unknown.chars().take(LONGEST_KEY).collect::<String>().to_ascii_lowercase();
    let closeness = |known: &str| strsim::jaro_winkler(&start, known);
    let nearest =
        expected.split('`').skip(1).step_by(2).max_by(|a, b| closeness(a).total_cmp(&closeness(b)))?;
    Some((unknown, nearest))
}

/// Drops the value from serde's `invalid type: string "...", expected ...`.
fn without_values(message: &str) -> String {
    let parts = message.split_once("invalid type: ").or_else(|| message.split_once("invalid value: "));
    let parts = parts.and_then(|(before, rest)| {
        let (found, expected) = rest.rsplit_once(", expected ")?;
        let found = match found.split(' ').next()? {
            "map" => "a map",
            "sequence" => "a list",
            "null" | "unit" => "nothing",
            _ => "a single value",
        };
        Some(format!("{before}found {found}, expected {expected}"))
    });
    parts.unwrap_or_else(|| message.to_owned())
}
