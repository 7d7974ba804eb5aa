//! Locations, credentials, parallel listing, and conditional reads and writes.

#![warn(clippy::unwrap_used, clippy::expect_used)]
#![cfg_attr(test, allow(clippy::unwrap_used))]

mod bucket;
mod copy;
mod create;
mod credentials;
mod disk;
mod failure;
mod file_list;
mod folder;
mod http;
mod listing;
mod location;
mod oss;
mod register;
mod replies;
mod stores;
mod upload;

pub use disk::content_tag;
pub use file_list::{FileList, FileRef, KeyRange};
pub use folder::Folder;
pub use listing::{ListRequest, SortedListing};
pub use location::{Location, Overlap};
pub use register::{Register, Revision};
pub use stores::{Stores, Variables};
pub use upload::Upload;
