//! How the room on disk is shared between the database and its write-ahead log. No I/O.

pub const PAGE: u64 = 4096;
const LARGEST_LOG: u64 = 64 << 20;
/// Left free on the volume, for the endpoint's other files.
const LARGEST_RESERVE: u64 = 16 << 20;
/// Besides its text, a report changes a page each of two tables, three indexes and the list of free pages.
const PAGES_PER_ROW: u64 = 6;
const MOST_ROWS: u64 = 200;

/// The bytes that the database's files may have together.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Capacity(pub u64);

impl Capacity {
    /// A full volume could not even record a deletion, so a volume that is smaller than the limit takes its place.
    pub fn new(limit: u64, on_disk: u64, available: Option<u64>) -> Capacity {
        let volume =
            available.map(|available| on_disk + available).map(|all| all - (all / 10).min(LARGEST_RESERVE));
        // In whole steps, so that it seldom changes.
        Capacity(limit.min(volume.unwrap_or(limit)) >> 16 << 16)
    }

    pub fn log(self) -> u64 {
        (self.0 / 4).min(LARGEST_LOG)
    }

    /// The log is checkpointed at this size, and no transaction is larger.
    pub fn transaction(self) -> u64 {
        self.log() * 3 / 8
    }

    /// What the database may hold before a transaction.
    pub fn data(self) -> u64 {
        self.0 - self.log() - self.transaction()
    }

    /// How many rows one transaction may delete.
    pub fn rows(self) -> u64 {
        (self.transaction() / Capacity::cost(0)).clamp(1, MOST_ROWS)
    }

    /// What a report of this length may add to the log.
    pub fn cost(length: usize) -> u64 {
        length as u64 + PAGES_PER_ROW * PAGE
    }
}
