//! Makes changes and takes them back. Each is in the ledger before it is made.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use serde::Serialize;

use super::ledger::{self, Entry, Ledger, Listing};
use super::rollback::Checkpoint;
use super::undo::{Backup, FileUndo, Undo};
use super::{Change, FileChange, Reader, digest};
use crate::faults::{Code, Fault, fault};
use crate::host::programs::Program;
use crate::host::systemd::{UNIT_TIMEOUT, Verb};
use crate::host::{Files, Host, HostError, PRIVATE, RUN_DIR, STATE_DIR, cgroups, mounts};
use crate::state::{self, notes};

const USUAL_START: Duration = Duration::from_secs(5);
const PROGRAM_TIMEOUT: Duration = Duration::from_secs(600);
const RESOLVED: &str = "systemd-resolved.service";

/// Who asks for a change, and why. See [`Entry`].
pub struct Origin<'a> {
    pub owner: &'a str,
    pub code: &'a str,
    pub inputs: Option<String>,
}

impl<'a> Origin<'a> {
    /// A step of the join.
    pub fn step(owner: &'a str, code: &'a str) -> Origin<'a> {
        Origin { owner, code, inputs: None }
    }
}

pub struct Applier {
    pub host: Host,
    /// In a dry run, what would have been done. Files then change only in `host`'s view of them.
    planned: Option<RefCell<Vec<Listing>>>,
    busy: Rc<()>,
    pub(super) checkpoint: RefCell<Option<Checkpoint>>,
}

impl Applier {
    pub fn new(host: &Host) -> Applier {
        Applier { host: host.clone(), planned: None, busy: Rc::default(), checkpoint: None.into() }
    }

    pub fn dry(host: &Host) -> Applier {
        Applier { planned: Some(RefCell::default()), ..Applier::new(&host.fork()) }
    }

    pub fn is_dry(&self) -> bool {
        self.planned.is_some()
    }

    pub fn planned(&self) -> Vec<Listing> {
        self.planned.iter().flat_map(|it| it.borrow().clone()).collect()
    }

    /// While the result lives, an edit of the configuration does not cut the work short.
    pub fn hold_off_interruptions(&self) -> Rc<()> {
        self.busy.clone()
    }

    pub fn is_interruptible(&self) -> bool {
        Rc::strong_count(&self.busy) == 1
    }

    /// Saves the ledger, so that what is written from here on is not taken for an earlier release's.
    pub async fn open_ledger(&self) -> Result<Ledger, Fault> {
        let ledger = Ledger::load(&self.host.files)?;
        self.save(ledger::PATH, &ledger).await?;
        Ok(ledger)
    }

    pub async fn apply(&self, origin: &Origin<'_>, mut changes: Vec<Change>) -> Result<(), Fault> {
        let (_uninterrupted, files) = (self.hold_off_interruptions(), &self.host.files);
        changes.retain(|change| !change.is_in_place(files));
        if changes.is_empty() {
            return Ok(());
        }
        let (mut ledger, mut steps) = (Ledger::load(files)?, Vec::new());
        for change in &changes {
            steps.push((change, ledger.clone()));
            self.enter(origin, change, &mut ledger).await?;
        }
        self.save(ledger::PATH, &ledger).await?;
        for (change, ledger_without) in steps {
            if let Err(error) = self.perform(change).await {
                self.save(ledger::PATH, &ledger_without).await?;
                return Err(error.into());
            }
        }
        Ok(self.reload().await?)
    }

    /// For what leaves nothing behind, and so has no place in the ledger.
    pub async fn clean_up(&self, code: &str, changes: Vec<Change>) -> Result<(), HostError> {
        for change in changes {
            self.perform(&change).await?;
            self.list(Listing::of(code, &change, None));
        }
        Ok(())
    }

