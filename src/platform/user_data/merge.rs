//! How a later cloud-config part combines with the earlier ones: cloud-init's `merge_how`.

use serde_json::{Map, Value};

#[derive(Clone, Copy, PartialEq)]
enum Lists {
    Keep,
    Append,
    Prepend,
    /// Each new item takes the place of the old one at its index.
    Overwrite,
}

#[derive(Clone, Copy)]
pub struct Policy {
    replaces: bool,
    lists: Lists,
}

impl Policy {
    pub const KEEP: Policy = Policy { replaces: false, lists: Lists::Keep };

    /// From the part's own key, and then from its MIME header.
    pub fn of(part: &Map<String, Value>, header: &str) -> Policy {
        let mut mergers: Vec<String> = match part.get("merge_how").or_else(|| part.get("merge_type")) {
            Some(Value::String(text)) => text.split('+').map(str::to_owned).collect(),
            Some(Value::Array(items)) => items.iter().map(Value::to_string).collect(),
            _ => Vec::new(),
        };
        mergers.extend(header.split('+').filter(|it| !it.trim().is_empty()).map(str::to_owned));
        // `list(append)` and `{name: list, settings: [append]}` have the same words.
        let has = |merger: &str, word: &str| {
            let text = merger.to_ascii_lowercase().replace('-', "_");
            text.split(|c: char| !c.is_ascii_lowercase() && c != '_').any(|it| it == word)
        };
        let says = |name, option| mergers.iter().find(|it| has(it, name)).is_some_and(|it| has(it, option));
        let merges_lists =
            says("list", "list") && (says("dict", "recurse_list") || says("dict", "recurse_array"));
        let lists = match () {
            () if !merges_lists => Lists::Keep,
            () if says("list", "append") => Lists::Append,
            () if says("list", "prepend") => Lists::Prepend,
            () if says("list", "no_replace") => Lists::Keep,
            () => Lists::Overwrite,
        };
        Policy { replaces: mergers.is_empty() || says("dict", "replace"), lists }
    }

    pub fn apply(self, keys: &mut Map<String, Value>, part: impl Iterator<Item = (String, Value)>) {
        for (key, new) in part {
            match (keys.get_mut(&key), new) {
                (Some(Value::Array(old)), Value::Array(new)) if !self.replaces => match self.lists {
                    Lists::Keep => {}
                    Lists::Append => old.extend(new),
                    Lists::Prepend => drop(old.splice(..0, new)),
                    Lists::Overwrite => old.iter_mut().zip(new).for_each(|(old, new)| *old = new),
                },
                (Some(_), _) if !self.replaces => {}
                (_, new) => drop(keys.insert(key, new)),
            }
        }
    }
}
