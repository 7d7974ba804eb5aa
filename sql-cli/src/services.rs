//! The commands that run until they are stopped.

use std::time::Duration;

use tokio::net::TcpListener;

use crate::failure::Failure;
use crate::shell::{Shell, stop_signal};
use crate::{metrics, terminal};

/// How long a stopping scheduler waits for refreshes in progress. One that is cut off leaves the
/// last snapshot.
const STOP_GRACE: Duration = Duration::from_secs(8);

async fn listen(address: &str) -> Result<TcpListener, Failure> {
    TcpListener::bind(address)
        .await
        .map_err(|error| Failure::about(format!("listening on {address}"), error))
}

/// `mct scheduler`: runs scheduled refreshes, and serves metrics if it is given an address.
pub async fn scheduler(shell: Shell, metrics_address: Option<String>) -> Result<(), Failure> {
    let listener = match metrics_address {
        Some(address) => Some(listen(&address).await?),
        None => None,
    };
    let scheduler = shell.mct.start_scheduler();
    let serving = async {
        terminal::say("The scheduler is running");
        let Some(listener) = listener else {
            return std::future::pending().await;
        };
        let address = listener.local_addr()?;
        terminal::say(format!("Metrics are at http://{address}/metrics"));
        metrics::serve(listener, shell.mct.clone()).await
    };
    tokio::select! {
        biased;
        stopped = stop_signal() => stopped?,
        failed = serving => failed?,
    }
    // A second signal ends the wait for work in progress.
    tokio::select! {
        () = scheduler.stop() => {}
        _ = stop_signal() => {}
        () = tokio::time::sleep(STOP_GRACE) => {}
    }
    terminal::say("The scheduler has stopped");
    Ok(())
}

#[cfg(feature = "distributed")]
pub use distributed::{cluster, worker};

#[cfg(feature = "distributed")]
mod distributed {
    use std::path::Path;

    use datafusion_mct::{Cluster, Worker};

    use super::{Failure, listen, stop_signal, terminal};
    use crate::arguments::{Arguments, WorkerArguments};
    use crate::shell::runtime;

    /// The workers' shared secret. It is not an argument, because anyone on the machine can read a
    /// process's arguments.
    fn secret() -> String {
        std::env::var("MCT_WORKER_SECRET").unwrap_or_default()
    }

    fn read(path: &Path) -> Result<Vec<u8>, Failure> {
        std::fs::read(path).map_err(|error| Failure::about(path.display(), error))
    }

    /// The workers that `--workers` names, if any.
    pub fn cluster(arguments: &Arguments) -> Result<Option<Cluster>, Failure> {
        let authority = arguments.tls_ca.as_deref().map(read).transpose()?;
        if arguments.workers.is_empty() {
            return Ok(None);
        }
        let mut cluster = Cluster::new(&arguments.workers).secret(&secret());
        if let Some(authority) = authority {
            cluster = cluster.tls(authority);
        }
        Ok(Some(cluster))
    }

    /// `mct worker`: runs parts of other processes' queries.
    pub async fn worker(arguments: &Arguments, own: WorkerArguments) -> Result<(), Failure> {
        let mut worker = Worker::new(runtime(arguments)?).secret(&secret());
        match (&own.tls_cert, &own.tls_key, &arguments.tls_ca) {
            (Some(certificate), Some(key), Some(authority)) => {
                worker = worker.tls(read(certificate)?, read(key)?, read(authority)?)
            }
            (None, None, None) => {}
            _ => {
                return Err(Failure::Message(
                    "a worker takes --tls-cert, --tls-key and --tls-ca together".into(),
                ));
            }
        }
        let listener = listen(&own.listen).await?;
        let address = listener.local_addr()?;
        let announce = async {
            terminal::say(format!("The worker is listening on {address}"));
            std::future::pending().await
        };
        let explain = |error| {
            Failure::Message(format!(
                "{error}. The secret is read from MCT_WORKER_SECRET"
            ))
        };
        // In this order, a worker that refuses to serve is never announced.
        tokio::select! {
            biased;
            stopped = stop_signal() => stopped,
            failed = worker.serve(listener) => failed.map_err(explain),
            never = announce => never,
        }
    }
}