    /// Takes back the chosen entries, newest first, and says of each what became of it.
    pub async fn take_back(&self, is_chosen: impl Fn(&Entry) -> bool) -> Result<Vec<String>, Fault> {
        let _uninterrupted = self.hold_off_interruptions();
        let (mut ledger, mut chosen, mut told) = (Ledger::load(&self.host.files)?, Vec::new(), Vec::new());
        for (index, entry) in ledger.entries.iter().enumerate() {
            // An edit of a structured file goes with the one that it was made on. Its check makes it again.
            let is_on_top = matches!(&entry.undo, Some(Undo::File(it)) if it.hunks.is_none())
                && chosen.iter().any(|&it: &usize| ledger.entries[it].listing.target == entry.listing.target);
            chosen.extend((entry.can_be_taken_back() && (is_chosen(entry) || is_on_top)).then_some(index));
        }
        for index in chosen.into_iter().rev() {
            let Entry { listing, undo: Some(undo), .. } = ledger.entries.remove(index) else { continue };
            let summary = format!("take back: {}", listing.summary);
            told.push(match self.undo(&listing.target, &undo).await? {
                true => format!("took back: {}", listing.summary),
                false => format!("left {} as it is: something else has changed it since", listing.target),
            });
            self.list(Listing { summary, diff: None, ..listing });
            self.save(ledger::PATH, &ledger).await?;
        }
        self.reload().await?;
        Ok(told)
    }

    fn list(&self, listing: Listing) {
        self.checkpoint.borrow_mut().iter_mut().for_each(|it| it.made.push(listing.clone()));
        let mut planned = self.planned.as_ref().map(RefCell::borrow_mut);
        planned.take_if(|it| !it.contains(&listing)).into_iter().for_each(|mut it| it.push(listing.clone()));
    }

    /// A change that is made again keeps its first entry, which knows how things were at first.
    async fn enter(&self, origin: &Origin<'_>, change: &Change, ledger: &mut Ledger) -> Result<(), Fault> {
        let mut listing = Listing::of(origin.code, change, None);
        let is_same = |old: &Entry| {
            let Listing { code, kind, target, summary, .. } = &listing;
            let is_alike =
                (&old.listing.kind, &old.listing.target) == (kind, target) && old.owner == origin.owner;
            is_alike
                && (old.listing.summary == *summary || kind != "unit")
                && (old.listing.code == *code || old.listing.diff.is_none())
        };
        let mut earlier = ledger.entries.iter().rposition(is_same);
        let mut undo = Undo::of(change, &self.host.files);
        match (change, earlier.and_then(|it| ledger.entries[it].undo.clone()), &mut undo) {
            (Change::File(file), old, _) => {
                let old = if let Some(Undo::File(old)) = old { Some(old) } else { None };
                let (file_undo, diff, is_continued) = self.prepare(file, old).await?;
                (undo, listing.diff) = (Some(Undo::File(file_undo)), diff);
                // Once somebody else has written the file, only lines of the earlier change can be left of it.
                let is_gone = |index: &usize| !ledger.entries[*index].has_lines_in(&self.host.files);
                earlier.take_if(|_| !is_continued).filter(is_gone).map(|index| ledger.entries.remove(index));
            }
            (_, Some(Undo::Kernel { old: first, .. }), Some(Undo::Kernel { old, .. })) => *old = first,
            (_, Some(Undo::Mtu { old: first, .. }), Some(Undo::Mtu { old, .. })) => *old = first,
            _ => {}
        }
        self.list(match change {
            // The ledger's diff is from the file as it was at first.
            Change::File(file) if self.checkpoint.borrow().is_some() => Listing {
                diff: file.diff(self.host.files.read_bytes(&file.path)?.as_deref()),
                ..listing.clone()
            },
            _ => listing.clone(),
        });
        let entry = Entry { owner: origin.owner.to_owned(), inputs: origin.inputs.clone(), listing, undo };
        match earlier {
            Some(index) => ledger.entries[index] = entry,
            None => ledger.entries.push(entry),
        }
        Ok(())
    }

