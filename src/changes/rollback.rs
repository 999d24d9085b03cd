//! Takes back all that has changed since a checkpoint. The ledger cannot: it knows a file as it was at first, not as it was last.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;

use super::{Applier, Ledger, Listing, Reader};
use crate::faults::Fault;
use crate::host::{HostError, PRIVATE, RUN_DIR};

/// It holds secrets, and stays in memory.
#[derive(Default)]
pub(super) struct Checkpoint {
    pub made: Vec<Listing>,
    pub readers: Vec<Reader>,
    /// Content and mode; `None` for a file that was not there.
    files: BTreeMap<String, Option<(Vec<u8>, u32)>>,
    ledger: Vec<Listing>,
}

impl Applier {
    pub fn set_checkpoint(&self) -> Result<(), Fault> {
        let ledger = Ledger::load(&self.host.files)?.entries.into_iter().map(|it| it.listing).collect();
        self.checkpoint.replace(Some(Checkpoint { ledger, ..Checkpoint::default() }));
        Ok(())
    }

    pub fn made_since_checkpoint(&self) -> Vec<Listing> {
        self.checkpoint.borrow().iter().flat_map(|it| it.made.clone()).collect()
    }

    /// Called before a file is written or removed.
    pub(super) fn remember(&self, path: &str) -> Result<(), HostError> {
        let (files, mut checkpoint) = (&self.host.files, self.checkpoint.borrow_mut());
        if let Some(checkpoint) =
            checkpoint.as_mut().filter(|it| !it.files.contains_key(path) && !path.starts_with(RUN_DIR))
        {
            let mode = files.locate(path).metadata().map_or(PRIVATE, |it| it.mode() & 0o7777);
            checkpoint.files.insert(path.to_owned(), files.read_bytes(path)?.map(|content| (content, mode)));
        }
        Ok(())
    }

    /// Returns the units that read the files.
    pub async fn roll_back(&self) -> Result<Vec<String>, Fault> {
        let Some(Checkpoint { readers, files, ledger, .. }) = self.checkpoint.take() else {
            return Ok(Vec::new());
        };
        self.take_back(|it| it.listing.kind == "sysctl" && !ledger.contains(&it.listing)).await?;
        self.notify(&readers)?;
        for (path, original) in files {
            match original {
                Some((content, mode)) => self.write(&path, content, mode).await?,
                None => self.remove(&path).await?,
            }
        }
        self.reload().await?;
        Ok(readers
            .into_iter()
            .filter_map(|it| if let Reader::Unit(unit) = it { Some(unit) } else { None })
            .collect())
    }
}
