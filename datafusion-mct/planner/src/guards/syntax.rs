//! Runs the guards that mend a syntax tree, because its plan would no longer show the fault.
//!
//! Only a statement that we parse can be mended so. `SessionContext::sql` parses its own.

use std::ops::ControlFlow;

use datafusion::common::{DataFusionError, Result};
use datafusion::sql::sqlparser::ast::{Expr, Query, VisitMut, VisitorMut};
use mct_guard_core::hooks::Hook;

use super::all_hooks;

/// Mends each expression and query of a tree, after its parts. Once the tree has been planned, the
/// plan must go through [`finish_planning`](super::finish_planning).
pub fn mend_syntax(tree: &mut impl VisitMut) -> Result<()> {
    let is_for_syntax = |hook: &Hook| matches!(hook, Hook::SqlExpr(_) | Hook::SqlQuery(_));
    let mut mender = Mender(all_hooks().filter(is_for_syntax).collect());
    tree.visit(&mut mender).break_value().map_or(Ok(()), Err)
}

struct Mender(Vec<Hook>);

impl VisitorMut for Mender {
    type Break = DataFusionError;

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Self::Break> {
        for hook in &self.0 {
            if let Hook::SqlExpr(mend) = hook {
                mend(expr);
            }
        }
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Self::Break> {
        for hook in &self.0 {
            if let Hook::SqlQuery(mend) = hook
                && let Err(error) = mend(query)
            {
                return ControlFlow::Break(error);
            }
        }
        ControlFlow::Continue(())
    }
}
