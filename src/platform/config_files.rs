//! The configuration's layers on disk.

use std::io::Read;
use std::path::PathBuf;

use super::gather::GUESTINFO_LAYER;
use crate::config::{self, ConfigError, LARGEST_FILE, Layer, Merged};
use crate::host::FileView;

/// The saved arguments of `joinagent join`.
pub const JOIN_LAYER: &str = "/var/lib/joinagent/join.json";
pub const RUNTIME_DROP_INS: &str = "/run/joinagent/config.d";
const VENDOR_DROP_INS: &str = "/usr/lib/joinagent/config.d";
const MAIN_DIR: &str = "/etc/joinagent";
const DROP_INS: &str = "/etc/joinagent/config.d";
/// systemd puts them here before it starts any unit.
const CONFIG_CREDENTIAL: &str = "/run/credentials/@system/joinagent.config";
const TOKEN_CREDENTIAL: &str = "/run/credentials/@system/joinagent.token";
const EXTENSIONS: [&str; 3] = ["json", "yml", "yaml"];
const MOST_LAYERS: usize = 256;

#[derive(Clone, Default)]
pub enum Layers {
    #[default]
    All,
    /// A file named on the command line.
    Only(PathBuf),
}

impl Layers {
    /// Later ones win.
    pub fn read(&self, files: &FileView) -> Result<Vec<Layer>, ConfigError> {
        let Layers::Only(path) = self else { return installed(files) };
        let (name, mut bytes) = (path.display().to_string(), Vec::new());
        let read = std::fs::File::open(path)
            .and_then(|file| file.take(LARGEST_FILE as u64 + 1).read_to_end(&mut bytes));
        read.map_err(|error| ConfigError::new(Some(&name), None, error))?;
        Ok(vec![Layer::decode(&name, &bytes)?])
    }

    pub fn merge(&self, files: &FileView) -> Result<Merged, ConfigError> {
        config::merge(&self.read(files)?)
    }

    /// Where an edit would show.
    pub fn directories(&self) -> Vec<String> {
        match self {
            Layers::All => [VENDOR_DROP_INS, MAIN_DIR, DROP_INS, RUNTIME_DROP_INS].map(str::to_owned).into(),
            Layers::Only(path) => std::path::absolute(path)
                .iter()
                .filter_map(|it| it.parent())
                .map(|dir| dir.display().to_string())
                .collect(),
        }
    }
}

fn installed(files: &FileView) -> Result<Vec<Layer>, ConfigError> {
    let is_config = |path: &String| {
        let name = path.rsplit('/').next().unwrap_or(path);
        !name.starts_with('.')
            && name.rsplit_once('.').is_some_and(|(_, ending)| EXTENSIONS.contains(&ending))
    };
    let drop_ins = |dir| files.list(dir).into_iter().filter(is_config);
    // Other users cannot see into the directories of these, and check what they can see.
    let if_visible = |path: &str| files.exists(path).then(|| path.to_owned());
    let paths: Vec<String> = drop_ins(VENDOR_DROP_INS)
        .chain(EXTENSIONS.map(|ending| format!("{MAIN_DIR}/config.{ending}")))
        .chain(drop_ins(DROP_INS))
        .chain([CONFIG_CREDENTIAL, TOKEN_CREDENTIAL, GUESTINFO_LAYER].into_iter().filter_map(if_visible))
        .chain(drop_ins(RUNTIME_DROP_INS))
        .chain(if_visible(JOIN_LAYER))
        .collect();
    if paths.len() > MOST_LAYERS {
        return Err(ConfigError::new(Some(DROP_INS), None, "there are more than 256 configuration files"));
    }
    paths.iter().filter_map(|path| layer(files, path).transpose()).collect()
}

fn layer(files: &FileView, path: &str) -> Result<Option<Layer>, ConfigError> {
    if path == TOKEN_CREDENTIAL {
        return Ok(Some(Layer { name: path.to_owned(), text: format!("cluster: {{token_file: '{path}'}}") }));
    }
    if path == JOIN_LAYER {
        let saved = crate::state::read::<serde_json::Map<_, _>>(files, path, "");
        let saved = saved.map_err(|fault| ConfigError::new(None, None, fault.summary))?;
        return Ok(saved.map(|mut keys| {
            keys.remove("format");
            Layer { name: path.to_owned(), text: serde_json::Value::from(keys).to_string() }
        }));
    }
    let bytes =
        files.read_up_to(path, LARGEST_FILE + 1).map_err(|error| ConfigError::new(None, None, error))?;
    bytes.map(|bytes| Layer::decode(path, &bytes)).transpose()
}
