//! containerd's configuration: read as containerd itself merges it, and edited as TOML.

use std::io::Write;
use std::os::fd::AsRawFd;

use nix::sys::memfd::{MFdFlags, memfd_create};
use toml_edit::{DocumentMut, Item, Table, TableLike, Value};

use super::CONTAINERD;
use super::main_file::main_file;
use crate::changes::{FileChange, Reader};
use crate::facts::Facts;
use crate::faults::{Code, Fault, fault};
use crate::host::programs::Program;
use crate::host::{FileView, HostError, PUBLIC};

pub const MAIN_FILE: &str = "/etc/containerd/config.toml";
const OLD_CRI: &str = "io.containerd.grpc.v1.cri";
const CRI_PLUGINS: [&str; 4] =
    ["cri", OLD_CRI, "io.containerd.cri.v1.runtime", "io.containerd.cri.v1.images"];

/// Version 3 of the format split the CRI plugin in two.
#[derive(Clone, Copy)]
pub enum Part {
    Runtime,
    Images,
}

impl Part {
    fn plugin(self, version: i64) -> &'static str {
        match (version, self) {
            (..=1, _) => CRI_PLUGINS[0],
            (2, _) => OLD_CRI,
            (_, Part::Runtime) => CRI_PLUGINS[2],
            (_, Part::Images) => CRI_PLUGINS[3],
        }
    }
}

#[derive(Clone)]
struct Source {
    path: String,
    /// As it was read.
    text: String,
    document: DocumentMut,
}

pub struct Config {
    /// The main file, then what it imports.
    sources: Vec<Source>,
    /// What `containerd config dump` makes of them.
    effective: DocumentMut,
}

/// A file that containerd cannot load.
pub struct Broken {
    pub path: String,
    pub fault: Fault,
}

fn invalid(summary: String) -> Fault {
    Fault::new(Code::RuntimeConfigInvalid, summary)
        .remedy("Correct the file. Or have it backed up and rebuilt, without its mirrors and logins")
        .command("echo 'repairs: {runtime-config-invalid: true}' > /etc/joinagent/config.d/zz-rebuild.yaml")
}

fn version_of(document: &DocumentMut) -> Option<i64> {
    document.get("version")?.as_integer()
}

fn lookup<'a>(document: &'a DocumentMut, plugin: &str, keys: &[&str]) -> Option<&'a Item> {
    keys.iter().try_fold(document.get("plugins")?.get(plugin)?, |item, key| item.get(key))
}

fn parse(files: &FileView, path: &str) -> Result<Source, Box<Broken>> {
    let broken = |fault| Box::new(Broken { path: path.to_owned(), fault });
    let text = files.read(path).map_err(|error| broken(error.into()))?.unwrap_or_default();
    text.parse().map(|document| Source { path: path.to_owned(), text: text.clone(), document }).map_err(
        |error: toml_edit::TomlError| {
            let line = error
                .span()
                .and_then(|span| text.get(..span.start))
                .map_or(1, |before| before.matches('\n').count() + 1);
            // Any other line could hold a password.
            let header = text.lines().nth(line - 1).map(str::trim).filter(|it| it.starts_with('['));
            let summary = format!("{path}:{line}: {}", error.message().replace('\n', "; "));
            broken(invalid(summary).evidence_lines(header))
        },
    )
}

fn imports(files: &FileView, main: &Source) -> Vec<String> {
    let expand = |pattern: &str| {
        let path = if pattern.starts_with('/') {
            pattern.to_owned()
        } else {
            format!(
                "{}/{}",
                main.path.rsplit_once('/').unwrap_or_default().0,
                pattern.trim_start_matches("./")
            )
        };
        match path.rsplit_once('/').and_then(|(dir, name)| Some((dir, name.split_once('*')?))) {
            Some((dir, (head, tail))) => files
                .list(dir)
                .into_iter()
                .filter(|it| it.starts_with(&format!("{dir}/{head}")) && it.ends_with(tail))
                .collect(),
            None => vec![path],
        }
    };
    let patterns =
        main.document.get("imports").and_then(Item::as_array).into_iter().flatten().filter_map(Value::as_str);
    patterns.flat_map(expand).filter(|path| *path != main.path).collect()
}