    /// Backs the file up, unless it holds what `earlier` wrote: an old token of ours is nothing to keep.
    async fn prepare(
        &self,
        file: &FileChange,
        earlier: Option<FileUndo>,
    ) -> Result<(FileUndo, Option<String>, bool), Fault> {
        let files = &self.host.files;
        let current = files.read_bytes(&file.path)?;
        if file.based_on.as_ref().is_some_and(|it| *it != digest(current.as_deref().unwrap_or_default())) {
            return Err(fault!(Code::Unknown, "something else is writing {}", file.path));
        }
        if let Some(earlier) = earlier.filter(|it| it.is_ours(current.as_deref())) {
            let original = earlier.backup.as_ref().and_then(|it| it.content(files));
            let mut undo = FileUndo::new(files, file, original.as_deref(), earlier.backup);
            undo.new_dir = earlier.new_dir;
            undo.written.extend(current.map(digest));
            return Ok((undo, file.diff(original.as_deref()), true));
        }
        let mut backup = None;
        if let Some(content) = current.clone() {
            let (path, copy) = (file.path.clone(), content.clone());
            let slot = self.on_disk(move |files| files.back_up(&path, &copy)).await?;
            backup = Some(Backup::of(files, &file.path, slot.unwrap_or_default(), &content));
        }
        Ok((FileUndo::new(files, file, current.as_deref(), backup), file.diff(current.as_deref()), false))
    }

    pub(super) async fn perform(&self, change: &Change) -> Result<(), HostError> {
        let Host { files, systemd, network, .. } = &self.host;
        let run = async |words: &[&str]| {
            let Some((name, arguments)) = words.split_first() else { return Ok(()) };
            Program::new(files, name, arguments)?.limit(PROGRAM_TIMEOUT).stdout().await.map(drop)
        };
        #[cfg(test)]
        super::tests::may_be_killed().await;
        match change {
            Change::File(file) => {
                self.notify(&file.read_by)?;
                self.write(&file.path, file.content.clone(), file.mode).await
            }
            Change::SetAside { path, to } => self.rename(path, to).await,
            Change::Sysctl { .. } | Change::HostName(_) => {
                change.kernel_setting().map_or(Ok(()), |(path, value)| self.poke(&path, value))
            }
            Change::LoadModule(name) if self.is_dry() => {
                self.poke(&format!("/sys/module/{name}/refcnt"), "0")
            }
            Change::Restart(unit) if self.is_dry() => self.remove(&notes::restart(unit)).await,
            _ if self.is_dry() => Ok(()),
            Change::Mask(path) => {
                self.notify(&[Reader::Systemd])?;
                let path = path.clone();
                self.on_disk(move |files| files.symlink("/dev/null", &path)).await.map(drop)
            }
            Change::PrivateDir(path) => {
                let path = path.clone();
                self.on_disk(move |files| files.create_dir(&path, 0o700)).await.map(drop)
            }
            Change::Route { gateway, link } => network.add_default_route(*gateway, link).await,
            Change::Mtu { link, mtu } => network.set_mtu(link.index, *mtu).await,
            Change::LinkDns { link, servers } => systemd.set_link_dns(link.index, servers).await,
            Change::LoadModule(name) => run(&["modprobe", name]).await,
            Change::SwapOff(path) => {
                self.reload().await?;
                run(&["swapoff", path]).await
            }
            Change::Enable { unit, reloads } | Change::Disable { unit, reloads } => {
                self.notify(reloads.then_some(Reader::Systemd).as_slice())?;
                let verb = if matches!(change, Change::Enable { .. }) { Verb::Enable } else { Verb::Disable };
                systemd.ask(verb, unit).await
            }
            Change::Start(unit) => self.run_job(Verb::Start, unit).await,
            Change::Stop(unit) => self.run_job(Verb::Stop, unit).await,
            Change::Restart(unit) => {
                // Stopped in the middle of its start, containerd exits with an error.
                systemd.settled(unit, USUAL_START).await?;
                self.run_job(Verb::Restart, unit).await?;
                files.remove(&notes::restart(unit))
            }
            Change::Run(words) | Change::Set { run: words, .. } => {
                run(&Vec::from_iter(words.iter().map(String::as_str))).await
            }
            Change::Kill(group) => cgroups::end(files, group).await,
            Change::Unmount(point) => {
                let point = point.clone();
                self.on_disk(move |files| mounts::unmount(files, &point)).await.map(drop)
            }
            Change::Remove(dir) => {
                let dir = dir.clone();
                self.on_disk(move |files| mounts::remove_unless_mounted(files, &dir)).await.map(drop)
            }
            Change::DeleteLink(link) => network.delete_link(link.index).await,
            Change::Delegated { .. } => Ok(()),
        }
    }

    async fn run_job(&self, verb: Verb, unit: &str) -> Result<(), HostError> {
        self.reload().await?;
        self.host.systemd.complete(verb, unit, UNIT_TIMEOUT).await.map(drop)
    }

