//! The state of one statement.
//!
//! DataFusion calls a table once for each scan, and passes nothing from one call to the next.
//! [`StatementState`] is what those calls share, such as the snapshot that a self-join reads twice.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Weak};

use datafusion::catalog::Session;
use datafusion::common::alias::AliasGenerator;
use datafusion::execution::SessionState;
use parking_lot::Mutex;

use crate::error::{Error, error};

/// Marks a session whose SQL must create, write and refresh nothing. No `SET` can reach an extension.
#[derive(Debug)]
pub struct ReadOnly;

impl ReadOnly {
    pub fn is_set(session: &dyn Session) -> bool {
        session.config().get_extension::<Self>().is_some()
    }

    /// The error for a statement that such a session refuses.
    pub fn refusal() -> Error {
        error!(
            Invalid,
            "the session is read-only, so its statements can't create, change, write or refresh anything"
        )
    }
}

/// All that the parts of one statement share. It lives as long as the statement's session or plan.
#[derive(Default)]
pub struct StatementState {
    /// The statement is only explained, and so must change nothing.
    pub is_explained: bool,
    /// One value of each type, so that each crate keeps its own part.
    parts: Mutex<HashMap<TypeId, Arc<dyn Any + Send + Sync>>>,
}

/// The statements of sessions that have only a table of ours, and so nothing that calls [`StatementState::begin`].
///
/// `SessionContext::state` gives each statement a new alias generator, whose address identifies it.
/// The weak reference keeps that address from being used again.
static UNANNOUNCED: Mutex<Vec<(Weak<AliasGenerator>, Weak<StatementState>)>> =
    Mutex::new(Vec::new());

impl StatementState {
    /// The state of an EXPLAIN.
    pub fn explained() -> Self {
        Self {
            is_explained: true,
            ..Self::default()
        }
    }

    /// Makes this the state of all that is planned with `session`.
    pub fn begin(self, session: &mut SessionState) -> Arc<Self> {
        let statement = Arc::new(self);
        session.config_mut().set_extension(Arc::clone(&statement));
        statement
    }

    /// The state that [`Self::begin`] gave to a session.
    pub fn begun(session: &dyn Session) -> Option<Arc<Self>> {
        session.config().get_extension()
    }

    /// The state of the statement that `session` is planning. The caller must keep it for others to share it.
    pub fn of(session: &dyn Session) -> Arc<Self> {
        if let Some(begun) = Self::begun(session) {
            return begun;
        }
        let identity = Arc::downgrade(&session.execution_props().alias_generator);
        let mut statements = UNANNOUNCED.lock();
        statements.retain(|(_, statement)| statement.strong_count() > 0);
        let known = statements.iter().find(|(known, _)| known.ptr_eq(&identity));
        known
            .and_then(|(_, statement)| statement.upgrade())
            .unwrap_or_else(|| {
                let statement = Arc::default();
                statements.retain(|(known, _)| !known.ptr_eq(&identity));
                statements.push((identity, Arc::downgrade(&statement)));
                statement
            })
    }

    /// The statement's one value of a type, made when it is first asked for.
    pub fn part<T: Default + Send + Sync + 'static>(&self) -> Arc<T> {
        let mut parts = self.parts.lock();
        let part = parts
            .entry(TypeId::of::<T>())
            .or_insert_with(|| Arc::new(T::default()));
        Arc::clone(part).downcast().unwrap_or_default()
    }
}

impl fmt::Debug for StatementState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StatementState")
            .field("is_explained", &self.is_explained)
            .finish_non_exhaustive()
    }
}
