//! One YAML text as a tree, and the line on which a key of it stands.
//!
//! YAML would read the label `1.10` as the number 1.1, so scalars keep the text that was typed.
//! Only the settings that are passed on to other programs keep YAML's types.

use std::cell::Cell;
use std::fmt;

use saphyr::{LoadableYamlNode, MarkedYaml};
use serde::de::{
    self, DeserializeSeed, Deserializer, EnumAccess, IgnoredAny, MapAccess, SeqAccess, VariantAccess, Visitor,
};
use serde_json::{Map, Value};

use super::error::quotable;

/// Aliases multiply a small file. Each value costs its text and this much more.
const COST_PER_VALUE: usize = 32;
const BUDGET: usize = 4 << 20;
/// The parser's time grows with the square of their number, before it refuses the depth.
const MOST_OPEN_BRACKETS: usize = 1000;
const MERGE_KEY: &str = "<<";
const STANDARD_BINARY: &str = "!!binary";
/// In a foreign tree, a `!!binary` value is a map from this key to its base64.
pub const BINARY: &str = "!binary-in-base64";

pub fn is_passed_on(path: &[String]) -> bool {
    // A group in the endpoint's file has its settings two levels down.
    let path = if path.get(1).is_some_and(|it| it == "config") { &path[2..] } else { path };
    matches!(path, [a, b, ..] if (a == "node" && b == "kubelet") || (a == "cluster" && b == "extra_config"))
}

pub fn parse(text: &str) -> Result<Value, serde_yaml::Error> {
    let mut tree = tree_of(text, false)?;
    Walk { node: &mut tree, path: &mut Vec::new() }.deserialize(serde_yaml::Deserializer::from_str(text))?;
    apply_merge_keys(&mut tree);
    Ok(tree)
}

/// Reads cloud-init's YAML as it does: of two equal keys, the later wins. `Err` is only the line.
pub fn parse_foreign(text: &str) -> Result<Value, Option<usize>> {
    // The parser tells of local tags, but not of standard ones.
    let text = text.replace(STANDARD_BINARY, BINARY);
    let mut tree = tree_of(&text, true).map_err(|error| error.location().map(|it| it.line()))?;
    apply_merge_keys(&mut tree);
    Ok(tree)
}

fn tree_of(text: &str, is_foreign: bool) -> Result<Value, serde_yaml::Error> {
    let mut depth = 0usize;
    for byte in text.bytes() {
        depth = (depth + usize::from(b"[{".contains(&byte))).saturating_sub(b"]}".contains(&byte).into());
        if depth > MOST_OPEN_BRACKETS {
            return Err(de::Error::custom("more than 1000 brackets are open at once"));
        }
    }
    Tree { budget: &Cell::new(BUDGET), is_foreign }.deserialize(serde_yaml::Deserializer::from_str(text))
}

/// The line of the key at `path`, or of its nearest ancestor that the text spells out.
pub fn line_of(text: &str, path: &[String]) -> Option<usize> {
    let documents = MarkedYaml::load_from_str(text).ok()?;
    let (mut node, mut line) = (documents.first()?, None);
    for step in path {
        let entry =
            node.data.as_mapping().into_iter().flatten().find(|(key, _)| key.data.as_str() == Some(step));
        let item = || node.data.as_sequence()?.get(step.parse::<usize>().ok()?).map(|item| (item, item));
        let Some((key, value)) = entry.or_else(item) else { break };
        (node, line) = (value, Some(key.span.start.line()));
    }
    line
}

fn apply_merge_keys(node: &mut Value) {
    match node {
        Value::Array(items) => items.iter_mut().for_each(apply_merge_keys),
        Value::Object(map) => {
            map.values_mut().for_each(apply_merge_keys);
            let sources = match map.remove(MERGE_KEY) {
                Some(Value::Array(sources)) => sources,
                source => source.into_iter().collect(),
            };
            for (key, value) in sources.iter().filter_map(Value::as_object).flatten() {
                map.entry(key).or_insert_with(|| value.clone());
            }
        }
        _ => {}
    }
}

