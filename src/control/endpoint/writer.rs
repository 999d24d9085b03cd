//! Writes to the database, keeps it within its limits, and keeps the fleet in memory in step with it.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::capacity::Capacity;
use super::database::Database;
use super::fleet::{Fleet, NO_SLOT, NO_SPACE};
use super::intake::{self, Receipt, Report, Terms};
use super::store::{Reply, StoreError};
use super::time::Time;
use crate::control::lock;

/// With no report to try, a write of the endpoint's own ends an error that is this old.
const PROBE_AFTER: Duration = Duration::from_secs(5);
const REFUSALS_LOGGED_EVERY: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub struct Limits {
    pub reports_per_machine: u32,
    pub bytes: u64,
}

pub struct Writer {
    pub database: Database,
    fleet: Arc<Mutex<Fleet>>,
    limits: Limits,
    capacity: Capacity,
    last_failure: Time,
    /// Until when an outage of the storage has been excused.
    excused: Time,
    last_logged_refusal: Time,
}

impl Writer {
    pub fn new(database: Database, fleet: Arc<Mutex<Fleet>>, limits: Limits) -> Writer {
        let [last_failure, excused, last_logged_refusal] = [Time(0); 3];
        Writer { database, fleet, limits, capacity: Capacity(0), last_failure, excused, last_logged_refusal }
    }

    pub fn fit_into_limit(&mut self) {
        if let Err(error) = self.make_room().and_then(|_| self.database.shrink(Capacity(self.limits.bytes))) {
            tracing::warn!("the database cannot be made as small as --max-data-mib asks: {error}");
        }
    }

    pub fn write(&mut self, mut reports: Vec<(Report, Reply<Receipt>)>) {
        while !reports.is_empty() {
            let (now, mut cost) = (Time::now(), 0);
            let fitting = reports.iter().take_while(|(report, _)| {
                cost += Capacity::cost(report.document.len());
                cost <= self.capacity.transaction()
            });
            let count = fitting.count().max(1);
            let batch = Vec::from_iter(reports.drain(..count));
            let outcome = self.commit(&batch, now);
            self.note_outcome(outcome.as_ref().err(), now);
            let mut fleet = lock(&self.fleet);
            for (index, (report, reply)) in batch.into_iter().enumerate() {
                let receipt =
                    outcome.as_ref().map(|it| it[index]).map_err(|it| StoreError::Database(it.to_string()));
                fleet.note(report.claim, receipt.clone().unwrap_or(Receipt::Failed), now);
                let _ = reply.send(receipt);
            }
        }
    }

    fn commit(&mut self, batch: &[(Report, Reply<Receipt>)], now: Time) -> rusqlite::Result<Vec<Receipt>> {
        let machines = HashSet::<&String>::from_iter(batch.iter().map(|(report, _)| &report.claim.machine));
        let shared = Arc::clone(&self.fleet);
        {
            let mut fleet = lock(&shared);
            machines.iter().for_each(|it| fleet.hear(it, now));
        }
        let has_space = self.make_room()?;
        let (room, displaced) = {
            let fleet = lock(&shared);
            let (room, new) = (fleet.room(), machines.iter().filter(|it| !fleet.has(it)).count());
            (room, if new > room { fleet.longest_silent(new - room, now) } else { Vec::new() })
        };
        let room = if has_space { room + displaced.len() } else { 0 };
        let terms =
            Terms { now, displaced: &displaced, room, reports_per_machine: self.limits.reports_per_machine };
        let receipts = intake::write(&mut self.database, batch.iter().map(|(report, _)| report), &terms)?;
        displaced.iter().for_each(|it| lock(&shared).displace(it));
        if receipts.contains(&Receipt::NoRoom) && now.since(self.last_logged_refusal) > REFUSALS_LOGGED_EVERY
        {
            tracing::warn!("new machines are refused: {}", if has_space { NO_SLOT } else { NO_SPACE });
            self.last_logged_refusal = now;
        }
        Ok(receipts)
    }

    /// Drops old reports, and then silent machines. Says whether that was enough.
    fn make_room(&mut self) -> rusqlite::Result<bool> {
        let capacity = self.database.capacity(self.limits.bytes);
        if std::mem::replace(&mut self.capacity, capacity) != capacity {
            self.database.size_log(capacity)?;
        }
        while self.database.bytes_in_use()? > capacity.data() {
            if self.database.expire_reports(Time(i64::MAX), capacity.rows())? == 0 {
                let silent = lock(&self.fleet).longest_silent(capacity.rows() as usize, Time::now());
                if silent.is_empty() {
                    lock(&self.fleet).is_out_of_space = true;
                    return Ok(false);
                }
                let terms = Terms { now: Time::now(), displaced: &silent, room: 0, reports_per_machine: 0 };
                intake::write(&mut self.database, [].into_iter(), &terms)?;
                silent.iter().for_each(|it| lock(&self.fleet).displace(it));
            }
        }
        lock(&self.fleet).is_out_of_space = false;
        Ok(true)
    }

    /// An error is logged when it begins and when it ends.
    fn note_outcome(&mut self, error: Option<&rusqlite::Error>, now: Time) {
        let mut fleet = lock(&self.fleet);
        let had_failed = fleet.storage_error.is_some();
        match error {
            Some(error) => {
                if !had_failed {
                    tracing::error!("reports cannot be stored: {error}");
                    self.excused = now;
                }
                (fleet.storage_error, self.last_failure) = (Some(error.to_string()), now);
            }
            None if had_failed => {
                tracing::info!("reports are stored again");
                fleet.storage_error = None;
            }
            None => {}
        }
    }

    pub fn recover(&mut self) -> rusqlite::Result<()> {
        let now = Time::now();
        if lock(&self.fleet).storage_error.is_some() {
            // Agents that are refused wait longer between their attempts.
            lock(&self.fleet).excuse_outage(std::mem::replace(&mut self.excused, now), now);
            if now.since(self.last_failure) > PROBE_AFTER {
                let outcome = self.database.probe();
                self.note_outcome(outcome.as_ref().err(), now);
            }
        } else if lock(&self.fleet).is_out_of_space {
            self.make_room()?;
        }
        Ok(())
    }

    /// Says whether the machine was known.
    pub fn forget(&self, machine: &str) -> rusqlite::Result<bool> {
        self.database.forget(machine).inspect(|_| lock(&self.fleet).remove(machine))
    }

    /// Returns how many machines and reports went.
    pub fn expire_some(&mut self, cutoff: Time) -> rusqlite::Result<usize> {
        let rows = self.capacity.rows();
        // Reports first, so that little goes with each machine.
        let reports = self.database.expire_reports(cutoff, rows)?;
        let machines = if reports == 0 { self.database.expire_machines(cutoff, rows)? } else { Vec::new() };
        machines.iter().for_each(|machine| lock(&self.fleet).remove(machine));
        Ok(machines.len() + reports)
    }
}
