//! Tells DataFusion's DROP TABLE and DROP VIEW from the other callers of `deregister_table`.
//!
//! `SessionContext::deregister_table` and CREATE OR REPLACE TABLE AS must delete nothing: the latter has yet to read
//! its query. Only DROP looks a table up, asks for its type but never its schema, and deregisters it, all without waiting.

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, Ordering};

use mct_common::name::TableName;

thread_local! {
    /// The stored table that was asked for its type since this thread's last lookup.
    static ASKED_FOR_TYPE: RefCell<Option<TableName>> = const { RefCell::new(None) };
}

/// Called at each lookup.
pub(crate) fn clear() {
    ASKED_FOR_TYPE.set(None);
}

/// Watches the provider that one lookup gave.
#[derive(Debug)]
pub(crate) struct DropSign {
    name: TableName,
    is_being_queried: AtomicBool,
}

impl DropSign {
    pub fn new(name: TableName) -> Self {
        Self {
            name,
            is_being_queried: AtomicBool::new(false),
        }
    }

    pub fn on_schema(&self) {
        self.is_being_queried.store(true, Ordering::Relaxed);
    }

    pub fn on_table_type(&self) {
        if !self.is_being_queried.load(Ordering::Relaxed) {
            ASKED_FOR_TYPE.set(Some(self.name.clone()));
        }
    }
}

/// Whether a DROP of this name is under way.
pub(crate) fn take(name: &TableName) -> bool {
    ASKED_FOR_TYPE.take().as_ref() == Some(name)
}