/// What containerd makes of these texts. So the trial of an edit also serves the look that follows it.
async fn dump_of(
    facts: &Facts,
    sources: &[Source],
    ask: impl AsyncFnOnce(&str) -> Result<String, HostError>,
) -> Result<String, HostError> {
    let input: String = sources.iter().map(|it| format!("{}\0{}\0", it.path, it.document)).collect();
    facts.answer_of("containerd", "config dump", &input, ask).await
}

async fn dump(files: &FileView, containerd: &str, located: &std::path::Path) -> Result<String, HostError> {
    Program::new(files, containerd, &["--config", &located.to_string_lossy(), "config", "dump"])?
        .stdout()
        .await
}

/// Fails if containerd may have read other texts than `sources`, as while a script rewrites a file.
async fn dump_in_force(files: &FileView, containerd: &str, sources: &[Source]) -> Result<String, HostError> {
    let modified = |source: &Source| files.modified(&source.path);
    let before: Vec<_> = sources.iter().map(modified).collect();
    let output = dump(files, containerd, &files.locate(&sources[0].path)).await;
    for (source, then) in sources.iter().zip(before) {
        let is_same = |now: Source| now.document.to_string() == source.document.to_string();
        if modified(source) != then || !parse(files, &source.path).is_ok_and(is_same) {
            let cause = std::io::Error::other("something else is writing it");
            return Err(HostError::File { action: "read", path: source.path.clone(), source: cause });
        }
    }
    output
}

impl Config {
    pub async fn load(facts: &Facts) -> Result<Config, Box<Broken>> {
        let (files, (path, _)) = (&facts.files, main_file(&facts.files));
        let main = parse(files, &path)?;
        let imported = imports(files, &main);
        let sources = [Ok(main)]
            .into_iter()
            .chain(imported.iter().map(|path| parse(files, path)))
            .collect::<Result<Vec<_>, _>>()?;
        let broken = |fault| Box::new(Broken { path: path.clone(), fault });
        let refused = |cause: String| invalid(format!("containerd refuses {path}")).evidence(cause);
        let text = match files.exists(&path) {
            true if sources.iter().any(|it| files.is_planned(&it.path)) => {
                dump_trial(facts, &sources[0].path, &sources[0].document).await
            }
            true => dump_of(facts, &sources, async |it| dump_in_force(files, it, &sources).await).await,
            false => facts.output_of("containerd", &["config", "default"]).await,
        };
        let text = text.map_err(|error| {
            broken(match error {
                HostError::Program { ending: crate::host::programs::Ending::Exit(_), last_line, .. } => {
                    refused(last_line.unwrap_or_default())
                }
                other => other.into(),
            })
        })?;
        let effective = text
            .parse()
            .map_err(|_| broken(Fault::new(Code::Unknown, "`containerd config dump` does not print TOML")))?;
        Ok(Config { sources, effective })
    }

    pub fn get(&self, part: Part, keys: &[&str]) -> Option<&Item> {
        // containerd 1 dumps the long names whatever the file's version.
        lookup(&self.effective, part.plugin(version_of(&self.effective).unwrap_or(2).max(2)), keys)
    }

    pub fn text(&self, part: Part, keys: &[&str]) -> &str {
        self.get(part, keys).and_then(Item::as_str).unwrap_or_default()
    }

    /// Whether a file has the key itself. The dump also shows keys that containerd migrated.
    pub fn spells_out(&self, part: Part, keys: &[&str]) -> bool {
        self.sources.iter().any(|source| {
            (1..=3).any(|version| lookup(&source.document, part.plugin(version), keys).is_some())
        })
    }

