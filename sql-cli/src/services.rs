//! The commands that run until they are stopped.

use std::time::Duration;

use tokio::net::TcpListener;

use crate::failure::Failure;
use crate::shell::{Shell, stop_signal};
use crate::{metrics, terminal};

/// How long a stopping scheduler waits for refreshes in progress. One that is cut off leaves the last snapshot.
const STOP_GRACE: Duration = Duration::from_secs(8);

async fn listen(address: &str) -> Result<TcpListener, Failure> {
    TcpListener::bind(address)
        .await
        .map_err(|error| Failure::about(format!("listening on {address}"), error))
}

pub async fn scheduler(shell: Shell, metrics_address: Option<String>) -> Result<(), Failure> {
    let listener = if let Some(address) = metrics_address {
        Some(listen(&address).await?)
    } else {
        None
    };
    let scheduler = shell.mct.start_scheduler();
    let serving = async {
        terminal::say("The scheduler is running");
        let Some(listener) = listener else {
            return std::future::pending().await;
        };
        terminal::say(format!(
            "Metrics are at http://{}/metrics",
            listener.local_addr()?
        ));
        metrics::serve(listener, shell.mct.clone()).await
    };
    tokio::select! { biased; stopped = stop_signal() => stopped?, failed = serving => failed? }
    tokio::select! { () = scheduler.stop() => {}, _ = stop_signal() => {}, () = tokio::time::sleep(STOP_GRACE) => {} }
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

    /// It is no argument, because anyone on the machine can read those.
    fn secret() -> String {
        std::env::var("MCT_WORKER_SECRET").unwrap_or_default()
    }

    fn read(path: &Path) -> Result<Vec<u8>, Failure> {
        std::fs::read(path).map_err(|error| Failure::about(path.display(), error))
    }

    pub fn cluster(arguments: &Arguments) -> Result<Option<Cluster>, Failure> {
        let authority = arguments.tls_ca.as_deref().map(read).transpose()?;
        Ok((!arguments.workers.is_empty()).then(|| {
            authority.into_iter().fold(
                Cluster::new(&arguments.workers).secret(&secret()),
                Cluster::tls,
            )
        }))
    }

    pub async fn worker(arguments: &Arguments, own: WorkerArguments) -> Result<(), Failure> {
        let mut worker = Worker::new(crate::shell::runtime(arguments)?).secret(&secret());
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
        // In this order, a worker that refuses to serve is never announced.
        tokio::select! {
            biased;
            stopped = stop_signal() => stopped,
            failed = worker.serve(listener) => failed.map_err(|error| Failure::Message(format!("{error}. The secret is read from MCT_WORKER_SECRET"))),
            never = announce => never,
        }
    }
}
