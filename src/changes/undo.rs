//! How each change is taken back. What somebody else has edited since is spared.

use std::net::IpAddr;
use std::os::unix::fs::MetadataExt;

use serde::{Deserialize, Serialize};

use super::file::{digest, edited, hunks, without_hunks};
use super::{Applier, Change, FileChange, Reader, is_masked};
use crate::host::programs::Program;
use crate::host::{FileView, HostError, PUBLIC};

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Undo {
    File(FileUndo),
    MoveBack { from: String },
    Unmask,
    Kernel { path: String, old: String, new: String },
    Route { gateway: IpAddr },
    Mtu { old: u32, new: u32 },
    LinkDns,
    SwapOn,
    Enable,
    Disable,
    Run(Vec<String>),
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct FileUndo {
    /// `None` if joinagent made the file.
    pub backup: Option<Backup>,
    /// Digests of the new content, and of any own one that it replaced: a write may have been cut short.
    pub written: Vec<String>,
    pub hunks: Option<Vec<(String, String)>>,
    /// The topmost directory that was made for it.
    pub new_dir: Option<String>,
    pub read_by: Vec<Reader>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Backup {
    pub path: String,
    pub digest: String,
    pub mode: u32,
}

impl Backup {
    pub fn of(files: &FileView, original: &str, path: String, content: &[u8]) -> Backup {
        let mode = files.locate(original).metadata().map_or(PUBLIC, |it| it.mode() & 0o7777);
        Backup { path, digest: digest(content), mode }
    }

    /// `None` if it is gone, or its slot has been reused.
    pub fn content(&self, files: &FileView) -> Option<Vec<u8>> {
        files.read_bytes(&self.path).ok()?.filter(|content| digest(content) == self.digest)
    }
}

impl FileUndo {
    pub fn new(files: &FileView, file: &FileChange, old: Option<&[u8]>, backup: Option<Backup>) -> FileUndo {
        let mut dirs = file.path.match_indices('/').map(|(end, _)| &file.path[..end]);
        FileUndo {
            backup,
            written: vec![digest(&file.content)],
            hunks: file.is_by_line.then(|| hunks(old.unwrap_or_default(), &file.content)),
            new_dir: dirs.find(|dir| !files.exists(dir)).map(str::to_owned),
            read_by: file.read_by.clone(),
        }
    }

    pub fn is_original(&self, content: Option<&[u8]>) -> bool {
        content.map(digest).as_ref() == self.backup.as_ref().map(|it| &it.digest)
    }

    pub fn is_ours(&self, content: Option<&[u8]>) -> bool {
        content.is_some_and(|it| self.written.contains(&digest(it)))
    }
}

impl Undo {
    /// For every change but a file's. `None` where there is nothing to put back.
    pub fn of(change: &Change, files: &FileView) -> Option<Undo> {
        Some(match change {
            Change::SetAside { to, .. } => Undo::MoveBack { from: to.clone() },
            Change::Mask(_) => Undo::Unmask,
            Change::Route { gateway, .. } => Undo::Route { gateway: *gateway },
            Change::Mtu { link, mtu } => Undo::Mtu { old: link.mtu, new: *mtu },
            Change::LinkDns { .. } => Undo::LinkDns,
            Change::SwapOff(_) => Undo::SwapOn,
            Change::Set { undo, .. } => Undo::Run(undo.clone()),
            Change::Enable { .. } => Undo::Disable,
            Change::Disable { .. } => Undo::Enable,
            _ => {
                let (path, new) = change.kernel_setting()?;
                Undo::Kernel { old: files.peek(&path)?, path, new: new.to_owned() }
            }
        })
    }
}

impl Applier {
    /// Says whether all of it was put back. Doing it twice does no harm.
    pub(super) async fn undo(&self, target: &str, undo: &Undo) -> Result<bool, HostError> {
        let (host, files, unit) = (&self.host, &self.host.files, target.to_owned());
        match undo {
            Undo::File(file) => return self.restore(target, file).await,
            Undo::Kernel { path, old, new } => match files.peek(path) {
                Some(current) if current == *new => self.poke(path, old)?,
                current => return Ok(current.as_ref() == Some(old)),
            },
            Undo::MoveBack { from } if files.has_entry(target) => return Ok(!files.has_entry(from)),
            Undo::MoveBack { from } if files.has_entry(from) => self.rename(from, target).await?,
            _ if self.is_dry() => {}
            Undo::Unmask if is_masked(files, target) => {
                self.notify(&[Reader::Systemd])?;
                self.remove(target).await?
            }
            Undo::Route { gateway } => {
                if host.network.view().await?.default_routes.iter().any(|it| it.ours_via == Some(*gateway)) {
                    host.network.remove_default_route(*gateway).await?;
                }
            }
            Undo::Mtu { old, new } => match host.network.view().await?.link_named(target) {
                Some(link) if link.mtu == *new => host.network.set_mtu(link.index, *old).await?,
                link => return Ok(link.is_none_or(|link| link.mtu == *old)),
            },
            Undo::LinkDns => {
                if let Some(link) = host.network.view().await?.link_named(target) {
                    host.systemd.revert_link_dns(link.index).await?;
                }
            }
            Undo::SwapOn
                if !files.read("/proc/swaps")?.unwrap_or_default().contains(&format!("{target} ")) =>
            {
                let swapon = async { Program::new(files, "swapon", &[target])?.stdout().await };
                return Ok(swapon.await.is_ok());
            }
            Undo::Run(words) => return Ok(self.perform(&Change::Run(words.clone())).await.is_ok()),
            Undo::Enable | Undo::Disable if !host.systemd.unit(target).await?.is_switchable() => {
                return Ok(false);
            }
            Undo::Enable => self.perform(&Change::Enable { unit, reloads: true }).await?,
            Undo::Disable => self.perform(&Change::Disable { unit, reloads: true }).await?,
            Undo::MoveBack { .. } | Undo::Unmask | Undo::SwapOn => {}
        }
        Ok(true)
    }

    async fn restore(&self, path: &str, undo: &FileUndo) -> Result<bool, HostError> {
        let files = &self.host.files;
        let current = files.read_bytes(path)?;
        let original = undo.backup.as_ref().map(|it| it.content(files));
        let content = match (original, &undo.hunks, current.as_deref()) {
            (.., current) if undo.is_original(current) => current.map(<[u8]>::to_vec),
            (None, _, current) if undo.is_ours(current) => None,
            (Some(Some(original)), _, current) if undo.is_ours(current) => Some(original),
            (_, Some(hunks), Some(current)) => Some(edited(current, |text| without_hunks(text, hunks))),
            _ => return Ok(false),
        };
        if content != current {
            self.notify(&undo.read_by)?;
            match content.clone() {
                Some(content) => self.write(path, content, PUBLIC).await?,
                None => self.remove(path).await?,
            }
        }
        if !self.is_dry() && undo.is_original(content.as_deref()) {
            undo.backup.iter().try_for_each(|backup| files.set_mode(path, backup.mode))?;
            let made = path.rmatch_indices('/').map(|(end, _)| &path[..end]);
            // Only an empty one goes.
            made.filter(|dir| undo.new_dir.as_ref().is_some_and(|top| dir.starts_with(top)))
                .for_each(|dir| drop(std::fs::remove_dir(files.locate(dir))));
        }
        Ok(content != current || undo.is_original(content.as_deref()))
    }
}