    /// Noted before the edit, so that a crash between the two loses no reload or restart.
    pub fn notify(&self, readers: &[Reader]) -> Result<(), HostError> {
        self.checkpoint.borrow_mut().iter_mut().for_each(|it| it.readers.extend_from_slice(readers));
        readers.iter().try_for_each(|reader| self.note(&note_for(reader)))
    }

    /// Makes an empty file, as of now.
    pub fn note(&self, path: &str) -> Result<(), HostError> {
        self.plan(path, Some(b""));
        if self.is_dry() { Ok(()) } else { self.host.files.touch(path) }
    }

    pub(super) async fn reload(&self) -> Result<(), HostError> {
        let Host { files, systemd, .. } = &self.host;
        for reader in [Reader::Systemd, Reader::Networkd, Reader::Resolved, Reader::NetworkManager] {
            if self.is_dry() || !files.exists(&note_for(&reader)) {
                continue;
            }
            let result = match reader {
                Reader::Networkd => systemd.reload_networkd().await,
                Reader::NetworkManager => systemd.reload_network_manager_dns().await,
                Reader::Resolved if systemd.unit(RESOLVED).await?.can_reload => {
                    systemd.complete(Verb::Reload, RESOLVED, UNIT_TIMEOUT).await.map(drop)
                }
                Reader::Systemd => systemd.reload().await,
                Reader::Resolved | Reader::Unit(_) => Ok(()),
            };
            // A service that cannot be told is not running, and reads the file when it starts.
            files.remove(&note_for(&reader)).and(result)?;
        }
        Ok(())
    }

    /// Writes one of the agent's saved files.
    pub async fn save(&self, path: &str, state: &impl Serialize) -> Result<(), HostError> {
        let text = state::text(state);
        if self.host.files.read(path)?.as_ref() == Some(&text) {
            return Ok(());
        }
        self.write(path, text.into(), PRIVATE).await
    }

    pub(super) async fn write(&self, path: &str, content: Vec<u8>, mode: u32) -> Result<(), HostError> {
        self.remember(path)?;
        self.plan(path, Some(&content));
        let path = path.to_owned();
        let write = move |files: &Files| {
            path.starts_with(STATE_DIR).then(|| files.create_dir(STATE_DIR, 0o700)).transpose()?;
            files.write(&path, content, mode)
        };
        self.on_disk(write).await.map(drop)
    }

    /// Removes one of the agent's own files.
    pub async fn remove(&self, path: &str) -> Result<(), HostError> {
        if self.host.files.has_entry(path) {
            self.remember(path)?;
            self.plan(path, None);
            let path = path.to_owned();
            self.on_disk(move |files| files.remove(&path)).await?;
        }
        Ok(())
    }

    pub(super) async fn rename(&self, from: &str, to: &str) -> Result<(), HostError> {
        self.plan(to, Some(&self.host.files.read_bytes(from).ok().flatten().unwrap_or_default()));
        self.plan(from, None);
        self.notify(from.contains("/etc/systemd/system/").then_some(Reader::Systemd).as_slice())?;
        let (from, to) = (from.to_owned(), to.to_owned());
        self.on_disk(move |files| files.rename(&from, &to)).await.map(drop)
    }

    pub(super) fn poke(&self, path: &str, value: &str) -> Result<(), HostError> {
        self.plan(path, Some(value.as_bytes()));
        if self.is_dry() { Ok(()) } else { self.host.files.poke(path, value) }
    }

    fn plan(&self, path: &str, content: Option<&[u8]>) {
        if self.is_dry() {
            self.host.files.plan(path, content.map(<[u8]>::to_vec));
        }
    }

    /// Works on another thread, and in a dry run not at all.
    pub async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Files) -> Result<T, HostError> + Send + 'static,
    ) -> Result<Option<T>, HostError> {
        let _uninterrupted = self.hold_off_interruptions();
        #[cfg(test)]
        super::tests::may_be_killed().await;
        if self.is_dry() { Ok(None) } else { self.host.files.off_thread(work).await.map(Some) }
    }
}

fn note_for(reader: &Reader) -> String {
    match reader {
        Reader::Unit(unit) => notes::restart(unit),
        service => format!("{RUN_DIR}/reload/{service:?}"),
    }
}
