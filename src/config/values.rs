//! The value types of the configuration. Each accepts what people type, and shows one form.
//!
//! An error never quotes the value: it may be a secret on the wrong line.

use std::borrow::Cow;
use std::fmt;
use std::ops::Deref;
use std::str::FromStr;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{self, DeserializeOwned, IntoDeserializer};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::faults::{MASK, Secret};

/// Why a value was refused.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub &'static str);

/// Reads a type through its `FromStr` and, unless told otherwise, writes it through `Display`.
macro_rules! text_value {
    ($type:ty, $schema:tt) => {
        text_value!($type, $schema, |value, serializer| serializer.collect_str(value));
    };
    ($type:ty, $schema:tt, |$value:ident, $serializer:ident| $serialize:expr) => {
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.trim().parse().map_err(serde::de::Error::custom)
            }
        }

        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, $serializer: S) -> Result<S::Ok, S::Error> {
                let $value = self;
                $serialize
            }
        }

        impl schemars::JsonSchema for $type {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!($schema)
            }
        }
    };
}
pub(super) use text_value;

/// An enum whose variants are words, in any case.
macro_rules! word_enum {
    ($(#[$meta:meta])* $name:ident { $($(#[$variant_meta:meta])* $variant:ident = $word:literal),* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name {
            $($(#[$variant_meta])* $variant),*
        }

        impl FromStr for $name {
            type Err = Invalid;

            fn from_str(text: &str) -> Result<Self, Invalid> {
                match text.to_ascii_lowercase().as_str() {
                    $($word => Ok(Self::$variant),)*
                    _ => Err(Invalid(concat!("expected one of:", $(" ", $word),*))),
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self { $(Self::$variant => $word),* })
            }
        }

        text_value!($name, {"enum": [$($word),*]});
    };
}

word_enum!(Distribution { K3s = "k3s", Rke2 = "rke2", Kubeadm = "kubeadm" });
word_enum!(#[derive(Default)] OnNameConflict { #[default] Wait = "wait", Release = "release", Rename = "rename" });
word_enum!(#[derive(Default)] Guard { #[default] Warn = "warn", Repair = "repair", Off = "off" });
word_enum!(#[derive(Default)] Verify { #[default] Warn = "warn", Hold = "hold", Off = "off" });
word_enum!(CloudProvider { External = "external" });

impl Distribution {
    pub const ALL: [Distribution; 3] = [Distribution::K3s, Distribution::Rke2, Distribution::Kubeadm];

    pub fn default_port(self) -> u16 {
        if self == Distribution::Rke2 { 9345 } else { 6443 }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Flag(pub bool);

impl Flag {
    pub fn is_off(&self) -> bool {
        !self.0
    }
}

impl FromStr for Flag {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match text.to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" => Ok(Flag(true)),
            "false" | "no" | "off" => Ok(Flag(false)),
            _ => Err(Invalid("expected true or false")),
        }
    }
}
text_value!(Flag, {"type": "boolean"}, |flag, serializer| serializer.serialize_bool(flag.0));

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Attempts(pub u32);

impl FromStr for Attempts {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let count = text.parse().ok().filter(|count| (1..=100).contains(count));
        count.map(Attempts).ok_or(Invalid("expected a whole number from 1 to 100"))
    }
}
text_value!(Attempts, {"type": "integer", "minimum": 1, "maximum": 100}, |attempts, serializer| serializer
    .serialize_u32(attempts.0));

/// A length of time: `90`, `90s` or `1m 30s`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span(pub Duration);

impl FromStr for Span {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        const LONGEST: Duration = Duration::from_secs(30 * 24 * 3600);
        let span =
            text.parse().map(Duration::from_secs).ok().or_else(|| humantime::parse_duration(text).ok());
        span.filter(|span| !span.is_zero() && *span <= LONGEST)
            .map(Span)
            .ok_or(Invalid("expected a time such as 90s, 10m or 1h 30m, above zero and up to 30 days"))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}
text_value!(Span, {"type": ["string", "integer"]});

impl FromStr for Secret {
    type Err = Invalid;

    /// Copying and templating leave white space and a pair of quotes around secrets.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let text = text.trim_start_matches('\u{feff}').trim();
        let unquoted = ['"', '\''].iter().find_map(|&quote| text.strip_prefix(quote)?.strip_suffix(quote));
        match unquoted.unwrap_or(text).trim() {
            "" => Err(Invalid("is empty")),
            MASK => Err(Invalid("is the mask that `config show` prints, not the secret")),
            text if text.contains(char::is_control) => {
                Err(Invalid("has a line break or control character inside"))
            }
            text => Ok(Secret::new(text)),
        }
    }
}
text_value!(Secret, {"type": "string"});

/// A SHA-256 digest, with or without `sha256:` in front.
#[derive(Clone, Debug, PartialEq)]
pub struct Sha256(pub String);

impl FromStr for Sha256 {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let text = text.to_ascii_lowercase();
        let digits = text.strip_prefix("sha256:").unwrap_or(&text);
        let is_digest = digits.len() == 64 && digits.bytes().all(|byte| byte.is_ascii_hexdigit());
        is_digest
            .then(|| Sha256(digits.to_owned()))
            .ok_or(Invalid("expected sha256: and 64 hexadecimal digits"))
    }
}

impl fmt::Display for Sha256 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sha256:{}", self.0)
    }
}
text_value!(Sha256, {"type": "string", "pattern": "^(sha256:)?[0-9a-fA-F]{64}$"});

#[derive(Clone, Debug, PartialEq)]
pub struct AbsolutePath(pub String);

impl FromStr for AbsolutePath {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let is_path = text.starts_with('/') && !text.contains(char::is_control);
        is_path.then(|| AbsolutePath(text.to_owned())).ok_or(Invalid("expected a path that starts with /"))
    }
}
text_value!(AbsolutePath, {"type": "string", "pattern": "^/"}, |path, serializer| serializer.serialize_str(&path.0));

/// A list, which may be written as its only item.
#[derive(Clone, Debug, PartialEq)]
pub struct List<T>(pub Vec<T>);

impl<T> Default for List<T> {
    fn default() -> Self {
        List(Vec::new())
    }
}

impl<T> Deref for List<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<T: Serialize> Serialize for List<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(serializer)
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(List::default())
    }
}

impl<'de, T: DeserializeOwned> de::Visitor<'de> for List<T> {
    type Value = List<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self, E> {
        Ok(List(vec![T::deserialize(text.into_deserializer())?]))
    }

    fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Self, A::Error> {
        Ok(List(vec![T::deserialize(de::value::MapAccessDeserializer::new(map))?]))
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, seq: A) -> Result<Self, A::Error> {
        Vec::deserialize(de::value::SeqAccessDeserializer::new(seq)).map(List)
    }
}

impl<T: JsonSchema> JsonSchema for List<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("List of {}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let item = generator.subschema_for::<T>();
        json_schema!({"anyOf": [{"type": "array", "items": item}, item]})
    }
}
