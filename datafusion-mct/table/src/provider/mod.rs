//! [`ManifestTable`]: how it is opened, scanned, written and maintained.

mod config;
mod factory;
mod freshness;
mod identity;
mod infer;
mod listing_options;
mod open;
mod options;
mod plan;
mod procedures;
mod reports;
mod schedule;
mod sink;
mod table;

pub use config::{FileFormat, ManifestTableConfig, TableLocation};
pub use factory::ManifestTableFactory;
pub use infer::infer_from_sample;
pub use options::{CompactOptions, ExpireOptions, RemoveOrphansOptions, RewriteManifestsOptions};
pub use reports::{
    AnalyzeReport, CompactReport, ExpireReport, RefreshReport, RewriteManifestsReport, SnapshotInfo,
};
pub use schedule::{DueWorkOutcome, run_due_work};
#[cfg(feature = "proto")]
pub(crate) use sink::Sink;
pub use table::{AsOf, ManifestTable};
