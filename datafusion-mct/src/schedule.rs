//! Runs scheduled refreshes, and the compaction that tables opt in to.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use datafusion::common::runtime::{JoinSet, SpawnedTask};
use datafusion::execution::TaskContext;
use datafusion::prelude::SessionContext;
use mct_common::error::{Error, Result};
use mct_common::name::TableName;
use mct_scan::dataset::Dataset;
use mct_table::provider::{DueWorkOutcome, run_due_work};
use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::warehouse::{Entry, Warehouse};

/// How often the clock is checked for work that has become due.
const TICK: Duration = Duration::from_millis(250);
/// How often the catalog is read, for new and changed tables.
const DISCOVERY_INTERVAL: Duration = Duration::from_secs(2);
/// A catalog that is slow to read is read again only after this many times as long as that took.
const DISCOVERY_BACKOFF: u32 = 20;
/// How many tables are worked on at once.
const MAX_CONCURRENT_TABLES: usize = 4;
/// How soon a table is looked at again after an error.
const RETRY_DELAY: TimeDelta = TimeDelta::seconds(10);

/// A running scheduler, from [`Mct::start_scheduler`](crate::Mct::start_scheduler).
///
/// Dropping it stops it too. Work that is cut off leaves the last snapshot.
#[derive(Debug)]
#[must_use = "the scheduler stops when this is dropped"]
pub struct Scheduler {
    stop: oneshot::Sender<()>,
    task: SpawnedTask<()>,
}

impl Scheduler {
    pub(crate) fn start(warehouse: Arc<Warehouse>, session: SessionContext) -> Self {
        let (stop, stopped) = oneshot::channel();
        Self {
            stop,
            task: SpawnedTask::spawn(Agenda::new(warehouse, session).run(stopped)),
        }
    }

    /// Starts nothing more, and waits for the work in progress.
    pub async fn stop(self) {
        drop(self.stop);
        _ = self.task.await;
    }
}

/// What the scheduler knows of one entry of the catalog.
struct Item {
    entry: Arc<Entry>,
    /// `None` for what has no schedule.
    dataset: Option<Arc<Dataset>>,
    /// When to look at it next. `None` while it is being worked on, or if it is never due again.
    next: Option<DateTime<Utc>>,
    /// The refresh after which it was last compacted.
    compacted_after: Option<u64>,
}

/// The warehouse's tables with the times when they are due, and the work in progress.
pub(crate) struct Agenda {
    warehouse: Arc<Warehouse>,
    session: SessionContext,
    items: HashMap<TableName, Item>,
    running: JoinSet<(TableName, DueWorkOutcome)>,
}

impl Agenda {
    pub fn new(warehouse: Arc<Warehouse>, session: SessionContext) -> Self {
        Self {
            warehouse,
            session,
            items: HashMap::new(),
            running: JoinSet::new(),
        }
    }

    /// Does all that is due now.
    pub async fn run_once(mut self) -> Result<()> {
        self.discover().await?;
        self.start_due();
        while let Some(finished) = self.running.join_next().await {
            let (name, _) = finished?;
            self.items.remove(&name);
            self.start_due();
        }
        Ok(())
    }

    /// Starts work as it becomes due until it is stopped, and then waits for that work.
    async fn run(mut self, mut stopped: oneshot::Receiver<()>) {
        let mut next_discovery = Instant::now();
        let mut last_error = None;
        loop {
            if Instant::now() > next_discovery {
                let began = Instant::now();
                let error = self.discover().await.err().map(|error| error.to_string());
                // The same error is reported only once in a row.
                if error != last_error
                    && let Some(error) = &error
                {
                    self.warehouse.env.host.notice(format!(
                        "The scheduler can't read the catalog, and will keep trying: {error}"
                    ));
                }
                last_error = error;
                next_discovery =
                    began + DISCOVERY_INTERVAL.max(DISCOVERY_BACKOFF * began.elapsed());
            }
            self.start_due();
            tokio::select! {
                _ = &mut stopped => break,
                Some(Ok((name, outcome))) = self.running.join_next() => {
                    if let Some(item) = self.items.get_mut(&name) {
                        item.next = item.next.or(outcome.next);
                        item.compacted_after = outcome.compacted_after;
                    }
                }
                () = tokio::time::sleep(TICK) => {}
            }
        }
        while self.running.join_next().await.is_some() {}
    }

    /// Reads the catalog. An entry that has not changed keeps its item.
    async fn discover(&mut self) -> Result<()> {
        let all = self.warehouse.all().await?;
        let mut known = std::mem::take(&mut self.items);
        for (name, entry) in all {
            let Ok(entry) = entry else { continue };
            let item = match known.remove(&name) {
                Some(item) if Arc::ptr_eq(&item.entry, &entry) => item,
                _ => Item {
                    dataset: self.scheduled_table(&name, &entry),
                    entry,
                    next: Some(DateTime::<Utc>::MIN_UTC),
                    compacted_after: None,
                },
            };
            self.items.insert(name, item);
        }
        Ok(())
    }

    /// The entry's table, if it has a refresh schedule or asks for compaction.
    fn scheduled_table(&self, name: &TableName, entry: &Entry) -> Option<Arc<Dataset>> {
        let Entry::Table(table) = entry else {
            return None;
        };
        let dataset = self.warehouse.dataset(name.clone(), table.clone()).ok()?;
        let has_work =
            dataset.next_refresh(None).is_some() || dataset.cache.as_ref()?.options.compaction;
        has_work.then_some(dataset)
    }

    /// Starts work on as many due tables as there is room for. The longest overdue go first.
    fn start_due(&mut self) {
        let now = self.warehouse.env.host.now();
        let mut due: Vec<_> = self
            .items
            .iter_mut()
            .filter(|(_, item)| item.dataset.is_some() && item.next.is_some_and(|next| next <= now))
            .collect();
        due.sort_by_key(|(_, item)| item.next);
        let room = MAX_CONCURRENT_TABLES - self.running.len();
        for (name, item) in due.into_iter().take(room) {
            let Some(dataset) = item.dataset.clone() else {
                continue;
            };
            item.next = None;
            let name = name.clone();
            let work = attend_or_retry(dataset, item.compacted_after, self.session.task_ctx());
            self.running.spawn(async move { (name, work.await) });
        }
    }
}

/// Does a table's due work. A failure becomes a notice, and a time to try again.
async fn attend_or_retry(
    dataset: Arc<Dataset>,
    compacted_after: Option<u64>,
    context: Arc<TaskContext>,
) -> DueWorkOutcome {
    // As a task of its own, even a panic is an error to try again after.
    let task = SpawnedTask::spawn(run_due_work(Arc::clone(&dataset), compacted_after, context));
    let error = match task.await {
        Ok(Ok(attendance)) => return attendance,
        Ok(Err(error)) => error,
        Err(panicked) => Error::from(panicked),
    };
    let host = dataset.host();
    host.notice(format!(
        "Scheduled work failed, and will be tried again: {error}"
    ));
    DueWorkOutcome {
        next: Some(host.now() + RETRY_DELAY),
        compacted_after,
    }
}
