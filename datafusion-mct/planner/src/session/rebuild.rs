//! Rebuilds a session, which is DataFusion's only way to change its planner or its physical rules.
//!
//! `SessionStateBuilder` is not faithful. It forgets the session's id, changes one setting, and
//! registers functions in hash order, so that the alias of one can displace another. All that is
//! put right here. It also drops prepared plans, which nothing can read or carry over.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::catalog::MemoryCatalogProviderList;
use datafusion::common::Result;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};

/// Whether a rebuild might lose statements that the application has prepared.
///
/// Only the session's `Debug` output shows them. If its form ever changes, the answer is yes.
pub fn has_prepared_plans(state: &SessionState) -> bool {
    let mut state = state.clone();
    // A catalog would print all its tables, and some tables all their rows.
    state.register_catalog_list(Arc::new(MemoryCatalogProviderList::new()));
    !format!("{state:?}").ends_with(", prepared_plans: {} }")
}

/// The same session, but for what `change` does to its builder.
pub(super) fn rebuild(
    old: SessionState,
    change: impl FnOnce(SessionStateBuilder) -> SessionStateBuilder,
) -> Result<SessionState> {
    // The builder would otherwise add a default catalog to a list that other sessions may share.
    let config = old.config().clone();
    let mut builder = SessionStateBuilder::new_from_existing(old.clone())
        .with_session_id(old.session_id().to_owned())
        .with_config(config.with_create_default_catalog_and_schema(false));
    *builder.scalar_functions() = None;
    *builder.aggregate_functions() = None;
    *builder.window_functions() = None;
    *builder.higher_order_functions() = None;

    let mut new = change(builder).build();
    *new.config_mut() = old.config().clone();
    Registry {
        functions: SessionState::scalar_functions,
        register: SessionState::register_udf,
        deregister: SessionState::deregister_udf,
    }
    .copy(&old, &mut new)?;
    Registry {
        functions: SessionState::aggregate_functions,
        register: SessionState::register_udaf,
        deregister: SessionState::deregister_udaf,
    }
    .copy(&old, &mut new)?;
    Registry {
        functions: SessionState::window_functions,
        register: SessionState::register_udwf,
        deregister: SessionState::deregister_udwf,
    }
    .copy(&old, &mut new)?;
    Registry {
        functions: SessionState::higher_order_functions,
        register: SessionState::register_higher_order_function,
        deregister: SessionState::deregister_higher_order_function,
    }
    .copy(&old, &mut new)?;
    Ok(new)
}

/// What registering or deregistering returns: the function that had the name before.
type Displaced<F> = Result<Option<Arc<F>>>;

/// A session's functions of one kind, by their names and aliases.
struct Registry<F> {
    functions: fn(&SessionState) -> &HashMap<String, Arc<F>>,
    register: fn(&mut SessionState, Arc<F>) -> Displaced<F>,
    deregister: fn(&mut SessionState, &str) -> Displaced<F>,
}

impl<F> Registry<F> {
    /// Makes each name mean in `new` what it means in `old`.
    fn copy(&self, old: &SessionState, new: &mut SessionState) -> Result<()> {
        let wanted = (self.functions)(old);
        self.register_all(wanted, new)?;
        // A function brings back any alias that the application had deregistered.
        let mut revived: Vec<_> = (self.functions)(new).keys().cloned().collect();
        revived.retain(|name| !wanted.contains_key(name));
        for name in revived {
            (self.deregister)(new, &name)?;
        }
        // That takes the function's other aliases too, and a name too many is better than one too
        // few.
        self.register_all(wanted, new)
    }

    /// Registering a function takes all its aliases, from whichever function had them. So those
    /// that were displaced are registered again, and each round settles at least one for good.
    fn register_all(
        &self,
        wanted: &HashMap<String, Arc<F>>,
        state: &mut SessionState,
    ) -> Result<()> {
        for _ in 0..wanted.len() {
            let mut is_settled = true;
            for (name, function) in wanted {
                let present = (self.functions)(state).get(name);
                if !present.is_some_and(|present| Arc::ptr_eq(present, function)) {
                    (self.register)(state, Arc::clone(function))?;
                    is_settled = false;
                }
            }
            if is_settled {
                break;
            }
        }
        Ok(())
    }
}
