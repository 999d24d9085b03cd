//! The whole fleet at one moment, for the page and the metrics. Making and reading it stays off the thread that takes reports.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Mutex;

use super::standing::{MachineStatus, find_successors};
use super::store::{Store, StoreError};
use super::time::Time;

/// Readers of a larger fleet share a snapshot for a while.
const SMALL_FLEET: usize = 2000;
const SHARED_FOR: Duration = Duration::from_secs(1);

pub struct Snapshot {
    /// By name, with `worker-9` before `worker-10`.
    pub machines: Vec<MachineStatus>,
    pub room: usize,
    /// Why some or all reports are refused.
    pub trouble: Option<String>,
    taken: Instant,
}

impl Snapshot {
    fn take(store: &Store) -> Snapshot {
        let (mut machines, room, trouble) = {
            let fleet = store.fleet();
            (fleet.statuses(Time::now()), fleet.room(), fleet.trouble(Time::now()))
        };
        machines.sort_unstable_by_key(|(arrival, _)| *arrival);
        let mut machines = Vec::from_iter(machines.into_iter().map(|(_, it)| it));
        find_successors(&mut machines);
        machines.sort_by(|a, b| {
            (a.claim.name().len(), a.claim.name()).cmp(&(b.claim.name().len(), b.claim.name()))
        });
        Snapshot { machines, room, trouble, taken: Instant::now() }
    }
}

#[derive(Default)]
pub struct Snapshots(Arc<Mutex<Option<Snapshot>>>);

impl Snapshots {
    /// One reader at a time, so that they never take more than one processor.
    pub async fn read<T: Send + 'static>(
        &self,
        store: &Store,
        reader: impl FnOnce(&Snapshot) -> T + Send + 'static,
    ) -> Result<T, StoreError> {
        let (mut last, store) = (Arc::clone(&self.0).lock_owned().await, store.clone());
        let reading = tokio::task::spawn_blocking(move || {
            last.take_if(|it| it.machines.len() <= SMALL_FLEET || it.taken.elapsed() > SHARED_FOR);
            reader(last.get_or_insert_with(|| Snapshot::take(&store)))
        });
        reading.await.map_err(|_| StoreError::Stopped)
    }
}
