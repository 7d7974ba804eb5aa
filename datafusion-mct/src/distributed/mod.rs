//! Scans on several machines. Stages, shuffles and transport are `datafusion-distributed`'s.

mod channels;
mod cluster;
mod shares;
mod worker;

pub use cluster::Cluster;
pub use worker::Worker;

/// Plans cross the network in DataFusion's encoding and ours, neither of which is stable between
/// releases.
const VERSION: &str = env!("CARGO_PKG_VERSION");
