//! The distribution's programs: where they are, what they print, and when they need a restart.

use std::rc::Rc;

use semver::Version;

use super::{Job, head_start};
use crate::faults::{Code, Fault};
use crate::host::programs::{self, Program};
use crate::host::{HostError, PRIVATE, RUN_DIR, kernel};

impl Job {
    /// The path of one of the distribution's programs.
    pub fn program(&self, name: &str) -> Option<String> {
        let chosen = self.settings.install.bin_dir.as_ref().map(|dir| format!("{}/{name}", dir.0));
        chosen
            .iter()
            .map(String::as_str)
            .chain([name])
            .find_map(|name| programs::find(&self.host.files, name))
    }

    /// A program's stdout, which stays valid while the program and `inputs` are unchanged.
    pub async fn output_of(
        &self,
        name: &str,
        arguments: &[&str],
        inputs: &[String],
    ) -> Result<String, HostError> {
        let files = &self.host.files;
        let path = self.program(name).ok_or_else(|| HostError::NoProgram(name.to_owned()))?;
        let modified = |path: &String| files.locate(path).metadata().and_then(|it| it.modified()).ok();
        let times: Vec<_> = inputs.iter().chain([&path]).map(modified).collect();
        let key = format!("{path} {arguments:?}");
        let command = format!("{key} {times:?}");
        // Checks that run side by side share one run.
        let output = {
            let mut outputs = self.memory.outputs.borrow_mut();
            outputs.retain(|command, (then, _)| *command != key || *then == times);
            outputs.entry(key).or_insert_with(|| (times, Rc::default())).1.clone()
        };
        let run = async || Program::new(files, &path, arguments)?.stdout().await;
        let obtain = async || {
            if self.memory.is_head_start.get() {
                return head_start::give(files, &command, run).await;
            }
            match head_start::take(files, &command).await {
                Some(output) => Ok(output),
                None => run().await,
            }
        };
        output.get_or_try_init(obtain).await.cloned()
    }

    pub async fn version_of(&self, name: &str) -> Result<Version, Fault> {
        let arguments: &[&str] = if name == "kubeadm" { &["version", "-o", "short"] } else { &["--version"] };
        let output = self.output_of(name, arguments, &[]).await?;
        let unreadable = || {
            Fault::new(Code::Unknown, format!("{name} does not tell its version"))
                .evidence_lines(output.lines().take(2))
        };
        output.split_whitespace().find_map(parse_version).ok_or_else(unreadable)
    }

    /// Writes a file that `unit` reads only when it starts, and notes the need for a restart.
    pub fn write_for(&self, unit: &str, path: &str, content: &str, mode: u32) -> Result<(), HostError> {
        if !self.holds(path, content) {
            self.note_restart(unit)?;
            self.host.files.write(path, content, mode)?;
        }
        Ok(())
    }

    pub fn holds(&self, path: &str, content: &str) -> bool {
        self.host.files.read(path).is_ok_and(|text| text.as_deref() == Some(content))
    }

    /// Noted before the edit, so that a crash between the two loses no restart.
    pub fn note_restart(&self, unit: &str) -> Result<(), HostError> {
        self.host
            .files
            .write(&Job::restart_note(unit), kernel::uptime().as_nanos().to_string(), PRIVATE)
            .map(drop)
    }

    pub fn restart_note(unit: &str) -> String {
        format!("{RUN_DIR}/restart/{unit}")
    }
}

pub fn parse_version(text: &str) -> Option<Version> {
    Version::parse(text.strip_prefix('v').unwrap_or(text)).ok()
}
