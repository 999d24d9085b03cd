//! The thread that owns the database, and keeps the fleet in memory in step with it.

use std::ops::ControlFlow;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::JoinHandle;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};

use super::database::{Database, MOST_EXPIRED_AT_ONCE};
use super::fleet::{Fleet, Time};
use super::intake::{self, Receipt, Report};
use crate::control::lock;

const LARGEST_BATCH: usize = 128;

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the database failed: {0}")]
    Database(String),
    #[error("the endpoint is stopping")]
    Stopped,
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> StoreError {
        tracing::error!("the database failed: {error}");
        StoreError::Database(error.to_string())
    }
}

type Reply<T> = oneshot::Sender<Result<T, StoreError>>;
type Task = Box<dyn FnOnce(&mut Worker) + Send>;

enum Job {
    Report(Report, Reply<Receipt>),
    Other(Task),
    Stop,
}

#[derive(Clone)]
pub struct Store {
    jobs: mpsc::Sender<Job>,
    fleet: Arc<Mutex<Fleet>>,
}

struct Worker {
    database: Database,
    fleet: Arc<Mutex<Fleet>>,
    limits: Limits,
}

#[derive(Clone, Copy)]
pub struct Limits {
    pub reports_per_machine: u32,
    pub mib: u32,
}

impl Store {
    pub fn start(database: Database, fleet: Fleet, limits: Limits) -> (Store, JoinHandle<()>) {
        let (jobs, mut queue) = mpsc::channel(LARGEST_BATCH);
        let fleet = Arc::new(Mutex::new(fleet));
        let mut worker = Worker { database, fleet: Arc::clone(&fleet), limits };
        let thread = std::thread::spawn(move || {
            let mut batch = Vec::new();
            while queue.blocking_recv_many(&mut batch, LARGEST_BATCH) > 0
                && worker.work(batch.drain(..)).is_continue()
            {}
        });
        (Store { jobs, fleet }, thread)
    }

    /// Ends the thread, after the jobs that it already has.
    pub async fn stop(&self) {
        let _ = self.jobs.send(Job::Stop).await;
    }

    pub fn fleet(&self) -> MutexGuard<'_, Fleet> {
        lock(&self.fleet)
    }

    /// Returns once the report is durable.
    pub async fn add(&self, report: Report) -> Result<Receipt, StoreError> {
        self.ask(|reply| Job::Report(report, reply)).await
    }

    pub async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Database) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        self.run(|worker| query(&worker.database)).await
    }

    /// Says whether the machine was known.
    pub async fn forget(&self, machine: String) -> Result<bool, StoreError> {
        self.run(move |worker| {
            worker.database.forget(&machine).inspect(|_| lock(&worker.fleet).remove(&machine))
        })
        .await
    }

    /// Runs for as long as the store does.
    pub async fn keep_expiring(&self, retention: Duration) {
        let pause = (retention / 10).clamp(Duration::from_millis(100), Duration::from_secs(600));
        loop {
            let cutoff = Time::now().minus(retention);
            match self.run(move |worker| worker.expire_some(cutoff)).await {
                Ok(MOST_EXPIRED_AT_ONCE..) => {}
                Err(StoreError::Stopped) => return,
                Ok(_) | Err(StoreError::Database(_)) => tokio::time::sleep(pause).await,
            }
        }
    }

    async fn run<T: Send + 'static>(
        &self,
        task: impl FnOnce(&mut Worker) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        self.ask(|reply| Job::Other(Box::new(|worker| drop(reply.send(task(worker).map_err(Into::into))))))
            .await
    }

    async fn ask<T>(&self, job: impl FnOnce(Reply<T>) -> Job) -> Result<T, StoreError> {
        let (reply, answer) = oneshot::channel();
        self.jobs.send(job(reply)).await.map_err(|_| StoreError::Stopped)?;
        answer.await.map_err(|_| StoreError::Stopped)?
    }
}

impl Worker {
    fn work(&mut self, jobs: impl Iterator<Item = Job>) -> ControlFlow<()> {
        let (mut reports, mut flow) = (Vec::new(), ControlFlow::Continue(()));
        for job in jobs {
            match job {
                Job::Report(report, reply) => reports.push((report, reply)),
                Job::Other(task) => task(self),
                Job::Stop => flow = ControlFlow::Break(()),
            }
        }
        if !reports.is_empty() {
            self.commit(reports);
        }
        flow
    }

    fn commit(&mut self, batch: Vec<(Report, Reply<Receipt>)>) {
        if let Err(error) = self.make_room() {
            tracing::error!("old reports cannot be dropped: {error}");
        }
        let (now, room) = (Time::now(), lock(&self.fleet).room());
        let reports = batch.iter().map(|(report, _)| report);
        match intake::write(&mut self.database, reports, now, room, self.limits.reports_per_machine) {
            Ok(receipts) => {
                let mut fleet = lock(&self.fleet);
                for ((report, reply), receipt) in batch.into_iter().zip(receipts) {
                    fleet.note(report.claim, receipt, now);
                    let _ = reply.send(Ok(receipt));
                }
            }
            Err(error) => {
                let error = StoreError::from(error);
                batch.into_iter().for_each(|(_, reply)| drop(reply.send(Err(error.clone()))));
            }
        }
    }

    fn make_room(&self) -> rusqlite::Result<()> {
        while self.database.bytes_in_use()? > i64::from(self.limits.mib) << 20
            && self.database.expire_reports(Time(i64::MAX))? > 0
        {}
        Ok(())
    }

    /// Returns how many machines and reports went.
    fn expire_some(&mut self, cutoff: Time) -> rusqlite::Result<usize> {
        let machines = self.database.expire_machines(cutoff)?;
        machines.iter().for_each(|machine| lock(&self.fleet).remove(machine));
        Ok(machines.len() + self.database.expire_reports(cutoff)?)
    }
}
