//! Mends line breaks that were added or lost when a log was copied.

/// How many lines the rest of a message may take.
const LINES: u8 = 8;
/// No terminal is narrower, give or take a space that was trimmed.
const NARROWEST_TERMINAL: usize = 72;

/// A message that named no cause, in case the cause was wrapped onto the next lines.
#[derive(Default)]
pub struct Unfinished {
    /// A terminal breaks a line anywhere, and a web page or an editor in place of a space.
    glued: String,
    spaced: String,
    lines_left: u8,
}

impl Unfinished {
    pub fn begin(&mut self, line: &str) {
        // A pager's mark means that the rest is gone.
        self.lines_left = if line.trim_end().ends_with('>') { 0 } else { LINES };
        line.clone_into(&mut self.glued);
        line.clone_into(&mut self.spaced);
    }

    pub fn end(&mut self) {
        self.lines_left = 0;
    }

    /// Both readings of the message with this line added, if the line can be part of it.
    pub fn extend(&mut self, line: &str) -> Option<[String; 2]> {
        if self.lines_left == 0 || starts_message(line) {
            self.end();
            return None;
        }
        self.lines_left -= 1;
        self.glued.push_str(line);
        self.spaced.extend([" ", line]);
        Some([self.spaced.clone(), self.glued.clone()])
    }
}

fn starts_message(line: &str) -> bool {
    let line = line.trim_start();
    line.starts_with(['[', '$', '#', '{'])
        || ["level=", "INFO[", "WARN[", "ERRO[", "FATA["].iter().any(|mark| line.starts_with(mark))
}

/// Whether a logger's line is long enough for a terminal to have broken it.
pub fn may_be_wrapped(line: &str, has_time: bool) -> bool {
    has_time && line.len() >= NARROWEST_TERMINAL
}

/// Whether the line ends inside a logger's quoted field.
pub fn breaks_off(line: &str) -> bool {
    let bytes = line.as_bytes();
    let last = memchr::memrchr_iter(b'"', bytes).find(|&at| !bytes[..at].ends_with(b"\\"));
    last.is_some_and(|at| [" msg=", " err=", " error="].iter().any(|key| line[..at].ends_with(key)))
}

/// Splits kubeadm's messages where they share a line, so that a warning is not read as an error.
pub fn run_together(line: &str) -> Vec<&str> {
    let starts = ["[WARNING ", "[ERROR ", "error execution phase"];
    let mut cuts: Vec<usize> = starts.iter().flat_map(|s| line.match_indices(s)).map(|(at, _)| at).collect();
    cuts.extend([0, line.len()]);
    cuts.sort_unstable();
    cuts.dedup();
    cuts.windows(2).map(|cut| &line[cut[0]..cut[1]]).collect()
}
