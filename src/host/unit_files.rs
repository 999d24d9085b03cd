//! Units as their files say, which also works on an image, and before systemd has reloaded them.

use std::collections::BTreeMap;

use super::FileView;

/// The first has precedence.
const DIRS: [&str; 5] = [
    "/etc/systemd/system",
    "/run/systemd/system",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
];

/// The unit's file and its drop-ins, in the order in which they are read.
pub fn paths(files: &FileView, unit: &str) -> Vec<String> {
    let drop_ins = DIRS
        .iter()
        .rev()
        .flat_map(|dir| files.list(&format!("{dir}/{unit}.d")))
        .filter(|it| it.ends_with(".conf"));
    let by_name =
        BTreeMap::from_iter(drop_ins.map(|path| (path.rsplit('/').next().map(str::to_owned), path)));
    let main = DIRS.iter().map(|dir| format!("{dir}/{unit}")).find(|path| files.exists(path));
    main.into_iter().chain(by_name.into_values()).collect()
}

/// The words of a setting, from the unit and its drop-ins.
pub fn words(files: &FileView, unit: &str, key: &str) -> Vec<String> {
    let mut words = Vec::new();
    for text in paths(files, unit).iter().filter_map(|path| files.read(path).ok()?) {
        let text = text.replace("\r\n", "\n").replace("\\\n", " ");
        for (_, value) in
            text.lines().filter_map(|line| line.split_once('=')).filter(|(name, _)| name.trim() == key)
        {
            match value.trim() {
                "" => words.clear(),
                value => words.extend(shlex::split(value).unwrap_or_default()),
            }
        }
    }
    words
}

/// The last value of a flag, as `--flag value` or `--flag=value`.
pub fn flag<'a>(words: &'a [String], flag: &str) -> Option<&'a str> {
    words.iter().enumerate().rev().find_map(|(index, word)| match word.strip_prefix(flag)? {
        "" => words.get(index + 1).map(String::as_str),
        rest => rest.strip_prefix('='),
    })
}

/// Whether systemd starts the unit again whenever it is stopped.
pub fn is_upheld(files: &FileView, unit: &str) -> bool {
    words(files, "multi-user.target", "Upholds").iter().any(|it| it == unit)
        || DIRS.iter().any(|dir| files.has_entry(&format!("{dir}/multi-user.target.upholds/{unit}")))
}
