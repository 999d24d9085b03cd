//! The configuration's layers on disk.

use std::io::Read;
use std::path::{Path, PathBuf};

use super::gather::GUESTINFO_LAYER;
use super::user_data;
use crate::config::{self, ConfigError, LARGEST_FILE, Layer, Merged};
use crate::host::FileView;
use crate::state::grant::Grant;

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
const USER_DATA_STARTS: [&str; 4] = ["#cloud-config", "## template:", "Content-Type:", "MIME-Version:"];
const GZIP: &[u8] = &[0x1f, 0x8b];

#[derive(Clone, Default)]
pub enum Layers {
    #[default]
    All,
    /// Files named on the command line, each a layer or user-data.
    Only(Vec<PathBuf>),
}

impl Layers {
    /// Later ones win.
    pub fn read(&self, files: &FileView) -> Result<Vec<Layer>, ConfigError> {
        let own = self.own(files)?;
        let grant = Grant::load(files).map_err(|fault| ConfigError::new(None, None, fault.summary))?;
        let is_wanted = |_: &Grant| config::merge(&own).is_ok_and(|it| it.settings.cluster.from_control.0);
        Ok(match grant.filter(is_wanted) {
            Some(grant) => grant.around(own),
            None => own,
        })
    }

    /// Without what the control endpoint has given.
    pub fn own(&self, files: &FileView) -> Result<Vec<Layer>, ConfigError> {
        let Layers::Only(paths) = self else { return installed(files) };
        Ok(paths.iter().map(|path| given(path)).collect::<Result<Vec<_>, _>>()?.concat())
    }

    pub fn merge(&self, files: &FileView) -> Result<Merged, ConfigError> {
        config::merge(&self.read(files)?)
    }

    /// Where an edit would show.
    pub fn directories(&self) -> Vec<String> {
        match self {
            Layers::All => [VENDOR_DROP_INS, MAIN_DIR, DROP_INS, RUNTIME_DROP_INS].map(str::to_owned).into(),
            Layers::Only(paths) => paths
                .iter()
                .filter_map(|path| Some(std::path::absolute(path).ok()?.parent()?.display().to_string()))
                .collect(),
        }
    }
}

fn is_config(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    !name.starts_with('.') && name.rsplit_once('.').is_some_and(|(_, ending)| EXTENSIONS.contains(&ending))
}

fn given(path: &Path) -> Result<Vec<Layer>, ConfigError> {
    let (name, mut bytes) = (path.display().to_string(), Vec::new());
    let refuse = |cause: &dyn std::fmt::Display| ConfigError::new(Some(&name), None, cause);
    let read =
        std::fs::File::open(path).and_then(|file| file.take(LARGEST_FILE as u64 + 1).read_to_end(&mut bytes));
    read.map_err(|error| refuse(&error))?;
    let text = Layer::decode(&name, &bytes);
    let is_user_data =
        |layer: &Layer| USER_DATA_STARTS.iter().any(|it| layer.text.trim_start().starts_with(it));
    if !bytes.starts_with(GZIP) && !text.as_ref().is_ok_and(is_user_data) {
        let layer = text?;
        if layer.text.lines().any(|line| line.starts_with("write_files:")) {
            return Err(refuse(
                &"user-data has to begin with the line #cloud-config, or cloud-init ignores it",
            ));
        }
        return Ok(vec![layer]);
    }
    let mut files =
        user_data::decode(&bytes).and_then(|mut it| it.files()).map_err(|error| refuse(&error))?;
    if files.is_empty() {
        return Err(refuse(&format!("this user-data writes no file under {MAIN_DIR}")));
    }
    // `config.d` sorts before `config.yaml`, and is read after it.
    files.sort_by_key(|file| (file.path.starts_with(DROP_INS), file.path.clone()));
    let is_layer = |path: &str| {
        let (dir, name) = path.rsplit_once('/').unwrap_or_default();
        is_config(path) && (dir == DROP_INS || (dir == MAIN_DIR && name.starts_with("config.")))
    };
    let layers = files.iter().filter(|file| is_layer(&file.path));
    layers.map(|file| Layer::decode(&format!("{name}: {}", file.path), &file.content)).collect()
}

fn installed(files: &FileView) -> Result<Vec<Layer>, ConfigError> {
    let drop_ins = |dir| files.list(dir).into_iter().filter(|path| is_config(path));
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
