//! Asks the sources that take a mount or a program, and keeps their answers for the rest of the boot.

use serde::{Deserialize, Serialize};

use super::seed::{Seed, SeedError};
use super::{candidates, delivery, drive, guestinfo};
use crate::faults::{Code, Fault, fault};
use crate::host::{FileView, Files, HostError, PRIVATE, PUBLIC, vmware};
use crate::lifecycle::naming::Candidate;

const DIR: &str = "/run/joinagent/platform";
pub const PRIVATE_DIR: &str = "/run/joinagent/platform/private";
pub const GUESTINFO_LAYER: &str = "/run/joinagent/platform/private/guestinfo.joinagent.config";

#[derive(Debug, thiserror::Error)]
pub enum SourceError {
    #[error(transparent)]
    Unreadable(#[from] HostError),
    #[error(transparent)]
    Invalid(#[from] SeedError),
}

pub struct Source {
    file: &'static str,
    title: &'static str,
    documents: [&'static str; 3],
}

pub const DRIVE: Source = Source {
    file: "drive.json",
    title: "the cloud-init drive",
    documents: ["the drive's meta-data", "the drive's user-data", "the drive's vendor-data"],
};
pub const GUESTINFO: Source = Source {
    file: "guestinfo.json",
    title: "VMware's guestinfo",
    documents: ["guestinfo.metadata", "guestinfo.userdata", "guestinfo.vendordata"],
};

/// It holds no secret.
#[derive(Default, Serialize, Deserialize)]
struct Answer {
    names: [Option<String>; 3],
    warnings: Vec<Fault>,
    failure: Option<Fault>,
}

#[derive(Clone, Copy)]
pub struct Circumstances {
    /// Then the drive and `write_files` are left to it.
    pub has_cloud_init: bool,
    /// Then a failure is not tried again, and cloud-init's files count as delivered.
    pub is_joined: bool,
}

#[derive(Default)]
pub struct Gathered {
    pub warnings: Vec<Fault>,
    /// Of the first source that is there and has not answered.
    pub failure: Option<Fault>,
    /// Whether a source was asked just now, so that the layers may have changed.
    pub is_new: bool,
}

pub async fn gather(files: &Files, circumstances: Circumstances) -> Gathered {
    let mut gathered = Gathered::default();
    let device = drive::device(files).filter(|_| !circumstances.has_cloud_init);
    if let Some(device) = &device {
        let ask = async || deliver(files, drive::read(files, device).await?, circumstances);
        DRIVE.consult(files, circumstances, ask, &mut gathered).await;
    }
    if vmware::is_present(files) {
        let ask = async || {
            match guestinfo::config(files).await? {
                config if config.is_empty() => files.remove(GUESTINFO_LAYER)?,
                config => drop(files.write(GUESTINFO_LAYER, config, PRIVATE)?),
            }
            let seed = guestinfo::seed(files).await;
            if !circumstances.has_cloud_init && device.is_none() {
                return deliver(files, seed?, circumstances);
            }
            match seed {
                // The files come another way, so what is wrong with them is not ours to judge.
                Err(SourceError::Invalid(_)) => Ok(Seed::default()),
                seed => Ok(Seed { names: seed?.names, ..Seed::default() }),
            }
        };
        GUESTINFO.consult(files, circumstances, ask, &mut gathered).await;
    }
    gathered
}

fn deliver(files: &Files, mut seed: Seed, circumstances: Circumstances) -> Result<Seed, SourceError> {
    seed.notes.extend(delivery::deliver(files, &seed.files, circumstances.is_joined)?);
    Ok(seed)
}

impl Source {
    pub fn names(&self, files: &FileView) -> Vec<Candidate> {
        candidates(files, self.documents.into_iter().zip(self.kept(files).unwrap_or_default().names))
    }

    fn path(&self) -> String {
        format!("{DIR}/{}", self.file)
    }

    fn kept(&self, files: &FileView) -> Option<Answer> {
        serde_json::from_str(&files.peek(&self.path())?).ok()
    }

    async fn consult(
        &self,
        files: &Files,
        circumstances: Circumstances,
        ask: impl AsyncFnOnce() -> Result<Seed, SourceError>,
        gathered: &mut Gathered,
    ) {
        let kept = self.kept(files).filter(|it| it.failure.is_none() || circumstances.is_joined);
        gathered.is_new |= kept.is_none();
        let answer = match kept {
            Some(answer) => answer,
            None => {
                self.ask_and_keep(files, ask).await.unwrap_or_else(|error| self.answer(Err(error.into())))
            }
        };
        gathered.warnings.extend(answer.warnings);
        gathered.failure = gathered.failure.take().or(answer.failure);
    }

    async fn ask_and_keep(
        &self,
        files: &Files,
        ask: impl AsyncFnOnce() -> Result<Seed, SourceError>,
    ) -> Result<Answer, HostError> {
        files.create_dir(DIR, 0o755)?;
        files.create_dir(PRIVATE_DIR, 0o700)?;
        let answer = self.answer(ask().await);
        files.write(&self.path(), serde_json::json!(answer).to_string(), PUBLIC)?;
        Ok(answer)
    }

    fn answer(&self, result: Result<Seed, SourceError>) -> Answer {
        let invalid = |cause: String| {
            fault!(Code::ConfigInvalid, "{}: {cause}", self.title)
                .remedy("Correct the VM's data on the hypervisor, then stop and start the VM.")
        };
        let failure = match result {
            Ok(Seed { names, notes, .. }) => {
                return Answer { names, warnings: notes.into_iter().map(invalid).collect(), failure: None };
            }
            Err(SourceError::Invalid(error)) => invalid(error.to_string()),
            Err(SourceError::Unreadable(error)) => {
                fault!(Code::FirstBootIncomplete, "{} cannot be taken in: {error}", self.title)
                    .remedy("Remove the cause, or give name and cluster yourself")
                    .see("joinagent join --name NAME ...")
            }
        };
        Answer { failure: Some(failure), ..Answer::default() }
    }
}