    pub fn root(&self) -> Option<&str> {
        self.effective.get("root")?.as_str()
    }

    /// A file without a version is of version 1, unless nothing in it would be read otherwise.
    pub fn main_version(&self) -> i64 {
        let main = &self.sources[0].document;
        let disables_nothing =
            main.get("disabled_plugins").and_then(Item::as_array).is_none_or(|it| it.is_empty());
        version_of(main).unwrap_or(if main.get("plugins").is_none() && disables_nothing { 2 } else { 1 })
    }

    fn is_containerd_1(&self) -> bool {
        version_of(&self.effective).unwrap_or(2) <= 2
    }

    /// The first file that disables the CRI plugin.
    pub fn disabling_cri(&self) -> Option<usize> {
        let disables = |source: &Source| {
            source.document.get("disabled_plugins").and_then(Item::as_array).into_iter().flatten().any(is_cri)
        };
        self.sources.iter().position(disables)
    }

    pub fn path(&self, source: usize) -> &str {
        &self.sources[source].path
    }

    pub fn with_cri(&self, source: usize) -> FileChange {
        let mut source = self.sources[source].clone();
        if let Some(disabled) = source.document.get_mut("disabled_plugins").and_then(Item::as_array_mut) {
            disabled.retain(|plugin| !is_cri(plugin));
        }
        source.change()
    }

    /// The file that has the last word on a table, with keys of that table set.
    /// `defaults` are added only where that file lacks them.
    pub fn edited(
        &self,
        part: Part,
        values: &[(&[&str], Value)],
        defaults: &[(&[&str], Value)],
    ) -> Result<FileChange, Fault> {
        let is_containerd_1 = self.is_containerd_1();
        let main_version = self.main_version();
        let plugin_in = |source: &Source| part.plugin(version_of(&source.document).unwrap_or(main_version));
        // containerd 1 does not merge within a plugin: the last file to name it decides everything.
        let overriding: &[&str] =
            if is_containerd_1 { &[] } else { values.first().map_or(&[], |(keys, _)| keys) };
        let index = self
            .sources
            .iter()
            .rposition(|it| lookup(&it.document, plugin_in(it), overriding).is_some())
            .unwrap_or(0);
        let plugin = plugin_in(&self.sources[index]);
        let mut source = self.sources[index].clone();
        if index == 0 && main_version > 1 {
            source.document.entry("version").or_insert(toml_edit::value(main_version));
        }
        let absent: Vec<_> =
            defaults.iter().filter(|(keys, _)| lookup(&source.document, plugin, keys).is_none()).collect();
        for (keys, value) in absent.into_iter().chain(values) {
            let unusable = || {
                fault!(
                    Code::RuntimeConfigInvalid,
                    "{} has a value where the table of {} belongs",
                    source.path,
                    keys.join(".")
                )
            };
            insert(source.document.as_table_mut(), &[&["plugins", plugin], *keys].concat(), value.clone())
                .ok_or_else(unusable)?;
        }
        Ok(source.change())
    }
}

fn is_cri(plugin: &Value) -> bool {
    plugin.as_str().is_some_and(|name| CRI_PLUGINS.contains(&name))
}

/// Keeps the comment beside a value that it replaces.
fn insert(table: &mut dyn TableLike, keys: &[&str], mut value: Value) -> Option<()> {
    match keys.split_first()? {
        (key, []) => match table.get_mut(key).and_then(Item::as_value_mut) {
            Some(old) => {
                *value.decor_mut() = old.decor().clone();
                *old = value;
            }
            None => drop(table.insert(key, Item::Value(value))),
        },
        (key, rest) => {
            if !table.contains_key(key) {
                let mut inner = Table::new();
                inner.set_implicit(true);
                table.insert(key, Item::Table(inner));
            }
            insert(table.get_mut(key)?.as_table_like_mut()?, rest, value)?;
        }
    }
    Some(())
}

