//! Writes a batch of reports in one transaction, so that they share one flush of the disk.

use std::sync::Arc;

use rusqlite::{OptionalExtension, Statement, Transaction};

use super::claim::Claim;
use super::database::Database;
use super::runs::Runs;
use super::time::Time;

pub struct Report {
    pub claim: Arc<Claim>,
    pub document: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Receipt {
    Latest,
    /// New to the history, but older than the machine's latest.
    Late,
    Repeat,
    /// Not stored: it is of a new machine, and there are too many.
    NoRoom,
    /// Not stored: the database failed.
    Failed,
}

pub struct Terms<'a> {
    pub now: Time,
    /// The machines that make way.
    pub displaced: &'a [String],
    /// For how many new machines, once those have gone.
    pub room: usize,
    pub reports_per_machine: u32,
}

/// Returns a receipt for each report, once all are durable.
pub fn write<'a>(
    database: &mut Database,
    reports: impl Iterator<Item = &'a Report>,
    terms: &Terms<'_>,
) -> rusqlite::Result<Vec<Receipt>> {
    let transaction = database.0.transaction()?;
    for machine in terms.displaced {
        transaction.execute("DELETE FROM machines WHERE machine = ?1", [machine])?;
    }
    let receipts = {
        let mut intake = Intake::prepare(&transaction, terms)?;
        reports.map(|report| intake.take(report)).collect::<Result<_, _>>()?
    };
    transaction.commit().map(|()| receipts)
}

struct Intake<'a> {
    find_machine: Statement<'a>,
    add_machine: Statement<'a>,
    add_report: Statement<'a>,
    drop_if_other: Statement<'a>,
    update_machine: Statement<'a>,
    count_history: Statement<'a>,
    trim_history: Statement<'a>,
    now: Time,
    room: usize,
    reports_per_machine: u32,
}

impl<'a> Intake<'a> {
    fn prepare(
        transaction: &'a Transaction<'_>,
        &Terms { now, room, reports_per_machine, .. }: &Terms<'_>,
    ) -> rusqlite::Result<Self> {
        Ok(Intake {
            find_machine: transaction.prepare("SELECT id, latest, runs FROM machines WHERE machine = ?1")?,
            add_machine: transaction.prepare("INSERT INTO machines VALUES (NULL, ?1, 0, 0, '[]')")?,
            add_report: transaction
                .prepare("INSERT INTO reports VALUES (NULL, ?1, ?2, ?3, ?4, ?5) ON CONFLICT DO NOTHING")?,
            drop_if_other: transaction.prepare(
                "DELETE FROM reports WHERE machine = ?1 AND run = ?2 AND sequence = ?3 AND document != ?4",
            )?,
            update_machine: transaction
                .prepare("UPDATE machines SET heard = ?2, latest = ?3, runs = ?4 WHERE id = ?1")?,
            count_history: transaction.prepare("SELECT count(*) FROM reports WHERE machine = ?1")?,
trim_history: transaction.prepare(
                "DELETE FROM reports WHERE id IN
                (SELECT id FROM reports WHERE machine = ?1 AND id != ?2 ORDER BY id DESC LIMIT -1 OFFSET ?3 - 1)",
            )?,
            now,
            room,
            reports_per_machine,
        })
    }

    fn take(&mut self, Report { claim, document }: &Report) -> rusqlite::Result<Receipt> {
        let found = self.find_machine.query_row([&claim.machine], |row| {
            Ok((row.get::<_, i64>(0)?, row.get::<_, i64>(1)?, row.get::<_, String>(2)?))
        });
        let (machine, mut latest, runs) = match found.optional()? {
            Some(found) => found,
            None if self.room == 0 => return Ok(Receipt::NoRoom),
            None => {
                self.room -= 1;
                (self.add_machine.insert([&claim.machine])?, 0, String::new())
            }
        };
        let mut runs: Runs = serde_json::from_str(&runs).unwrap_or_default();
        if runs.is_rolled_back(&claim.run, &claim.updated) {
            self.drop_if_other.execute((machine, &claim.run, claim.sequence, document))?;
        }
        let receipt =
            match self.add_report.insert((machine, &claim.run, claim.sequence, self.now.0, document)) {
                Ok(id) if runs.advance(&claim.run, claim.sequence, &claim.updated) => {
                    latest = id;
                    Receipt::Latest
                }
                Ok(_) => Receipt::Late,
                Err(rusqlite::Error::StatementChangedRows(0)) => Receipt::Repeat,
                Err(error) => return Err(error),
            };
        let runs = serde_json::to_string(&runs).unwrap_or_default();
        self.update_machine.execute((machine, self.now.0, latest, runs))?;
        if self.count_history.query_row([machine], |row| row.get::<_, u32>(0))? > self.reports_per_machine {
            self.trim_history.execute((machine, latest, self.reports_per_machine))?;
        }
        Ok(receipt)
    }
}
