//! What the application lends to the library: the time, and an ear for notices and progress.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use chrono::{DateTime, Utc};

/// The source of the time for schedules, snapshots and retention.
///
/// Any `Fn() -> DateTime<Utc>` is a clock.
pub trait Clock: Send + Sync + 'static {
    /// The current time.
    fn now(&self) -> DateTime<Utc>;
}

impl<F: Fn() -> DateTime<Utc> + Send + Sync + 'static> Clock for F {
    fn now(&self) -> DateTime<Utc> {
        self()
    }
}

/// Something that a user would want to see while a statement runs.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// A remark that doesn't stop the statement.
    Notice(String),
    /// A long task has come this far.
    Progress {
        /// What is being done, such as `Listing events`.
        task: Arc<str>,
        /// The files handled so far.
        done: u64,
        /// The files to handle, where that is known or can be estimated.
        total: Option<u64>,
    },
    /// A task that reported progress has ended, well or not.
    Finished {
        /// The same text as in its progress events.
        task: Arc<str>,
    },
}

pub type Listener = Arc<dyn Fn(Event) + Send + Sync>;

#[derive(Clone)]
pub struct Host {
    pub clock: Arc<dyn Clock>,
    pub listener: Listener,
}

impl Default for Host {
    fn default() -> Self {
        let listener = |event| {
            if let Event::Notice(notice) = event {
                tracing::info!("{notice}");
            }
        };
        Self {
            clock: Arc::new(Utc::now),
            listener: Arc::new(listener),
        }
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Host")
    }
}

impl Host {
    pub fn now(&self) -> DateTime<Utc> {
        self.clock.now()
    }

    pub fn notice(&self, notice: impl Into<String>) {
        (self.listener)(Event::Notice(notice.into()));
    }

    pub fn progress(&self, task: String, total: Option<u64>) -> Progress {
        Progress {
            listener: Arc::clone(&self.listener),
            task: task.into(),
            done: AtomicU64::new(0),
            total,
        }
    }
}

/// Reports one task's progress, and its end when dropped.
pub struct Progress {
    listener: Listener,
    task: Arc<str>,
    done: AtomicU64,
    total: Option<u64>,
}

impl Progress {
    pub fn advance(&self, files: usize) {
        let before = self.done.fetch_add(files as u64, Ordering::Relaxed);
        let done = before + files as u64;
        let step = self.total.map_or(1, |total| (total / 1000).max(1));
        if done / step != before / step {
            let total = self.total.map(|total| total.max(done));
            (self.listener)(Event::Progress {
                task: Arc::clone(&self.task),
                done,
                total,
            });
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if *self.done.get_mut() > 0 {
            (self.listener)(Event::Finished {
                task: Arc::clone(&self.task),
            });
        }
    }
}

/// A length of time in its largest two units, such as `3h 20m`.
pub fn human_duration(duration: chrono::TimeDelta) -> String {
    match duration.num_seconds().max(0) {
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m {}s", seconds / 60, seconds % 60),
        seconds @ ..86400 => format!("{}h {}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d {}h", seconds / 86400, seconds / 3600 % 24),
    }
}
