//! Given texts, merged into settings: later layers win, maps merge and lists replace.

use serde_json::{Map, Value};

use super::error::unknown_key;
use super::{ConfigError, Settings, join_command, kubelet_types, rules, yaml};
use crate::faults::logs::utf16_encoding;

pub const LARGEST_FILE: usize = 1 << 20;
const MOST_EMPTY_KEYS: usize = 64;
pub(super) const TOKEN_SOURCES: [&str; 4] = ["token", "token_file", "token_command", "from_control"];
const PASSWORD_SOURCES: [&str; 2] = ["password", "password_file"];

#[derive(Clone, PartialEq)]
pub struct Layer {
    pub name: String,
    pub text: String,
}

impl Layer {
    /// Takes a file as editors save it: UTF-8 or UTF-16, with or without a byte-order mark.
    pub fn decode(name: &str, bytes: &[u8]) -> Result<Layer, ConfigError> {
        let refuse = |line, cause| ConfigError::new(Some(name), line, cause);
        if bytes.len() > LARGEST_FILE {
            return Err(refuse(None, "the file is larger than 1 MiB"));
        }
        let text = match utf16_encoding(bytes) {
            Some(encoding) => match encoding.decode_with_bom_removal(bytes) {
                (text, false) => text.into_owned(),
                (_, true) => return Err(refuse(None, "the file is not valid UTF-16")),
            },
            None => without_foreign_comments(bytes)
                .map_err(|line| refuse(Some(line), "this line is not UTF-8"))?,
        };
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        Ok(Layer { name: name.to_owned(), text })
    }

    pub fn parse(&self) -> Result<Value, ConfigError> {
        yaml::parse(&self.text).map_err(|error| ConfigError::syntax(self, &error))
    }

    /// Of the key at `path`, or of its nearest ancestor.
    pub fn line_of(&self, path: &[String]) -> Option<usize> {
        yaml::line_of(&self.text, path)
    }
}

/// A comment in a legacy encoding is harmless; a value would be misread. `Err` is its line.
fn without_foreign_comments(bytes: &[u8]) -> Result<String, usize> {
    let lines = bytes.split_inclusive(|&byte| byte == b'\n').enumerate();
    lines
        .map(|(index, line)| match str::from_utf8(line) {
            Ok(line) => Ok(line),
            Err(_) if line.trim_ascii_start().starts_with(b"#") => Ok("\n"),
            Err(_) => Err(index + 1),
        })
        .collect()
}

/// The layers' result.
#[derive(Clone, PartialEq)]
pub struct Merged {
    pub settings: Settings,
    /// The same before typing, secrets included.
    pub tree: Value,
}

impl Merged {
    pub fn from_tree(tree: Value) -> Result<Merged, ConfigError> {
        let settings = typed(&tree).map_err(|error| ConfigError::mismatch_in("saved settings", &error))?;
        Ok(Merged { settings, tree })
    }
}

fn typed(tree: &Value) -> Result<Settings, serde_path_to_error::Error<serde_json::Error>> {
    let mut settings: Settings = serde_path_to_error::deserialize(tree)?;
    settings.cluster.fill_in_port(settings.cluster.distribution);
    Ok(settings)
}

pub fn merge(layers: &[Layer]) -> Result<Merged, ConfigError> {
    let trees = layers.iter().map(read_layer).collect::<Result<Vec<_>, _>>()?;
    let mut tree = Value::Object(Map::new());
    for layer in &trees {
        displace(tree.get_mut("cluster"), &layer["cluster"], &TOKEN_SOURCES);
        for (name, registry) in layer["registries"].as_object().into_iter().flatten() {
            displace(
                tree.get_mut("registries").and_then(|all| all.get_mut(name)),
                registry,
                &PASSWORD_SOURCES,
            );
        }
        overlay(&mut tree, layer);
    }
    let merged = Merged::from_tree(tree)?;
    let Some((path, cause)) = rules::contradiction(&merged.settings) else { return Ok(merged) };
    let holds_key = |tree: &Value| path.iter().try_fold(tree, |node, key| node.get(key)).is_some();
    Err(match layers.iter().zip(&trees).rfind(|(_, tree)| holds_key(tree)) {
        Some((layer, _)) => ConfigError::at_key(layer, &path, cause),
        None => ConfigError::new(None, None, format!("{} - {cause}", path.join("."))),
    })
}

/// Maps merge; anything else is replaced.
pub fn overlay(base: &mut Value, over: &Value) {
    match (base, over) {
        (Value::Object(base), Value::Object(over)) => {
            for (key, value) in over {
                overlay(base.entry(key).or_insert(Value::Null), value);
            }
        }
        (base, over) => *base = over.clone(),
    }
}

/// `from_control: false` names no source.
fn gives(section: &Value, key: &str) -> bool {
    section.get(key).is_some_and(|it| key != "from_control" || it != "false")
}

