//! Locations, credentials, parallel listing, and conditional reads and writes.
//!
//! A [`Location`] names a folder, and [`Stores::open`] turns it into a [`Folder`], through which
//! all I/O goes. Behind a folder is one of three things:
//!
//! - the local disk, which this crate reads and writes directly;
//! - an `ObjectStore` that the application registered with DataFusion, under any scheme;
//! - a client for S3, OSS, GCS or Azure that this crate builds, with the `clouds` feature.

#![warn(clippy::unwrap_used, clippy::expect_used)]
#![cfg_attr(test, allow(clippy::unwrap_used))]

mod bucket;
#[cfg_attr(not(feature = "clouds"), path = "no_cloud.rs")]
mod cloud;
mod cost;
mod disk;
mod etag;
mod file_list;
mod folder;
mod listing;
mod location;
mod numbered_log;
mod register;
mod stores;
mod upload;

pub use cost::{Latency, ReadCost};
pub use etag::EtagKind;
pub use file_list::{FileList, FileRef, KeyRange};
pub use folder::Folder;
pub use listing::{ListRequest, SortedListing};
pub use location::{Location, Overlap};
pub use numbered_log::{EntryName, LogEntry, LogNaming, NumberedLog};
pub use register::{Register, Revision};
pub use stores::{Stores, Variables};
pub use upload::Upload;
