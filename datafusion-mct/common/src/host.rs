//! What the application provides to the library: a clock, and a listener for notices and progress.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use chrono::{DateTime, TimeDelta, Utc};

/// A task whose total is known sends about this many events, however often it advances.
const PROGRESS_STEPS: u64 = 1000;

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

/// Receives events, from any thread.
pub type Listener = Arc<dyn Fn(Event) + Send + Sync>;

/// The application's clock and listener. By default, the system's time and `tracing`.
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

    /// Sends a remark that doesn't stop the statement.
    pub fn notice(&self, notice: impl Into<String>) {
        (self.listener)(Event::Notice(notice.into()));
    }

    /// Begins a task. `total` is how many files it is expected to handle.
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
    /// Counts this many more files as handled.
    pub fn advance(&self, files: usize) {
        let before = self.done.fetch_add(files as u64, Ordering::Relaxed);
        let done = before + files as u64;
        let step = self
            .total
            .map_or(1, |total| (total / PROGRESS_STEPS).max(1));
        if done / step != before / step {
            // The total may be an estimate, which the work can pass.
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
pub fn human_duration(duration: TimeDelta) -> String {
    let seconds = duration.num_seconds().max(0);
    let minutes = seconds / 60;
    let hours = minutes / 60;
    let days = hours / 24;
    if days > 0 {
        format!("{days}d {}h", hours % 24)
    } else if hours > 0 {
        format!("{hours}h {}m", minutes % 60)
    } else if minutes > 0 {
        format!("{minutes}m {}s", seconds % 60)
    } else {
        format!("{seconds}s")
    }
}
