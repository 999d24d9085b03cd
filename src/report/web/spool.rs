//! Undelivered reports on disk. Each line stands alone, so damage costs only the lines that it hits.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::Mutex;

use super::queue::{Entry, MOST_BYTES};
use crate::host::{Files, PRIVATE, STATE_DIR};
use crate::report::off_thread;

pub const PATH: &str = "/var/lib/joinagent/reports/queue.jsonl";
const FORMAT: u32 = 1;
/// Room for the escapes, and for each line's own fields.
const LARGEST_FILE: usize = 4 * MOST_BYTES;

#[derive(Serialize, Deserialize)]
struct Line {
    format: u32,
    milestone: bool,
    done: BTreeSet<String>,
    document: String,
}

pub struct Spool {
    files: Files,
    /// Held by the thread that writes, which outlives a future that is dropped.
    turn: Arc<Mutex<()>>,
    is_failing: Cell<bool>,
}

impl Spool {
    pub fn new(files: &Files) -> Spool {
        Spool { files: files.clone(), turn: Arc::default(), is_failing: Cell::new(false) }
    }

    /// Only `machine`'s own: a clone finds its parent's here.
    pub fn load(&self, machine: &str) -> Vec<Entry> {
        let read = self.files.read_up_to(PATH, LARGEST_FILE).inspect_err(|error| tracing::warn!("{error}"));
        let bytes = read.ok().flatten().unwrap_or_default();
        let lines = || bytes.split(|byte| *byte == b'\n').filter(|line| !line.is_empty());
        let parse = |bytes| {
            let line: Line = serde_json::from_slice(bytes).ok()?;
            let document: Value = serde_json::from_str(&line.document).ok()?;
            (line.format == FORMAT && document["machine"] == machine).then(|| Entry {
                document: line.document.into(),
                is_milestone: line.milestone,
                done: line.done,
            })
        };
        let entries: Vec<Entry> = lines().filter_map(parse).collect();
        if let left_out @ 1.. = lines().count() - entries.len() {
            tracing::info!(
                "{left_out} lines of {PATH} are not sent: they are damaged, of another format, or another machine's"
            );
        }
        entries
    }

    /// A disk that is full or read-only costs nothing but the copy on it.
    pub async fn store(&self, entries: Vec<Entry>) {
        let turn = self.turn.clone().lock_owned().await;
        if entries.is_empty() && !self.files.exists(PATH) {
            return;
        }
        let line = |entry: Entry| {
            let line = Line {
                format: FORMAT,
                milestone: entry.is_milestone,
                done: entry.done,
                document: entry.document.to_string(),
            };
            serde_json::to_string(&line).unwrap_or_default() + "\n"
        };
        let (files, text) = (self.files.clone(), entries.into_iter().map(line).collect::<String>());
        let write = move || {
            let _turn = turn;
            if text.is_empty() {
                return files.remove(PATH);
            }
            if !files.exists(STATE_DIR) {
                files.create_dir(STATE_DIR, 0o700)?;
            }
            files.write(PATH, text, PRIVATE).map(drop)
        };
        let result = off_thread(PATH, write).await;
        if let (false, Err(error)) = (self.is_failing.replace(result.is_err()), result) {
            tracing::warn!("undelivered reports are kept only in memory: {error}");
        }
    }
}
