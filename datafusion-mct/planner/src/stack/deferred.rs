//! Hides a deep plan from the optimizer, until our query planner can optimize it on a large stack.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::common::{DFSchemaRef, Result};
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNodeCore};

use crate::guards::has_node;

/// A leaf that stands for a whole plan. It is compared by address, so that nothing walks the plan.
#[derive(Clone)]
struct Deferred(Arc<LogicalPlan>);

/// A leaf that stands for the plan.
pub(crate) fn defer(plan: LogicalPlan) -> LogicalPlan {
    LogicalPlan::Extension(Extension {
        node: Arc::new(Deferred(Arc::new(plan))),
    })
}

fn deferred_in(node: &LogicalPlan) -> Option<&LogicalPlan> {
    let LogicalPlan::Extension(extension) = node else {
        return None;
    };
    let deferred = extension.node.as_any().downcast_ref::<Deferred>()?;
    Some(&deferred.0)
}

pub(crate) fn has_deferred(plan: &LogicalPlan) -> Result<bool> {
    has_node(plan, |node| Ok(deferred_in(node).is_some()))
}

/// Puts each hidden plan back. The application may have built more on top of it meanwhile.
pub(crate) fn expand_deferred(plan: LogicalPlan) -> Result<LogicalPlan> {
    let expand = |node: LogicalPlan| match deferred_in(&node) {
        Some(hidden) => Ok(Transformed::yes(hidden.clone())),
        None => Ok(Transformed::no(node)),
    };
    plan.transform_up_with_subqueries(expand).data()
}

impl UserDefinedLogicalNodeCore for Deferred {
    fn name(&self) -> &str {
        "DeepPlan"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        Vec::new()
    }

    fn schema(&self) -> &DFSchemaRef {
        self.0.schema()
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }

    fn with_exprs_and_inputs(&self, _: Vec<Expr>, _: Vec<LogicalPlan>) -> Result<Self> {
        Ok(self.clone())
    }
}

impl fmt::Debug for Deferred {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("DeepPlan: optimized when it is run")
    }
}

impl PartialEq for Deferred {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Deferred {}

impl PartialOrd for Deferred {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Arc::as_ptr(&self.0).partial_cmp(&Arc::as_ptr(&other.0))
    }
}

impl Hash for Deferred {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}
