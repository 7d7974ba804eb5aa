//! SQL over folders of millions of small files, for [DataFusion](datafusion).
//!
//! A cached table keeps its list of files in a Delta table, so queries never list the store.
//!
//! ```
//! use datafusion::prelude::SessionContext;
//! use datafusion_mct::Mct;
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let scratch = tempfile::tempdir()?;
//! # std::env::set_current_dir(&scratch)?;
//! # std::fs::create_dir("events")?;
//! # std::fs::write("events/1.json", r#"{"id": 1, "dt": "a"}"#)?;
//! let session = SessionContext::new();
//! let mct = Mct::install(&session, "warehouse").await?;
//! mct.sql(
//!     "CREATE EXTERNAL TABLE events (id BIGINT, dt STRING) STORED AS JSON
//!      LOCATION 'events' TBLPROPERTIES ('metadata.cache.mode' = 'manual');
//!      ALTER TABLE events REFRESH METADATA",
//! )
//! .await?;
//! assert_eq!(session.table("events").await?.count().await?, 1);
//! # Ok(())
//! # }
//! ```
//!
//! Start at [`Mct`]. The repository's `docs` folder describes the SQL, the formats and the guarantees.

#![warn(missing_docs, clippy::unwrap_used, clippy::expect_used)]
#![cfg_attr(test, allow(clippy::unwrap_used))]

mod catalog;
#[cfg(feature = "distributed")]
mod distributed;
mod facts;
mod rows;
mod rules;
mod run;
mod schedule;
mod session;
mod warehouse;

/// The version of DataFusion that this library is built on.
pub use datafusion;
#[cfg(feature = "distributed")]
pub use distributed::{Cluster, Worker};
pub use mct_common::error::{Error, ErrorKind, Result};
pub use mct_common::host::{Clock, Event};
pub use mct_common::properties::PROPERTIES;
pub use mct_common::secrets::redact;
pub use mct_hive::Statement;
pub use run::Output;
pub use schedule::Scheduler;
pub use session::{ExternalTable, FileFormat, Mct, MctBuilder};
