//! Work that outlives a cancelled statement, and waiting for it.
//!
//! Dropping a future doesn't stop a write that a disk or a store has begun, so clean-up that
//! doesn't wait for those writes can be overtaken by them.

use tokio::sync::watch;

use crate::error::{Error, Result, error};

/// Counts unfinished work. Clones share the count.
#[derive(Debug, Clone, Default)]
pub(crate) struct Pending(watch::Sender<()>);

/// Counts as unfinished work until it and its clones are dropped.
#[derive(Debug, Clone)]
pub(crate) struct Hold {
    _counted: watch::Receiver<()>,
}

/// Whoever waits for the work of [`Pending::see_through`].
#[derive(Debug)]
pub(crate) struct Caller(Pending);

impl Pending {
    pub fn hold(&self) -> Hold {
        Hold { _counted: self.0.subscribe() }
    }

    pub async fn wait(&self) {
        self.0.closed().await;
    }

    /// Runs work to its end even if this future is dropped. The work decides where it can give up.
    pub async fn see_through<T: Send + 'static, Work: Future<Output = Result<T>> + Send + 'static>(
        &self,
        work: impl FnOnce(Caller) -> Work,
    ) -> Result<T> {
        let (caller, hold) = (Self::default(), self.hold());
        let (_waiting, work) = (caller.hold(), work(Caller(caller)));
        let held = async move {
            let _hold = hold;
            work.await
        };
        tokio::spawn(held).await?
    }
}

impl Hold {
    /// For `Drop`, which can't wait. Outside a runtime, nothing is done.
    pub fn in_background(&self, work: impl Future + Send + 'static) {
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            let hold = self.clone();
            runtime.spawn(async move {
                let _hold = hold;
                work.await;
            });
        }
    }
}

impl Caller {
    pub fn check(&self) -> Result<()> {
        if self.0.0.is_closed() { Err(cancelled()) } else { Ok(()) }
    }

    /// Runs a step that may be cut off at any point.
    pub async fn while_waiting<T>(&self, step: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            () = self.0.wait() => Err(cancelled()),
            outcome = step => outcome,
        }
    }
}

fn cancelled() -> Error {
    error!(Internal, "the statement was cancelled")
}
