//! The operator's file of which VMs may join, and as what.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use serde_json::{Map, Value, json};

use crate::config::{self, ConfigError, LARGEST_FILE, LabelKey, Layer, ROLE_PREFIX, Settings};
use crate::control::cluster::holders::SERVER_ROLES;
use crate::control::inventory::Vm;
use crate::control::{lock, read_up_to};
use crate::distro;
use crate::lifecycle::naming::matches;

const LARGEST_CONFIG: usize = 64 << 10;
/// A token here would reach every VM of the group, and a name would be every VM's.
const NOT_FOR_A_GROUP: [[&str; 2]; 7] = [
    ["cluster", "token"],
    ["cluster", "token_file"],
    ["cluster", "token_command"],
    ["cluster", "join_command"],
    ["cluster", "from_control"],
    ["control", "url"],
    ["node", "name"],
];
/// What every machine that asks has.
const TEMPLATE: &str = "{cluster: {from_control: true}, control: {url: 'https://control'}}";

enum Selector {
    Pool(String),
    Tag(String),
    /// With no value, the key is enough.
    Label(String, Option<String>),
    Name(String),
}

pub struct Group {
    selectors: Vec<Selector>,
    pub roles: Vec<String>,
    pub config: Value,
    pub settings: Settings,
}

impl Group {
    pub fn admits(&self, vm: &Vm) -> bool {
        self.selectors.iter().all(|selector| match selector {
            Selector::Pool(pool) => vm.pool.as_ref() == Some(pool),
            Selector::Tag(tag) => vm.tags.iter().any(|it| it.eq_ignore_ascii_case(tag)),
            Selector::Label(key, value) => {
                vm.labels.get(key).is_some_and(|it| value.as_ref().is_none_or(|value| value == it))
            }
            Selector::Name(glob) => {
                vm.name.as_ref().is_some_and(|it| matches(glob, &it.to_ascii_lowercase()))
            }
        })
    }
}

/// One entry of the file, for errors that name its lines.
struct Place<'a> {
    file: &'a Layer,
    index: usize,
}

impl Place<'_> {
    fn error(&self, path: &[&str], cause: impl std::fmt::Display) -> ConfigError {
        let path =
            Vec::from_iter([self.index.to_string()].into_iter().chain(path.iter().map(ToString::to_string)));
        ConfigError::new(
            Some(&self.file.name),
            self.file.line_of(&path),
            format!("group {}: {cause}", self.index + 1),
        )
    }

    /// An unknown key is not quoted, since it may be a secret that has lost its own.
    fn keys<'v>(
        &self,
        node: &'v Value,
        path: &[&str],
        known: &[&str],
    ) -> Result<&'v Map<String, Value>, ConfigError> {
        let expected = format!("{} takes the keys {}", path.first().unwrap_or(&"a group"), known.join(", "));
        let map = node.as_object().filter(|it| !it.is_empty()).ok_or_else(|| self.error(path, &expected))?;
        match map.keys().find(|key| !known.contains(&key.as_str())) {
            Some(key) => Err(self.error(&[path, &[key]].concat(), format!("unknown key; {expected}"))),
            None => Ok(map),
        }
    }

    fn texts(&self, node: &Value, path: &[&str]) -> Result<Vec<String>, ConfigError> {
        let items = node.as_array().map_or(std::slice::from_ref(node), Vec::as_slice);
        let text = |it: &Value| {
            it.as_str().filter(|it| !it.is_empty() && !config::is_placeholder(it)).map(str::to_owned)
        };
        items
            .iter()
            .map(text)
            .collect::<Option<_>>()
            .ok_or_else(|| self.error(path, format!("{} needs a text, or a list of them", path.join("."))))
    }

    fn selectors(&self, node: &Value, supported: &[&str]) -> Result<Vec<Selector>, ConfigError> {
        let mut selectors = Vec::new();
        for (key, value) in self.keys(node, &["match"], &[supported, &["name"]].concat())? {
            let texts = self.texts(value, &["match", key])?;
            if texts.is_empty() || (texts.len() > 1 && matches!(key.as_str(), "pool" | "name")) {
                return Err(self.error(
                    &["match", key],
                    format!("match.{key} needs one value; for another, add a group"),
                ));
            }
            selectors.extend(texts.into_iter().map(|text| match (key.as_str(), text.split_once('=')) {
                ("pool", _) => Selector::Pool(text),
                ("tag", _) => Selector::Tag(text),
                ("label", Some((key, value))) => Selector::Label(key.to_owned(), Some(value.to_owned())),
                ("label", None) => Selector::Label(text, None),
                _ => Selector::Name(text.to_ascii_lowercase()),
            }));
        }
        Ok(selectors)
    }

    fn roles(&self, node: &Value) -> Result<Vec<String>, ConfigError> {
        let roles = if node.is_null() { Vec::new() } else { self.texts(node, &["roles"])? };
        match roles.iter().find(|it| {
            SERVER_ROLES.contains(&it.as_str()) || format!("{ROLE_PREFIX}{it}").parse::<LabelKey>().is_err()
        }) {
            Some(_) => Err(self.error(
                &["roles"],
                "a role is a word such as worker, and none of control-plane, master and etcd",
            )),
            None => Ok(roles),
        }
    }

    fn settings(&self, config: &Value) -> Result<Settings, ConfigError> {
        if let Some([section, key]) =
            NOT_FOR_A_GROUP.into_iter().find(|[section, key]| !config[section][key].is_null())
        {
            return Err(self.error(
                &["config", section, key],
                format!("{section}.{key} cannot be set for a group; each machine gets its own"),
            ));
        }
        let layers =
            [config.to_string(), TEMPLATE.to_owned()].map(|text| Layer { name: String::new(), text });
        if layers[0].text.len() > LARGEST_CONFIG {
            return Err(self.error(&["config"], "config is larger than 64 KiB"));
        }
        let here = |error: ConfigError| {
            self.error(
                &Vec::from_iter(["config"].into_iter().chain(error.key.iter().map(String::as_str))),
                &error.cause,
            )
        };
        let settings = config::merge(&layers).map_err(here)?.settings;
        match distro::lint(&settings, settings.cluster.distribution).iter().find(|it| it.is_refusal) {
            Some(lint) => Err(here(lint.located(&layers))),
            None => Ok(settings),
        }
    }
}

