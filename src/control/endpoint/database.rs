//! The SQLite file: its format, and what is read from it or expires. `intake` adds to it.

use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use rusqlite::{Connection, ErrorCode, OptionalExtension, Params};

use super::capacity::{Capacity, PAGE};
use super::claim::Claim;
use super::fleet::Machine;
use super::time::Time;
use crate::host::PRIVATE;

const FORMAT: i64 = 1;
const APPLICATION: i64 = i32::from_be_bytes(*b"join") as i64;
/// A listing is read in pieces of about this size, so that it neither fills memory nor holds up reports.
const PIECE_BYTES: usize = 128 << 10;

const TABLES: &str = "
    CREATE TABLE machines (
        id INTEGER PRIMARY KEY,
        machine TEXT NOT NULL UNIQUE,
        heard INTEGER NOT NULL,
        latest INTEGER NOT NULL,
        runs TEXT NOT NULL
    ) STRICT;
    CREATE TABLE reports (
        id INTEGER PRIMARY KEY,
        machine INTEGER NOT NULL REFERENCES machines ON DELETE CASCADE,
        run TEXT NOT NULL,
        sequence INTEGER NOT NULL,
        received INTEGER NOT NULL,
        document TEXT NOT NULL,
        UNIQUE (machine, run, sequence)
    ) STRICT;
    CREATE INDEX reports_by_age ON reports (received);";

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("{0} has format {1}, and this version reads format {FORMAT}: run a newer joinagent-control")]
    Newer(PathBuf, i64),
    #[error("{0} is damaged ({1}); restore it, or move it aside to start with no history")]
    Damaged(PathBuf, String),
    #[error("cannot open {0}: {1}")]
    Unusable(PathBuf, String),
}

/// A report as it was sent. `position` orders a listing, and resumes it.
pub struct Stored {
    pub position: i64,
    pub received: Time,
    /// When its machine last sent anything.
    pub heard: Time,
    pub machine: String,
    pub document: String,
}

pub struct Database(pub(super) Connection, PathBuf);