impl Source {
    fn change(self) -> FileChange {
        replacement(&self.path, self.document.to_string()).based_on(self.text)
    }
}

pub fn replacement(path: &str, text: String) -> FileChange {
    FileChange::new(path, text, PUBLIC).read_by(Reader::Unit(CONTAINERD.to_owned()))
}

/// What containerd makes of a text that is not in force. It reads it from memory, so no file is left behind.
async fn dump_trial(facts: &Facts, path: &str, document: &DocumentMut) -> Result<String, HostError> {
    let mut source = Source { path: path.to_owned(), text: String::new(), document: document.clone() };
    let imports = source
        .document
        .get_mut("imports")
        .and_then(Item::as_array_mut)
        .into_iter()
        .flat_map(|it| it.iter_mut());
    let mut has_imports = false;
    for import in imports {
        let dir = path.rsplit_once('/').unwrap_or_default().0;
        *import =
            std::path::Path::new(dir).join(import.as_str().unwrap_or_default()).display().to_string().into();
        has_imports = true;
    }
    let ask = async |containerd: &str| {
        let hold = || -> std::io::Result<std::fs::File> {
            let mut file = std::fs::File::from(memfd_create("containerd", MFdFlags::MFD_CLOEXEC)?);
            file.write_all(source.document.to_string().as_bytes()).map(|()| file)
        };
        let file =
            hold().map_err(|source| HostError::File { action: "try out", path: path.to_owned(), source })?;
        dump(
            &facts.files,
            containerd,
            format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()).as_ref(),
        )
        .await
    };
    // A trial that imports the file in force shows the old text's values, so its answer is not kept.
    match facts.program("containerd").filter(|_| has_imports) {
        Some(containerd) => ask(&containerd).await,
        None => dump_of(facts, std::slice::from_ref(&source), ask).await,
    }
}

/// Passes any file but one of containerd's settings that it would refuse.
pub async fn try_out(facts: &Facts, file: &FileChange) -> Result<(), Fault> {
    if file.read_by != [Reader::Unit(CONTAINERD.to_owned())] {
        return Ok(());
    }
    let document = String::from_utf8_lossy(&file.content).parse().unwrap_or_default();
    dump_trial(facts, &file.path, &document).await.map(drop).map_err(|error| {
        Fault::new(Code::RuntimeConfigInvalid, "containerd refused the edit, which was not made")
            .evidence(error)
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::properties::seeded())]

        #[test]
        fn an_edit_sets_its_key_once_and_keeps_every_other_line(
            tables in prop::sample::subsequence(
                vec![
                    "[grpc]\n  address = '/run/a' # socket\n",
                    "# the CRI\n[plugins.cri]\nsandbox_image   =   \"pause\"\n",
                    "[plugins.cri.runc]\n\truntime_type = 'v2'\n\n",
                    "[plugins.cri.runc.options]\n    SystemdCgroup = false # why\n    Other = [1,  2]\n",
                    "[plugins.\"other.v1\"]\ninline = {a = 1}\n",
                ],
                0..=5,
            ).prop_shuffle(),
        ) {
            let keys = ["plugins", "cri", "runc", "options", "SystemdCgroup"];
            let edit = |text: &str| {
                let mut document: DocumentMut = text.parse().unwrap();
                insert(document.as_table_mut(), &keys, true.into()).unwrap();
                document.to_string()
            };
            let text = format!("version = 1\n{}", tables.concat());
            let edited = edit(&text);
            prop_assert_eq!(&edit(&edited), &edited);
            prop_assert_eq!(lookup(&edited.parse().unwrap(), "cri", &keys[2..]).and_then(Item::as_bool), Some(true));
            let mut lines = edited.lines();
            prop_assert!(text.replace("false", "true").lines().all(|old| lines.any(|new| new == old)), "{}", edited);
        }
    }
}