/// `selectors` are those that the inventory has.
pub fn parse(file: &Layer, selectors: &[&str]) -> Result<Vec<Group>, ConfigError> {
    let Value::Array(entries) = file.parse()? else {
        return Err(ConfigError::new(
            Some(&file.name),
            Some(1),
            "expected a list of groups, each beginning with `- match:`; `[]` admits no VM",
        ));
    };
    let group = |(index, entry): (usize, &Value)| {
        let place = Place { file, index };
        place.keys(entry, &[], &["match", "roles", "config"])?;
        let config = Some(entry["config"].clone()).filter(|it| !it.is_null()).unwrap_or(json!({}));
        let (selectors, roles) =
            (place.selectors(&entry["match"], selectors)?, place.roles(&entry["roles"])?);
        Ok(Group { selectors, roles, settings: place.settings(&config)?, config })
    };
    entries.iter().enumerate().map(group).collect()
}

pub struct GroupsFile {
    path: PathBuf,
    selectors: &'static [&'static str],
    /// With the text that they came from.
    in_force: Mutex<(String, Arc<[Group]>)>,
}

fn read(path: &Path) -> Result<Layer, ConfigError> {
    let name = path.display().to_string();
    Layer::decode(
        &name,
        &read_up_to(path, LARGEST_FILE + 1).map_err(|error| ConfigError::new(Some(&name), None, error))?,
    )
}

impl GroupsFile {
    pub fn load(path: &Path, selectors: &'static [&'static str]) -> Result<GroupsFile, ConfigError> {
        let file = read(path)?;
        let groups = parse(&file, selectors)?.into();
        Ok(GroupsFile { path: path.into(), selectors, in_force: (file.text, groups).into() })
    }

    pub fn groups(&self) -> Arc<[Group]> {
        Arc::clone(&lock(&self.in_force).1)
    }

    /// After an error, the earlier groups stay in force.
    pub fn reload(&self) -> Result<(), ConfigError> {
        let file = read(&self.path)?;
        if file.text != lock(&self.in_force).0 {
            let groups = parse(&file, self.selectors)?;
            tracing::info!("took up the {} groups in {}", groups.len(), self.path.display());
            *lock(&self.in_force) = (file.text, groups.into());
        }
        Ok(())
    }
}