impl Database {
    /// Opens or makes the file, and returns the machines in it. A file that is refused is not changed.
    pub fn open(path: &Path) -> Result<(Database, Vec<Machine>), OpenError> {
        let damaged = |cause: String| OpenError::Damaged(path.into(), cause);
        let explain = |error: rusqlite::Error| match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => damaged(error.to_string()),
            _ => OpenError::Unusable(path.into(), error.to_string()),
        };
        // SQLite would make it readable by all.
        let made = OpenOptions::new().create(true).append(true).mode(PRIVATE).open(path).map(drop);
        made.map_err(|error| OpenError::Unusable(path.into(), error.to_string()))?;
        let connection = Connection::open(path).map_err(explain)?;
        let number = |sql| connection.query_row(sql, [], |row| row.get::<_, i64>(0)).map_err(explain);
        let is_new = number("SELECT count(*) FROM sqlite_schema")? == 0;
        match (number("PRAGMA application_id")?, number("PRAGMA user_version")?) {
            (0, 0) if is_new => {}
            (APPLICATION, FORMAT) if !is_new => {}
            (APPLICATION, newer) if newer > FORMAT => return Err(OpenError::Newer(path.into(), newer)),
            _ => return Err(damaged("it is not a database of joinagent-control".to_owned())),
        }
        let verdict = connection.query_row("PRAGMA quick_check(1)", [], |row| row.get::<_, String>(0));
        if let Some(complaint) = Some(verdict.map_err(explain)?).filter(|verdict| verdict != "ok") {
            return Err(damaged(complaint));
        }
        let settings = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON;
            PRAGMA temp_store = MEMORY; PRAGMA cache_size = -16384;";
        connection.execute_batch(settings).map_err(explain)?;
        if is_new {
            let marks = format!("PRAGMA application_id = {APPLICATION}; PRAGMA user_version = {FORMAT};");
            connection.execute_batch(&format!("BEGIN; {TABLES} {marks} COMMIT;")).map_err(explain)?;
        }
        let (database, mut machines, mut position) = (Database(connection, path.into()), Vec::new(), 0);
        loop {
            let piece = database.latest_of_all(position).map_err(explain)?;
            let Some(last) = piece.last() else { return Ok((database, machines)) };
            position = last.position;
            for stored in piece {
                let claim = Claim::parse(&stored.document).map_err(|error| damaged(error.to_string()))?;
                machines.push(Machine::new(claim.into(), stored.received, stored.heard));
            }
        }
    }

    /// The next piece of the list of every machine's latest report.
    pub fn latest_of_all(&self, after: i64) -> rusqlite::Result<Vec<Stored>> {
        let sql = "SELECT m.id, received, heard, m.machine, document
            FROM machines m JOIN reports r ON r.id = latest WHERE m.id > ?1 ORDER BY m.id";
        self.piece(sql, [after])
    }

    /// The next piece of a machine's history, in order of arrival.
    pub fn history(&self, machine: &str, after: i64) -> rusqlite::Result<Vec<Stored>> {
        let sql = "SELECT r.id, received, heard, m.machine, document FROM reports r JOIN machines m ON m.id = r.machine
            WHERE r.id IN (SELECT id FROM reports WHERE id > ?2
                AND machine = (SELECT id FROM machines WHERE machine = ?1))
            ORDER BY r.id";
        self.piece(sql, (machine, after))
    }

    pub fn latest(&self, machine: &str) -> rusqlite::Result<Option<String>> {
        let sql = "SELECT document FROM machines m JOIN reports r ON r.id = latest WHERE m.machine = ?1";
        self.0.query_row(sql, [machine], |row| row.get(0)).optional()
    }

    fn piece(&self, sql: &str, parameters: impl Params) -> rusqlite::Result<Vec<Stored>> {
        let mut statement = self.0.prepare(sql)?;
        let (mut rows, mut piece, mut bytes) = (statement.query(parameters)?, Vec::new(), 0);
        while bytes < PIECE_BYTES
            && let Some(row) = rows.next()?
        {
            let document: String = row.get(4)?;
            bytes += document.len();
            piece.push(Stored {
                position: row.get(0)?,
                received: Time(row.get(1)?),
                heard: Time(row.get(2)?),
                machine: row.get(3)?,
                document,
            });
        }
        Ok(piece)
    }

    pub fn forget(&self, machine: &str) -> rusqlite::Result<bool> {
        Ok(self.0.execute("DELETE FROM machines WHERE machine = ?1", [machine])? > 0)
    }

    /// Deletes some of the machines that were last heard before `cutoff`, and names them.
    pub fn expire_machines(&mut self, cutoff: Time, most: u64) -> rusqlite::Result<Vec<String>> {
        let sql = "DELETE FROM machines WHERE id IN (SELECT id FROM machines WHERE heard < ?1 LIMIT ?2)
            RETURNING machine";
        let transaction = self.0.transaction()?;
        let gone = (transaction.prepare(sql)?)
            .query_map([cutoff.0, most as i64], |row| row.get(0))?
            .collect::<Result<_, _>>()?;
        transaction.commit().map(|()| gone)
    }

    pub fn bytes_in_use(&self) -> rusqlite::Result<u64> {
        let number = |sql| self.0.query_row(sql, [], |row| row.get::<_, i64>(0));
        Ok(((number("PRAGMA page_count")? - number("PRAGMA freelist_count")?) * number("PRAGMA page_size")?)
            .unsigned_abs())
    }

    fn file_size(&self, suffix: &str) -> u64 {
        let mut path = self.1.clone().into_os_string();
        path.push(suffix);
        std::fs::metadata(path).map_or(0, |it| it.len())
    }

    /// `limit` in bytes, or less if the volume has less.
    pub fn capacity(&self, limit: u64) -> Capacity {
        let available = nix::sys::statvfs::statvfs(&self.1).ok().filter(|it| it.blocks() > 0);
        let available = available.map(|it| it.blocks_available() * it.fragment_size());
        Capacity::new(limit, ["", "-wal", "-shm"].map(|it| self.file_size(it)).iter().sum(), available)
    }

    pub fn size_log(&self, capacity: Capacity) -> rusqlite::Result<()> {
        let (pages, bytes) = ((capacity.transaction() / PAGE).max(1), capacity.transaction() * 2);
        self.0.execute_batch(&format!(
            "PRAGMA wal_autocheckpoint = {pages}; PRAGMA journal_size_limit = {bytes}"
        ))
    }

    /// A file never shrinks by itself, so after the limit has been lowered it is written anew.
    pub fn shrink(&self, limit: Capacity) -> rusqlite::Result<()> {
        if self.file_size("") + limit.log() <= limit.0 {
            return Ok(());
        }
        let rewritten = self.0.execute_batch("PRAGMA temp_store = FILE; VACUUM");
        self.0.execute_batch("PRAGMA temp_store = MEMORY; PRAGMA wal_checkpoint(TRUNCATE)").and(rewritten)
    }

    /// A write that changes nothing.
    pub fn probe(&self) -> rusqlite::Result<()> {
        self.0.execute_batch(&format!("PRAGMA wal_checkpoint(RESTART); PRAGMA user_version = {FORMAT}"))
    }

    /// Deletes the oldest of the reports that arrived before `cutoff`, but no machine's latest.
    pub fn expire_reports(&self, cutoff: Time, most: u64) -> rusqlite::Result<usize> {
        let sql = "DELETE FROM reports WHERE id IN (SELECT id FROM reports
            WHERE received < ?1 AND id NOT IN (SELECT latest FROM machines) ORDER BY received LIMIT ?2)";
        self.0.execute(sql, [cutoff.0, most as i64])
    }
}
