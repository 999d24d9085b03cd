//! A file's new content, and its difference from the old.

use diffy::{DiffOptions, Line};

use super::Reader;
use crate::faults::redact_settings;
use crate::host::{FileView, HostError, PRIVATE, PUBLIC};

const LARGEST_DIFF: usize = 16 << 10;

#[derive(Clone, Debug, PartialEq)]
pub struct FileChange {
    pub path: String,
    pub content: Vec<u8>,
    pub(super) mode: u32,
    pub read_by: Vec<Reader>,
    /// The digest of the content that the new one was made from. If that has changed since, nothing is written.
    pub(super) based_on: Option<String>,
    /// Its lines stand alone, so the change can be taken back from among later ones.
    pub(super) is_by_line: bool,
    pub(super) is_secret: bool,
}

impl FileChange {
    pub fn new(path: impl Into<String>, content: impl Into<Vec<u8>>, mode: u32) -> FileChange {
        let (path, content) = (path.into(), content.into());
        FileChange {
            path,
            content,
            mode,
            read_by: Vec::new(),
            based_on: None,
            is_by_line: false,
            is_secret: false,
        }
    }

    /// An edit of a file of lines, such as `fstab`. An absent file counts as empty.
    pub fn lines(
        files: &FileView,
        path: &str,
        edit: impl FnOnce(&str) -> String,
    ) -> Result<FileChange, HostError> {
        let old = files.read_bytes(path)?.unwrap_or_default();
        Ok(FileChange { is_by_line: true, ..FileChange::new(path, edited(&old, edit), PUBLIC).based_on(old) })
    }

    pub fn based_on(self, old: impl AsRef<[u8]>) -> FileChange {
        FileChange { based_on: Some(digest(old)), ..self }
    }

    pub fn read_by(mut self, reader: Reader) -> FileChange {
        self.read_by.push(reader);
        self
    }

    pub fn moved_to(self, path: &str) -> FileChange {
        FileChange { path: path.to_owned(), based_on: None, ..self }
    }

    /// Takes other users' access away.
    pub fn private(self) -> FileChange {
        FileChange { mode: PRIVATE, ..self }
    }

    /// The whole content is a secret, so there is no diff.
    pub fn secret(self) -> FileChange {
        FileChange { is_secret: true, ..self }
    }

    pub(super) fn diff(&self, old: Option<&[u8]>) -> Option<String> {
        let [before, after] =
            [old.unwrap_or_default(), &self.content].map(|it| redact_settings(&String::from_utf8_lossy(it)));
        let mut options = DiffOptions::new();
        options.set_original_filename(old.map_or("/dev/null", |_| &self.path).to_owned());
        let mut diff =
            options.set_modified_filename(self.path.clone()).create_patch(&before, &after).to_string();
        while diff.len() > LARGEST_DIFF {
            diff.pop();
        }
        (!self.is_secret).then_some(diff)
    }
}

pub fn digest(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA256, bytes.as_ref()))
}

/// Bytes of any ASCII-based encoding pass through unchanged.
pub(super) fn edited(bytes: &[u8], edit: impl FnOnce(&str) -> String) -> Vec<u8> {
    let one_char_per_byte: String = bytes.iter().copied().map(char::from).collect();
    edit(&one_char_per_byte).chars().map(|c| u8::try_from(c).unwrap_or(b'?')).collect()
}

/// Each run of changed lines, as its old and its new text.
pub(super) fn hunks(old: &[u8], new: &[u8]) -> Vec<(String, String)> {
    let patch = DiffOptions::new().set_context_len(0).create_patch_bytes(old, new);
    let sides = |hunk: &diffy::Hunk<'_, [u8]>| {
        let mut sides = (String::new(), String::new());
        for line in hunk.lines() {
            match line {
                Line::Delete(text) => sides.0.extend(text.iter().copied().map(char::from)),
                Line::Insert(text) => sides.1.extend(text.iter().copied().map(char::from)),
                Line::Context(_) => {}
            }
        }
        sides
    };
    patch.hunks().iter().map(sides).collect()
}

/// Puts back the old text of each hunk whose new text is still there.
pub(super) fn without_hunks(text: &str, hunks: &[(String, String)]) -> String {
    hunks.iter().filter(|(_, new)| !new.is_empty()).fold(text.to_owned(), |text, (old, new)| {
        let Some(at) = format!("\n{text}").find(&format!("\n{new}")) else { return text };
        let rest = &text[at + new.len()..];
        let lacks_newline =
            !old.is_empty() && !old.ends_with('\n') && new.ends_with('\n') && !rest.is_empty();
        format!("{}{old}{}{rest}", &text[..at], if lacks_newline { "\n" } else { "" })
    })
}