fn displace(base: Option<&mut Value>, over: &Value, rivals: &[&str]) {
    if let Some(Value::Object(base)) = base
        && rivals.iter().any(|key| gives(over, key))
    {
        base.retain(|key, _| !rivals.contains(&key.as_str()));
    }
}

fn read_layer(layer: &Layer) -> Result<Value, ConfigError> {
    let at = |keys: [&str; 2], cause: &str| ConfigError::at_key(layer, &keys.map(str::to_owned), cause);
    let mut tree = match layer.parse()? {
        Value::Null => Value::Object(Map::new()),
        tree => tree,
    };
    let (mut path, mut empty_keys) = (Vec::new(), Vec::new());
    clean(&mut tree, &mut path, &mut empty_keys).map_err(|cause| ConfigError::at_key(layer, &path, cause))?;
    tree.pointer_mut("/node/kubelet").into_iter().for_each(kubelet_types::correct);
    let settings = typed(&tree).map_err(|error| ConfigError::mismatch(layer, &error))?;

    tree.pointer_mut("/cluster/from_control")
        .into_iter()
        .for_each(|it| *it = settings.cluster.from_control.0.to_string().into());
    // A key with no value sets nothing, but must still be a known one.
    for (parent, key) in empty_keys.into_iter().take(MOST_EMPTY_KEYS) {
        let mut trial = tree.clone();
        trial.pointer_mut(&parent).and_then(Value::as_object_mut).map(|map| map.insert(key, Value::Null));
        if let Some(error) = typed(&trial).err().filter(|it| unknown_key(&it.inner().to_string()).is_some()) {
            return Err(ConfigError::mismatch(layer, &error));
        }
    }
    if let Some(line) = &settings.cluster.join_command {
        let refuse = |cause: &str| at(["cluster", "join_command"], cause);
        let mut expanded = join_command::expand(line).map_err(|error| refuse(&error.to_string()))?;
        let is_given_twice = |keys: &&[&str]| {
            [&tree, &expanded].iter().all(|it| keys.iter().any(|key| gives(&it["cluster"], key)))
        };
        if [&TOKEN_SOURCES[..], &["server", "ca_hashes"]].iter().any(is_given_twice) {
            return Err(refuse("stands in place of server, token and ca_hashes; give one or the other"));
        }
        let pasted = typed(&expanded).map_err(|error| refuse(&ConfigError::mismatch_in("", &error).cause))?;
        if settings.cluster.distribution.is_some_and(|named| Some(named) != pasted.cluster.distribution) {
            return Err(refuse("is for another distribution than cluster.distribution"));
        }
        tree["cluster"].as_object_mut().map(|cluster| cluster.remove("join_command"));
        overlay(&mut expanded, &tree);
        tree = expanded;
    }
    if let Some(second) = TOKEN_SOURCES.iter().filter(|key| gives(&tree["cluster"], key)).nth(1) {
        return Err(at(
            ["cluster", second],
            "give only one of token, token_file, token_command and from_control",
        ));
    }
    Ok(tree)
}

/// Drops keys with no value and finds placeholders. On an error, `path` is left at the culprit.
fn clean(
    node: &mut Value,
    path: &mut Vec<String>,
    dropped: &mut Vec<(String, String)>,
) -> Result<(), &'static str> {
    let last = path.last().map_or("", String::as_str);
    // Shell commands and passwords may hold such text on purpose.
    if yaml::is_passed_on(path) || matches!(last, "run" | "token_command" | "password") {
        return Ok(());
    }
    match node {
        Value::String(text) if last != "join_command" && is_placeholder(text) => {
            return Err("holds a placeholder that was never filled in");
        }
        Value::Object(map) => {
            if last == "labels" {
                map.values_mut().filter(|value| value.is_null()).for_each(|value| *value = "".into());
            }
            let pointer: String = path.iter().map(|key| format!("/{key}")).collect();
            dropped.extend(
                map.iter()
                    .filter(|(_, value)| value.is_null())
                    .map(|(key, _)| (pointer.clone(), key.clone())),
            );
            map.retain(|_, value| !value.is_null());
            for (key, value) in map {
                path.push(key.clone());
                clean(value, path, dropped)?;
                path.pop();
            }
        }
        Value::Array(_) if path.len() < 2 => return Err("found a list, expected keys"),
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                path.push(index.to_string());
                clean(item, path, dropped)?;
                path.pop();
            }
        }
        _ => {}
    }
    Ok(())
}

pub fn is_placeholder(text: &str) -> bool {
    let text = text.trim();
    let encloses =
        |open: &str, close: &str| text.split_once(open).is_some_and(|(_, rest)| rest.contains(close));
    let is_variable =
        text.strip_prefix('$').is_some_and(|name| name.chars().all(|c| c.is_ascii_uppercase() || c == '_'));
    encloses("${", "}") || encloses("{{", "}}") || encloses("$(", ")") || encloses("<", ">") || is_variable
}
