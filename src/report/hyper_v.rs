//! Hyper-V's key-value pool from guest to host, a file that `hv_kvp_daemon` and cloud-init share.

use std::collections::BTreeMap;
use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;

use super::feed::Current;
use super::{Context, cannot_write, off_thread};
use crate::host::{Files, PUBLIC, kernel};
use crate::status::Snapshot;

/// The daemon makes it. Without the daemon nobody reads the pool.
const DIR: &str = "/var/lib/hyperv";
const POOL: &str = "/var/lib/hyperv/.kvp_pool_1";
const PREFIX: &str = "joinagent.";
const KEY_BYTES: usize = 512;
const RECORD_BYTES: usize = KEY_BYTES + 2048;
/// The kernel cuts a longer value on its way to the host.
const LONGEST_VALUE: usize = 1022;

pub(super) async fn run(context: &Context) {
    let files = &context.host.files;
    let write = async |current: &Current| {
        if !is_hyper_v(files) || !files.exists(DIR) {
            return Ok(());
        }
        let (path, values) = (files.locate(POOL), values(&current.snapshot));
        off_thread(POOL, move || store(&path, values).map_err(|error| cannot_write(POOL, error))).await
    };
    context.feed.keep_current("Hyper-V's KVP pool", write).await;
}

fn is_hyper_v(files: &Files) -> bool {
    kernel::dmi(files, "sys_vendor").as_deref() == Some("Microsoft Corporation")
        && kernel::dmi(files, "product_name").as_deref() == Some("Virtual Machine")
}

fn values(snapshot: &Snapshot) -> BTreeMap<String, Vec<u8>> {
    let (document, headline) = (snapshot.to_json(), snapshot.headline());
    let fitting = (0..=LONGEST_VALUE).rev().find_map(|end| headline.get(..end)).unwrap_or_default();
    // The document is ASCII, so it can be cut anywhere.
    let parts = document.trim_end().as_bytes().chunks(LONGEST_VALUE);
    let summary = [
        ("state", snapshot.state.to_string()),
        ("headline", fitting.to_owned()),
        ("parts", parts.len().to_string()),
    ];
    let parts = parts.enumerate().map(|(index, part)| (format!("{PREFIX}status.{index}"), part.to_vec()));
    summary.into_iter().map(|(key, value)| (format!("{PREFIX}{key}"), value.into())).chain(parts).collect()
}

/// Both kinds, since the pool's other writers each heed only one. They end with the file.
fn lock(pool: &File) -> io::Result<()> {
    let busy = || io::Error::other("another program keeps it locked");
    pool.try_lock().map_err(|_| busy())?;
    let whole = libc::flock {
        l_type: libc::F_WRLCK as _,
        l_whence: libc::SEEK_SET as _,
        l_start: 0,
        l_len: 0,
        l_pid: 0,
    };
    fcntl(pool, FcntlArg::F_OFD_SETLK(&whole)).map(drop).map_err(|_| busy())
}

/// In place, since the locks are on the file. Others' records are neither changed nor moved.
fn store(path: &Path, mut values: BTreeMap<String, Vec<u8>>) -> io::Result<()> {
    let pool =
        OpenOptions::new().read(true).write(true).create(true).truncate(false).mode(PUBLIC).open(path)?;
    lock(&pool)?;
    let write = |slot: u64, key: &str, value: &[u8]| {
        let mut record = key.as_bytes().to_vec();
        record.resize(KEY_BYTES, 0);
        record.extend(value);
        record.resize(RECORD_BYTES, 0);
        pool.write_all_at(&record, slot * RECORD_BYTES as u64)
    };
    let (slots, mut field) = (pool.metadata()?.len() / RECORD_BYTES as u64, [0; KEY_BYTES]);
    for slot in 0..slots {
        pool.read_exact_at(&mut field, slot * RECORD_BYTES as u64)?;
        let key = str::from_utf8(&field).unwrap_or_default().trim_end_matches('\0');
        if key.starts_with(PREFIX) {
            // A part that a shorter document no longer needs is left empty.
            write(slot, key, &values.remove(key).unwrap_or_default())?;
        }
    }
    (slots..).zip(values).try_for_each(|(slot, (key, value))| write(slot, &key, &value))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::faults::{Code, Fault, Stage};
    use crate::report::testing::{Bench, until};
    use crate::status::{Draft, State};

    fn records(files: &Files) -> Vec<(String, String)> {
        let text = |bytes: &[u8]| str::from_utf8(bytes).unwrap().trim_end_matches('\0').to_owned();
        let pool = files.read_bytes(POOL).unwrap().unwrap();
        pool.chunks_exact(2560).map(|record| (text(&record[..512]), text(&record[512..]))).collect()
    }

    fn document(files: &Files) -> Option<String> {
        let values: BTreeMap<_, _> = records(files).into_iter().collect();
        let parts = 0..values.get("joinagent.parts")?.parse().ok()?;
        let text: Option<String> =
            parts.map(|index: usize| values.get(&format!("joinagent.status.{index}")).cloned()).collect();
        Some(text? + "\n")
    }

    #[tokio::test]
    async fn the_status_is_split_to_fit_and_others_records_stay() {
        let bench = Bench::new("");
        let files = &bench.scratch.host.files;
        bench.scratch.write("/sys/class/dmi/id/sys_vendor", "Microsoft Corporation\n");
        assert!(!is_hyper_v(files), "a Surface is no VM");
        bench.scratch.write("/sys/class/dmi/id/product_name", "Virtual Machine\n");
        bench.scratch.write(POOL, &format!("{:\0<512}{:\0<2048}torn", "CLOUD_INIT|1", "theirs"));
        let wordy = Fault::new(Code::HookFailed, "\u{20ac}".repeat(400));
        for faults in [vec![wordy], Vec::new()] {
            let expected = bench.publish(Draft::sample(State::Failed, Stage::Host, faults)).to_json();
            bench.beside(until(|| document(files).as_ref() == Some(&expected))).await;
            let records = records(files);
            assert_eq!(records[0], ("CLOUD_INIT|1".to_owned(), "theirs".to_owned()));
            assert!(records.iter().all(|(_, value)| value.len() <= 1022));
            assert_eq!(records.iter().filter(|it| it.0 == "joinagent.state" && it.1 == "failed").count(), 1);
        }
    }

    #[test]
    fn either_kind_of_lock_keeps_the_pool_from_being_written() {
        let bench = Bench::new("");
        bench.scratch.write(POOL, "");
        let path = bench.scratch.host.files.locate(POOL);
        let values = values(&bench.reach(Stage::Host));
        let only_flock: fn(&File) = |pool| pool.lock().unwrap();
        let only_fcntl: fn(&File) = |pool| lock(pool).and_then(|()| pool.unlock()).unwrap();
        for take in [only_fcntl, only_flock] {
            let other = OpenOptions::new().write(true).open(&path).unwrap();
            take(&other);
            assert!(store(&path, values.clone()).is_err());
            assert_eq!(other.metadata().unwrap().len(), 0);
        }
    }
}
