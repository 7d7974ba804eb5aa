//! SQL over folders of millions of small files, for [DataFusion](datafusion).
//!
//! Take as much as you need:
//!
//! - [`ManifestTable`] takes the place of `ListingTable`. It keeps its list of files in a Delta table, so queries
//!   never list the store. It needs nothing else installed.
//! - [`install_planner`] adds shared CTEs, and guards on DataFusion's wrong answers, for any table.
//! - `Mct` adds a warehouse of stored tables, Hive's statements and a scheduler.
//!
//! ```
//! use std::sync::Arc;
//!
//! use datafusion::prelude::SessionContext;
//! use datafusion_mct::{FileFormat, ManifestTable, ManifestTableConfig};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let scratch = tempfile::tempdir()?;
//! # std::env::set_current_dir(&scratch)?;
//! # std::fs::create_dir("events")?;
//! # std::fs::write("events/1.json", r#"{"id": 1}"#)?;
//! let session = SessionContext::new();
//! let config = ManifestTableConfig::new("events")
//!     .with_format(FileFormat::Json)
//!     .with_manifest("manifests/events");
//! let table = Arc::new(ManifestTable::open_or_create(&session.state(), config).await?);
//! session.register_table("events", table.clone())?;
//!
//! std::fs::write("events/2.json", r#"{"id": 2}"#)?;
//! assert_eq!(table.refresh(&session.state()).await?.added, 1);
//! assert_eq!(session.table("events").await?.count().await?, 2);
//! # Ok(())
//! # }
//! ```
//!
//! | Feature | Default | Adds |
//! |---|---|---|
//! | `clouds` | yes | Clients for S3, OSS, GCS and Azure. Stores that the session has registered need none |
//! | `hive` | yes | `Mct` |
//! | `proto` | no | `ManifestTableCodec`, for `datafusion-proto` |
//! | `distributed` | no | `Cluster` and `Worker` |
//!
//! The repository's `docs` folder describes the SQL, the formats and the guarantees.

#![warn(missing_docs, clippy::unwrap_used, clippy::expect_used)]
#![cfg_attr(test, allow(clippy::unwrap_used))]

#[cfg(feature = "proto")]
mod codec;
#[cfg(feature = "distributed")]
mod distributed;
mod facts;
mod rules;

#[cfg(feature = "hive")]
mod catalog;
#[cfg(feature = "hive")]
mod drop_sign;
#[cfg(feature = "hive")]
mod rows;
#[cfg(feature = "hive")]
mod run;
#[cfg(feature = "hive")]
mod schedule;
#[cfg(feature = "hive")]
mod session;
#[cfg(feature = "hive")]
mod warehouse;

/// The version of DataFusion that this library is built on.
pub use datafusion;
pub use mct_common::error::{Error, ErrorKind, Result};
pub use mct_common::host::{Clock, Event};
pub use mct_common::properties::PROPERTIES;
pub use mct_common::secrets::redact;
pub use mct_formats::is_decoding_untrusted_file;
#[cfg(feature = "hive")]
pub use mct_hive::Statement;
pub use mct_table::provider::{
    AnalyzeReport, CompactOptions, CompactReport, ExpireOptions, ExpireReport, FileFormat,
    ManifestTable, ManifestTableConfig, ManifestTableFactory, RefreshReport, RemoveOrphansOptions,
    RewriteManifestsOptions, RewriteManifestsReport, SnapshotInfo, TableLocation,
};

#[cfg(feature = "proto")]
pub use self::codec::ManifestTableCodec;
#[cfg(feature = "distributed")]
pub use self::distributed::{Cluster, Worker};
pub use self::rules::{install_planner, with_planner};
#[cfg(feature = "hive")]
pub use self::run::Output;
#[cfg(feature = "hive")]
pub use self::schedule::Scheduler;
#[cfg(feature = "hive")]
pub use self::session::{ExternalTable, Mct, MctBuilder};
