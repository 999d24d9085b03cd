//! Writes the files that user-data brings, once for each machine and content.

use std::collections::BTreeMap;

use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

use super::user_data::{File, OWN_DIR};
use crate::host::{Files, HostError, PRIVATE};
use crate::lifecycle::identity::MachineIdentity;
use crate::state;

const RECORD: &str = "/var/lib/joinagent/delivered.json";

#[derive(Default, Serialize, Deserialize)]
struct Record {
    machine: MachineIdentity,
    /// A digest of what was last delivered to each path.
    files: BTreeMap<String, String>,
}

/// Gives a note for each file that was refused.
pub fn deliver(files: &Files, wanted: &[File], is_joined: bool) -> Result<Vec<String>, HostError> {
    let machine = super::identity(files);
    // Without a record the files are written again, and any edit is kept as a backup.
    let earlier = state::read::<Record>(files, RECORD, "").ok().flatten();
    let own = earlier.filter(|it| it.machine == machine || it.machine.matches(&machine));
    // cloud-init brought them, and has been turned off since.
    let came_another_way = is_joined && own.is_none() && files.exists("/var/lib/cloud/instance");
    let (mut record, mut notes) = (own.unwrap_or(Record { machine, ..Record::default() }), Vec::new());
    for file in wanted {
        let mark = format!("{:o} {}", file.mode, hex::encode(digest(&SHA256, &file.content)));
        if record.files.get(&file.path) == Some(&mark) {
            continue;
        }
        let below = file.path.strip_prefix(OWN_DIR).unwrap_or_default().trim_start_matches('/');
        if files.locate(&file.path) != files.locate(OWN_DIR).join(below) {
            notes.push(format!("{} is refused: it leads through a symbolic link", file.path));
            continue;
        }
        if !came_another_way {
            write(files, file)?;
        }
        record.files.insert(file.path.clone(), mark);
    }
    state::write(files, RECORD, &state::text(&record))?;
    Ok(notes)
}

fn write(files: &Files, file: &File) -> Result<(), HostError> {
    let mut content =
        if file.is_appended { files.read_bytes(&file.path)?.unwrap_or_default() } else { Vec::new() };
    // A delivery that was cut short, or a parent's, may have appended it already.
    if !content.ends_with(&file.content) {
        content.extend(&file.content);
    }
    files.rewrite(&file.path, content, PRIVATE)?;
    files.set_mode(&file.path, file.mode)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::fake::Scratch;

    #[test]
    fn a_record_of_format_1_opens_whole_and_still_protects_an_edit() {
        let stored = include_str!("../../tests/fixtures/delivered-format-1.json");
        let (uuid, path) = ("0a1b2c3d-1111-4222-8333-444455556666", "/etc/joinagent/token");
        let Record { machine, files } = serde_json::from_str(stored).unwrap();
        let macs = vec!["52:54:00:00:00:01".to_owned(), "52:54:00:00:00:02".to_owned()];
        assert_eq!(machine, MachineIdentity::new(Some(uuid), macs));
        let mark = "600 a7937b64b8caa58f03721bb6bacf5c78cb235febe0e70b1b84cd99541461a08e";
        assert_eq!(files, BTreeMap::from([(path.to_owned(), mark.to_owned())]));

        let scratch = Scratch::new();
        scratch.write("/var/lib/joinagent/delivered.json", stored);
        scratch.write("/sys/class/dmi/id/product_uuid", uuid);
        scratch.write(path, "edited");
        let file = File { path: path.to_owned(), content: "first".into(), mode: 0o600, is_appended: false };
        deliver(&scratch.host.files, &[file], false).unwrap();
        assert_eq!(scratch.read(path), "edited");
        assert!(scratch.read(RECORD).contains("\"format\": 1"));
    }
}
