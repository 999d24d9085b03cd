//! The agent's options. Config files become flags ahead of the command line's; the environment fills gaps.

use std::fs;
use std::path::{Path, PathBuf};

use serde_yaml::{Mapping, Value};

use super::log;
use crate::{Error, Program, Result};

const SWITCHES: &str = "debug with-node-id selinux protect-kernel-defaults nonroot-devices enable-pprof \
    disable-default-registry-endpoint";
const VALUED: &str = "config v vmodule log data-dir server token token-file node-name node-label node-taint \
    node-ip node-external-ip node-internal-dns node-external-dns resolv-conf kubelet-arg kube-proxy-arg \
    private-registry snapshotter lb-server-port bind-address default-runtime container-runtime-endpoint \
    image-credential-provider-bin-dir image-credential-provider-config airgap-extra-registry pause-image";
const K3S_ONLY: &str = "flannel-iface flannel-conf flannel-cni-conf vpn-auth vpn-auth-file";
const RKE2_ONLY: &str = "cloud-provider-name cloud-provider-config profile runtime-image kubelet-path";

/// Flags with the variable that stands in for each, after `K3S_` or `RKE2_`.
const VARIABLES: [(&str, &str); 6] = [
    ("server", "URL"),
    ("token", "TOKEN"),
    ("token-file", "TOKEN_FILE"),
    ("node-name", "NODE_NAME"),
    ("resolv-conf", "RESOLV_CONF"),
    ("data-dir", "DATA_DIR"),
];

type Flags = Vec<(String, String)>;

pub struct Options {
    pub program: Program,
    flags: Flags,
}

impl Options {
    pub fn load(program: Program, arguments: &[String]) -> Result<Self> {
        let variable = |name: &str| std::env::var(format!("{}_{name}", program.name().to_uppercase())).ok();
        let given = Self { program, flags: parse_arguments(program, arguments)? };
        let config = variable("CONFIG_FILE").or(given.get("config").map(Into::into));
        let texts = read_config(&config.map_or(program.config_dir().join("config.yaml"), PathBuf::from))?;
        given.underlay(&texts, variable)
    }

    fn underlay(self, config_texts: &[String], variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let mut flags: Flags =
            VARIABLES.iter().filter_map(|(flag, name)| Some((flag.to_string(), variable(name)?))).collect();
        for (key, value) in merge(config_texts)? {
            if is_known(self.program, &key) {
                flags.push((key, value));
            } else {
                log::warning(format!("Unknown flag --{key} found in config.yaml, skipping\n"));
            }
        }
        flags.extend(self.flags);
        match flags.iter().find(|(key, value)| is_in(SWITCHES, key) && parse_bool(value).is_none()) {
            Some((key, value)) => {
                Err(Error::Worded(format!("invalid boolean value {value:?} for -{key}: parse error")))
            }
            None => Ok(Self { program: self.program, flags }),
        }
    }

    pub fn all<'a>(&'a self, flag: &'a str) -> impl Iterator<Item = &'a str> {
        self.flags.iter().filter(move |(key, _)| key == flag).map(|(_, value)| value.as_str())
    }

    /// The last value, unless it is empty.
    pub fn get<'a>(&'a self, flag: &'a str) -> Option<&'a str> {
        self.all(flag).last().filter(|value| !value.is_empty())
    }

    pub fn is_on(&self, flag: &str) -> bool {
        self.get(flag).and_then(parse_bool) == Some(true)
    }

    /// A path under the agent's part of the data directory.
    pub fn agent_path(&self, path: &str) -> PathBuf {
        let default = format!("/var/lib/rancher/{}", self.program);
        Path::new(self.get("data-dir").unwrap_or(&default)).join("agent").join(path)
    }
}

fn is_in(list: &str, flag: &str) -> bool {
    list.split_whitespace().any(|known| known == flag)
}

fn is_known(program: Program, flag: &str) -> bool {
    let own = if program == Program::K3s { K3S_ONLY } else { RKE2_ONLY };
    [SWITCHES, VALUED, own].iter().any(|list| is_in(list, flag))
}

fn parse_bool(value: &str) -> Option<bool> {
    match value {
        "1" | "t" | "T" | "true" | "TRUE" | "True" => Some(true),
        "0" | "f" | "F" | "false" | "FALSE" | "False" => Some(false),
        _ => None,
    }
}

