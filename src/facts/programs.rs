//! The distribution's programs: where they are, and what they print.

use std::os::unix::fs::MetadataExt;
use std::rc::Rc;

use semver::Version;

use super::{Facts, HeadStart, head_start};
use crate::faults::{Code, Fault, fault};
use crate::host::HostError;
use crate::host::programs::{self, Program};

impl Facts {
    /// The path of one of the distribution's programs.
    pub fn program(&self, name: &str) -> Option<String> {
        let chosen = self.settings.install.bin_dir.as_ref().map(|dir| format!("{}/{name}", dir.0));
        chosen
            .iter()
            .map(String::as_str)
            .chain([name])
            .find_map(|name| programs::find(&self.host.files, name))
    }

    /// A program's stdout, which stays valid while the program is unchanged.
    pub async fn output_of(&self, name: &str, arguments: &[&str]) -> Result<String, HostError> {
        let ask = async |path: &str| Program::new(&self.host.files, path, arguments)?.stdout().await;
        self.answer_of(name, &arguments.join(" "), "", ask).await
    }

    /// Asked anew each time.
    pub async fn current_output_of(&self, name: &str, arguments: &[&str]) -> Result<String, HostError> {
        let path = self.program(name).ok_or_else(|| HostError::NoProgram(name.to_owned()))?;
        Program::new(&self.host.files, &path, arguments)?.stdout().await
    }

    /// The latest answer to each question is kept, while the program and `input` are unchanged.
    /// `ask` is given the program's path.
    pub async fn answer_of(
        &self,
        name: &str,
        question: &str,
        input: &str,
        ask: impl AsyncFnOnce(&str) -> Result<String, HostError>,
    ) -> Result<String, HostError> {
        let files = &self.host.files;
        let path = self.program(name).ok_or_else(|| HostError::NoProgram(name.to_owned()))?;
        let question = format!("{name} {question}");
        let basis = format!("{question} {:?} {input}", self.fingerprint_of(name));
        // Checks that run side by side share one run.
        let answer = {
            let mut answers = self.cache.answers.borrow_mut();
            answers.retain(|asked, (then, _)| *asked != question || *then == basis);
            answers.entry(question).or_insert_with(|| (basis.clone(), Rc::default())).1.clone()
        };
        let obtain = async || {
            let given = match self.cache.head_start {
                Some(HeadStart::Give) => {
                    return head_start::give(files, &basis, async || ask(&path).await).await;
                }
                Some(HeadStart::Seal) => {
                    let output = ask(&path).await?;
                    return head_start::seal(files, &basis, &output).map(|()| output);
                }
                Some(HeadStart::Take) => head_start::take(files, &basis).await,
                None => None,
            };
            if let Some(output) = given { Ok(output) } else { ask(&path).await }
        };
        answer.get_or_try_init(obtain).await.cloned()
    }

    /// A program's path, size and time of change, which tell it from any other build.
    pub fn fingerprint_of(&self, name: &str) -> Option<String> {
        let path = self.program(name)?;
        let file = self.host.files.locate(&path).metadata().ok()?;
        Some(format!("{path} {} {}.{:09}", file.len(), file.mtime(), file.mtime_nsec()))
    }

    pub async fn version_of(&self, name: &str) -> Result<Version, Fault> {
        let noted = self.fingerprint_of(name).and_then(|it| self.cache.noted_versions.get(&it));
        if let Some(version) = noted.and_then(|text| parse_version(text)) {
            return Ok(version);
        }
        let arguments: &[&str] = if name == "kubeadm" { &["version", "-o", "short"] } else { &["--version"] };
        let output = self.output_of(name, arguments).await?;
        let unreadable = || {
            fault!(Code::Unknown, "{name} does not tell its version").evidence_lines(output.lines().take(2))
        };
        output.split_whitespace().find_map(parse_version).ok_or_else(unreadable)
    }
}

pub fn parse_version(text: &str) -> Option<Version> {
    Version::parse(text.strip_prefix('v').unwrap_or(text)).ok()
}
