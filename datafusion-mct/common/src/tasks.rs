//! Work that outlives a cancelled statement, and waiting for it.
//!
//! Dropping a future doesn't stop a write that a disk or a store has begun, so clean-up that
//! doesn't wait for those writes can be overtaken by them.

use tokio::sync::watch;

use crate::error::{Error, Result, error};

/// Counts unfinished work. Clones share the count.
#[derive(Debug, Clone, Default)]
pub struct TaskTracker(watch::Sender<()>);

/// Counts as unfinished work until it and its clones are dropped.
#[derive(Debug, Clone)]
pub struct TaskGuard {
    _counted: watch::Receiver<()>,
}

/// Tells the work of [`TaskTracker::run_to_completion`] whether its caller has stopped waiting.
#[derive(Debug)]
pub struct Cancellation {
    callers: TaskTracker,
}

impl TaskTracker {
    pub fn guard(&self) -> TaskGuard {
        TaskGuard {
            _counted: self.0.subscribe(),
        }
    }

    /// Waits until every guard is dropped.
    pub async fn wait(&self) {
        self.0.closed().await;
    }

    /// Runs work to its end even if this future is dropped. The work decides where it can give up.
    pub async fn run_to_completion<T, Work>(
        &self,
        work: impl FnOnce(Cancellation) -> Work,
    ) -> Result<T>
    where
        T: Send + 'static,
        Work: Future<Output = Result<T>> + Send + 'static,
    {
        let callers = Self::default();
        let _waiting = callers.guard();
        tokio::spawn(self.guard().cover(work(Cancellation { callers }))).await?
    }
}

impl TaskGuard {
    /// Runs work in the background, for `Drop`, which can't wait. Outside a runtime, nothing is done.
    pub fn spawn(&self, work: impl Future<Output: Send> + Send + 'static) {
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(self.clone().cover(work));
        }
    }

    /// Counts `work` as unfinished until it ends.
    async fn cover<Work: Future>(self, work: Work) -> Work::Output {
        work.await
    }
}

impl Cancellation {
    /// Fails once the caller has stopped waiting.
    pub fn check(&self) -> Result<()> {
        if self.callers.0.is_closed() {
            Err(cancelled())
        } else {
            Ok(())
        }
    }

    /// Runs a step that may be cut off at any point.
    pub async fn unless_cancelled<T>(&self, step: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            () = self.callers.wait() => Err(cancelled()),
            outcome = step => outcome,
        }
    }
}

fn cancelled() -> Error {
    error!(Internal, "the statement was cancelled")
}