/// Reads a key as text, and refuses one of these while the parser still knows its line.
struct Key<'a>(Option<&'a Map<String, Value>>);

impl<'de> DeserializeSeed<'de> for Key<'_> {
    type Value = String;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<String, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl Visitor<'_> for Key<'_> {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a plain key (is this an unfilled {{ placeholder }}?)")
    }

    fn visit_str<E: de::Error>(self, key: &str) -> Result<String, E> {
        match self.0.is_some_and(|earlier| earlier.contains_key(key)) {
            true => Err(E::custom(format!("the key `{}` is a duplicate", quotable(key)))),
            false => Ok(key.to_owned()),
        }
    }
}

#[derive(Clone, Copy)]
struct Tree<'a> {
    budget: &'a Cell<usize>,
    is_foreign: bool,
}

impl Tree<'_> {
    fn pay<E: de::Error>(self, bytes: usize) -> Result<(), E> {
        let left = self.budget.get().checked_sub(bytes + COST_PER_VALUE);
        self.budget
            .set(left.ok_or_else(|| E::custom("the file expands to more than 4 MiB (too many aliases?)"))?);
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Tree<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        self.pay(0)?;
        deserializer.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($method:ident: $type:ty),*) => {$(
        fn $method<E: de::Error>(self, value: $type) -> Result<Value, E> {
            // JSON has no place for the widest numbers; their text is fetched later.
            Ok(serde_json::to_value(value).ok().filter(|value| !value.is_null()).unwrap_or(0.into()))
        }
    )*};
}

impl<'de> Visitor<'de> for Tree<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value without a !tag (quote text that starts with !)")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_i128: i128, visit_u128: u128, visit_f64: f64);

    fn visit_str<E: de::Error>(self, value: &str) -> Result<Value, E> {
        self.pay(value.len())?;
        Ok(if self.is_foreign { value.replace(BINARY, STANDARD_BINARY).into() } else { value.into() })
    }

    fn visit_enum<A: EnumAccess<'de>>(self, tagged: A) -> Result<Value, A::Error> {
        let (tag, value): (String, _) = tagged.variant()?;
        if !self.is_foreign || tag != BINARY[1..] {
            return Err(de::Error::invalid_type(de::Unexpected::Enum, &self));
        }
        Ok(Value::from_iter([(BINARY, value.newtype_variant_seed(self)?)]))
    }

    fn visit_unit<E: de::Error>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E: de::Error>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| seq.next_element_seed(self).transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let mut map = Map::new();
        while let Some(key) = access.next_key_seed(Key((!self.is_foreign).then_some(&map)))? {
            self.pay(key.len())?;
            map.insert(key, access.next_value_seed(self)?);
        }
        Ok(Value::Object(map))
    }
}

/// A second reading, guided by the tree, that asks for each number's and boolean's text.
struct Walk<'a> {
    node: &'a mut Value,
    path: &'a mut Vec<String>,
}

impl<'de> DeserializeSeed<'de> for Walk<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        match self.node {
            Value::Object(_) => deserializer.deserialize_map(self),
            Value::Array(_) => deserializer.deserialize_seq(self),
            Value::Bool(_) | Value::Number(_) if !is_passed_on(self.path) => {
                deserializer.deserialize_str(self)
            }
            _ => deserializer.deserialize_ignored_any(IgnoredAny).map(drop),
        }
    }
}

impl<'de> Visitor<'de> for Walk<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the same document as before")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<(), E> {
        *self.node = text.into();
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<(), A::Error> {
        for (index, node) in self.node.as_array_mut().into_iter().flatten().enumerate() {
            self.path.push(index.to_string());
            seq.next_element_seed(Walk { node, path: self.path })?;
            self.path.pop();
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<(), A::Error> {
        while let Some(key) = access.next_key_seed(Key(None))? {
            let node = &mut self.node[&key];
            self.path.push(key);
            access.next_value_seed(Walk { node, path: self.path })?;
            self.path.pop();
        }
        Ok(())
    }
}
