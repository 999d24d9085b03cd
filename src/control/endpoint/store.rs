//! The way to the thread that owns the database.

use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::JoinHandle;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};

use super::database::Database;
use super::fleet::Fleet;
use super::intake::{Receipt, Report};
use super::time::Time;
use super::writer::{Limits, Writer};
use crate::control::lock;

const LARGEST_BATCH: usize = 256;
const RECOVERY_PAUSE: Duration = Duration::from_secs(1);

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

pub type Reply<T> = oneshot::Sender<Result<T, StoreError>>;
type Task = Box<dyn FnOnce(&mut Writer) + Send>;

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

impl Store {
    pub fn start(database: Database, fleet: Fleet, limits: Limits) -> (Store, JoinHandle<()>) {
        let (jobs, mut queue) = mpsc::channel(LARGEST_BATCH);
        let fleet = Arc::new(Mutex::new(fleet));
        let mut writer = Writer::new(database, Arc::clone(&fleet), limits);
        let thread = std::thread::spawn(move || {
            writer.fit_into_limit();
            let (mut batch, mut is_stopping) = (Vec::new(), false);
            while !is_stopping && queue.blocking_recv_many(&mut batch, LARGEST_BATCH) > 0 {
                let mut reports = Vec::new();
                for job in batch.drain(..) {
                    match job {
                        Job::Report(report, reply) => reports.push((report, reply)),
                        Job::Other(task) => task(&mut writer),
                        Job::Stop => is_stopping = true,
                    }
                }
                writer.write(reports);
            }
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
        self.run(|writer| query(&writer.database)).await
    }

    /// Says whether the machine was known.
    pub async fn forget(&self, machine: String) -> Result<bool, StoreError> {
        self.run(move |writer| writer.forget(&machine)).await
    }

    /// Runs for as long as the store does.
    pub async fn keep_expiring(&self, retention: Duration) {
        let pause = (retention / 10).clamp(Duration::from_millis(100), Duration::from_secs(600));
        loop {
            let cutoff = Time::now().minus(retention);
            match self.run(move |writer| writer.expire_some(cutoff)).await {
                Ok(1..) => {}
                Err(StoreError::Stopped) => return,
                Ok(_) | Err(StoreError::Database(_)) => tokio::time::sleep(pause).await,
            }
        }
    }

    /// Runs for as long as the store does.
    pub async fn keep_recovering(&self) {
        while !matches!(self.run(Writer::recover).await, Err(StoreError::Stopped)) {
            tokio::time::sleep(RECOVERY_PAUSE).await;
        }
    }

    async fn run<T: Send + 'static>(
        &self,
        task: impl FnOnce(&mut Writer) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        self.ask(|reply| Job::Other(Box::new(|writer| drop(reply.send(task(writer).map_err(Into::into))))))
            .await
    }

    async fn ask<T>(&self, job: impl FnOnce(Reply<T>) -> Job) -> Result<T, StoreError> {
        let (reply, answer) = oneshot::channel();
        self.jobs.send(job(reply)).await.map_err(|_| StoreError::Stopped)?;
        answer.await.map_err(|_| StoreError::Stopped)?
    }
}
