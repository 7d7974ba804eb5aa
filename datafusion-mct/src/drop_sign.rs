//! Tells DataFusion's DROP TABLE and DROP VIEW from the other callers of `deregister_table`.
//!
//! `SessionContext::deregister_table` and CREATE OR REPLACE must delete nothing: the replacement has yet to
//! be made, and may read the old table. DataFusion says no more than the order of its calls, which it makes
//! on one thread with no wait between them:
//!
//! | Statement | Calls |
//! |---|---|
//! | DROP | `table`, `table_type`, `deregister_table` |
//! | CREATE OR REPLACE TABLE or VIEW | `table`, `schema`, `deregister_table` |
//! | CREATE OR REPLACE EXTERNAL TABLE | `table`, `table_exist`, and then those of DROP |

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, Ordering};

use mct_common::name::TableName;

/// How far a thread has come through those calls.
#[derive(Debug, Default, PartialEq)]
enum Step {
    #[default]
    None,
    /// It has looked a stored table up, and not used it.
    LookedUp(TableName),
    /// It has then asked whether that exists.
    Replacing(TableName),
    /// It holds a provider, and has asked it for its type alone.
    Dropping(TableName),
}

thread_local! {
    static STEP: RefCell<Step> = RefCell::default();
}

/// One call of `table`.
pub(crate) struct Lookup {
    name: TableName,
    is_for_replacing: bool,
}

impl Lookup {
    pub fn begin(name: TableName) -> Self {
        let is_for_replacing = matches!(STEP.take(), Step::Replacing(replaced) if replaced == name);
        Self {
            name,
            is_for_replacing,
        }
    }

    /// It may end on another thread than it began on.
    pub fn end(self) {
        STEP.set(if self.is_for_replacing {
            Step::Replacing(self.name)
        } else {
            Step::LookedUp(self.name)
        });
    }
}

pub(crate) fn on_table_exist(name: &TableName) {
    advance(Step::LookedUp(name.clone()), Step::Replacing(name.clone()));
}

/// Whether a DROP of this name is under way.
pub(crate) fn is_dropping(name: &TableName) -> bool {
    STEP.take() == Step::Dropping(name.clone())
}

fn advance(from: Step, to: Step) {
    // A provider may be dropped while its thread ends.
    _ = STEP.try_with(|step| {
        if *step.borrow() == from {
            step.replace(to);
        }
    });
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
        if !self.is_being_queried.swap(true, Ordering::Relaxed) {
            advance(Step::LookedUp(self.name.clone()), Step::None);
        }
    }

    pub fn on_table_type(&self) {
        if !self.is_being_queried.load(Ordering::Relaxed) {
            advance(
                Step::LookedUp(self.name.clone()),
                Step::Dropping(self.name.clone()),
            );
        }
    }
}

/// DROP VIEW of a table asks for its type too, and then lets go of it.
impl Drop for DropSign {
    fn drop(&mut self) {
        advance(Step::Dropping(self.name.clone()), Step::None);
    }
}
