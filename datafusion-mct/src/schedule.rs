//! Runs scheduled refreshes, and the compaction that tables opt in to.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use datafusion::common::runtime::{JoinSet, SpawnedTask};
use datafusion::prelude::SessionContext;
use mct_common::error::Result;
use mct_common::name::TableName;
use mct_table::dataset::Dataset;
use mct_table::provider::{Attendance, attend};
use tokio::sync::oneshot;

use crate::warehouse::{Entry, Warehouse};

const TICK: Duration = Duration::from_millis(250);
/// How often the catalog is read, for new and changed tables.
const DISCOVERY: Duration = Duration::from_secs(2);
const MAX_AT_ONCE: usize = 4;
/// How soon a table is looked at again after an error.
const RECHECK: TimeDelta = TimeDelta::seconds(10);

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

struct Item {
    entry: Arc<Entry>,
    /// `None` for what has no schedule.
    dataset: Option<Arc<Dataset>>,
    /// `None` while it is being worked on, or if it is never due again.
    next: Option<DateTime<Utc>>,
    /// The refresh after which it was last compacted.
    compacted: Option<u64>,
}

pub(crate) struct Agenda {
    warehouse: Arc<Warehouse>,
    session: SessionContext,
    items: HashMap<TableName, Item>,
    running: JoinSet<(TableName, Attendance)>,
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
            self.items.remove(&finished?.0);
            self.start_due();
        }
        Ok(())
    }

    async fn run(mut self, mut stopped: oneshot::Receiver<()>) {
        let (mut next_discovery, mut last_error) = (tokio::time::Instant::now(), None);
        loop {
            if next_discovery.elapsed() > Duration::ZERO {
                let began = tokio::time::Instant::now();
                let error = self.discover().await.err().map(|error| error.to_string());
                if let Some(error) = error.as_ref().filter(|_| error != last_error) {
                    self.warehouse.env.host.notice(format!(
                        "The scheduler can't read the catalog, and will keep trying: {error}"
                    ));
                }
                (next_discovery, last_error) = (began + DISCOVERY.max(20 * began.elapsed()), error);
            }
            self.start_due();
            tokio::select! {
                _ = &mut stopped => break,
                Some(Ok((name, attended))) = self.running.join_next() => {
                    if let Some(item) = self.items.get_mut(&name) {
                        item.next = item.next.or(attended.next);
                        item.compacted = attended.compacted_after;
                    }
                }
                () = tokio::time::sleep(TICK) => {}
            }
        }
        while self.running.join_next().await.is_some() {}
    }

    async fn discover(&mut self) -> Result<()> {
        let all = self.warehouse.all().await?;
        let mut known = std::mem::take(&mut self.items);
        for (name, entry) in all {
            let Ok(entry) = entry else { continue };
            let item = known
                .remove(&name)
                .filter(|item| Arc::ptr_eq(&item.entry, &entry))
                .unwrap_or_else(|| {
                    let dataset = if let Entry::Table(table) = &*entry {
                        self.warehouse.dataset(name.clone(), table.clone()).ok()
                    } else {
                        None
                    };
                    let has_work = |dataset: &Arc<Dataset>| {
                        dataset.next_refresh(None).is_some()
                            || dataset
                                .cache
                                .as_ref()
                                .is_some_and(|cache| cache.options.compaction)
                    };
                    Item {
                        entry,
                        dataset: dataset.filter(has_work),
                        next: Some(DateTime::<Utc>::MIN_UTC),
                        compacted: None,
                    }
                });
            self.items.insert(name, item);
        }
        Ok(())
    }

    /// The longest overdue go first.
    fn start_due(&mut self) {
        let now = self.warehouse.env.host.now();
        let mut due: Vec<_> = self
            .items
            .iter_mut()
            .filter(|(_, item)| item.dataset.is_some() && item.next.is_some_and(|next| next <= now))
            .collect();
        due.sort_by_key(|(_, item)| item.next);
        for (name, item) in due.into_iter().take(MAX_AT_ONCE - self.running.len()) {
            let (Some(dataset), compacted, context) = (
                item.dataset.clone(),
                item.compacted,
                self.session.task_ctx(),
            ) else {
                continue;
            };
            item.next = None;
            let name = name.clone();
            self.running.spawn(async move {
                // As a task of its own, even a panic is an error to try again after.
                let attending =
                    SpawnedTask::spawn(attend(Arc::clone(&dataset), compacted, context));
                let outcome = async { attending.await? }.await.unwrap_or_else(|error| {
                    dataset.host().notice(format!(
                        "Scheduled work failed, and will be tried again: {error}"
                    ));
                    Attendance {
                        next: Some(dataset.host().now() + RECHECK),
                        compacted_after: compacted,
                    }
                });
                (name, outcome)
            });
        }
    }
}