fn parse_arguments(program: Program, arguments: &[String]) -> Result<Flags> {
    let (mut flags, mut arguments) = (Flags::new(), arguments.iter());
    while let Some(argument) = arguments.next() {
        let argument = argument.trim_start_matches('-');
        let (name, inline) =
            argument.split_once('=').map_or((argument, None), |(name, value)| (name, Some(value)));
        let name = match name {
            "s" => "server",
            "t" => "token",
            "c" => "config",
            "d" => "data-dir",
            "i" => "node-ip",
            long => long,
        };
        if !is_known(program, name) {
            return Err(Error::Worded(format!("flag provided but not defined: -{name}")));
        }
        let value = inline.or(is_in(SWITCHES, name).then_some("true")).or_else(|| Some(arguments.next()?));
        let value = value.ok_or_else(|| Error::Worded(format!("flag needs an argument: -{name}")))?;
        flags.push((name.into(), value.into()));
    }
    Ok(flags)
}

fn read_config(main: &Path) -> Result<Vec<String>> {
    let is_yaml = |path: &PathBuf| {
        path.extension()
            .is_some_and(|end| end.eq_ignore_ascii_case("yaml") || end.eq_ignore_ascii_case("yml"))
    };
    let entries = fs::read_dir(format!("{}.d", main.display())).into_iter().flatten().flatten();
    let mut files: Vec<_> = entries.map(|entry| entry.path()).filter(is_yaml).collect();
    files.sort();
    files.insert(0, main.into());
    files.iter().filter(|file| file.is_file()).map(|file| Ok(fs::read_to_string(file)?)).collect()
}

/// `key` replaces what came before, and `key+` adds to it.
fn merge(texts: &[String]) -> Result<Flags> {
    let mut flags = Flags::new();
    for text in texts {
        let entries = serde_yaml::from_str::<Option<Mapping>>(text)
            .map_err(|error| Error::from(error).within("yaml"))?;
        for (key, value) in entries.unwrap_or_default() {
            let key = text_of(&key);
            let name = key.strip_suffix('+').unwrap_or(&key);
            if name == key {
                flags.retain(|(earlier, _)| earlier != name);
            }
            let values = value.as_sequence().map_or(std::slice::from_ref(&value), Vec::as_slice);
            flags.extend(values.iter().map(|value| (name.to_owned(), text_of(value))));
        }
    }
    Ok(flags)
}

fn text_of(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Bool(flag) => flag.to_string(),
        Value::Number(number) => number.to_string(),
        other => format!("{other:?}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn options(arguments: &[&str], files: &[&str]) -> Options {
        let owned = |texts: &[&str]| texts.iter().map(|text| text.to_string()).collect::<Vec<_>>();
        let flags = parse_arguments(Program::K3s, &owned(arguments)).unwrap();
        let variable =
            |name: &str| ["URL", "TOKEN", "NODE_NAME"].contains(&name).then(|| "variable".to_owned());
        Options { program: Program::K3s, flags }.underlay(&owned(files), variable).unwrap()
    }

    #[test]
    fn a_plus_appends_and_a_plain_key_discards() {
        let files = ["node-label: a=1\nnode-taint+: [x]", "", "node-label+: [b=2]\nnode-taint: [z]"];
        let options = options(&[], &files);
        assert_eq!(options.all("node-label").collect::<Vec<_>>(), ["a=1", "b=2"]);
        assert_eq!(options.all("node-taint").collect::<Vec<_>>(), ["z"]);
    }

    #[test]
    fn arguments_beat_files_and_files_beat_variables() {
        let options = options(&["--node-name", "argument"], &["node-name: file\nserver: file"]);
        let found = ["node-name", "server", "token"].map(|flag| options.get(flag));
        assert_eq!(found, [Some("argument"), Some("file"), Some("variable")]);
    }

    #[test]
    fn a_drop_in_turns_off_a_files_switch_but_not_an_arguments() {
        assert!(!options(&[], &["with-node-id: true", "with-node-id: false"]).is_on("with-node-id"));
        assert!(options(&["--with-node-id"], &["with-node-id: false"]).is_on("with-node-id"));
    }
}
