//! Which file containerd's unit has it read.

use super::CONTAINERD;
use super::config::MAIN_FILE;
use crate::changes::{Change, FileChange, Reader};
use crate::host::{FileView, PUBLIC, unit_files};

/// The path, and the unit's variable that holds it, if one does.
pub fn main_file(files: &FileView) -> (String, Option<String>) {
    let [command, environment] =
        ["ExecStart", "Environment"].map(|key| unit_files::words(files, CONTAINERD, key));
    let given =
        unit_files::flag(&command, "--config").or(unit_files::flag(&command, "-c")).unwrap_or(MAIN_FILE);
    let variable = given.strip_prefix('$').map(|name| name.trim_matches(['{', '}']));
    let value_of =
        |name: &str| environment.iter().rev().find_map(|it| it.strip_prefix(name)?.strip_prefix('='));
    (variable.map_or(Some(given), value_of).unwrap_or(MAIN_FILE).to_owned(), variable.map(str::to_owned))
}

/// What puts an edit in force. A file under `/usr`, as on Flatcar, is the vendor's, so the unit is pointed at a copy.
pub fn in_force(files: &FileView, edit: FileChange) -> Vec<Change> {
    match main_file(files) {
        (path, Some(variable)) if path == edit.path && path.starts_with("/usr/") => {
            let text = format!("# Written by joinagent.\n[Service]\nEnvironment={variable}={MAIN_FILE}\n");
            let drop_in = FileChange::new(
                format!("/etc/systemd/system/{CONTAINERD}.d/90-joinagent-config.conf"),
                text,
                PUBLIC,
            );
            vec![
                edit.moved_to(MAIN_FILE).into(),
                drop_in.read_by(Reader::Systemd).read_by(Reader::Unit(CONTAINERD.to_owned())).into(),
            ]
        }
        _ => vec![edit.into()],
    }
}
