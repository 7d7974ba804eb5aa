//! Hides a deep plan from the optimizer, until our query planner can optimize it on a large stack.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::common::metadata::ScalarAndMetadata;
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::common::{DFSchemaRef, ParamValues, Result};
use datafusion::logical_expr::expr::Placeholder;
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNodeCore};
use mct_guard_core::walk::has_node;

use super::with_large_stack;

/// A leaf that stands for a whole plan. It is compared by address, so that nothing walks the plan.
#[derive(Clone)]
struct Deferred {
    plan: Arc<LogicalPlan>,
    /// The id of each of the plan's placeholders.
    parameter_ids: Arc<[String]>,
    /// Those placeholders, shown as the leaf's own expressions so that `with_param_values` replaces them.
    parameters: Vec<Expr>,
}

/// A leaf that stands for the plan.
pub fn defer(plan: LogicalPlan) -> LogicalPlan {
    let fields = with_large_stack(|| plan.get_parameter_fields()).unwrap_or_default();
    let placeholder = |(id, field): (String, _)| {
        (
            id.clone(),
            Expr::Placeholder(Placeholder::new_with_field(id, field)),
        )
    };
    let (ids, parameters): (Vec<_>, _) = fields.into_iter().map(placeholder).unzip();
    let leaf = Deferred {
        plan: Arc::new(plan),
        parameter_ids: ids.into(),
        parameters,
    };
    LogicalPlan::Extension(Extension {
        node: Arc::new(leaf),
    })
}

fn deferred_in(node: &LogicalPlan) -> Option<&Deferred> {
    let LogicalPlan::Extension(extension) = node else {
        return None;
    };
    extension.node.as_any().downcast_ref()
}

pub(crate) fn is_deferred(node: &LogicalPlan) -> bool {
    deferred_in(node).is_some()
}

pub(crate) fn has_deferred(plan: &LogicalPlan) -> Result<bool> {
    has_node(plan, |node| Ok(is_deferred(node)))
}

/// Puts each hidden plan back. The application may have built more on top of it meanwhile.
pub(crate) fn expand_deferred(plan: LogicalPlan) -> Result<LogicalPlan> {
    let expand = |node: LogicalPlan| match deferred_in(&node) {
        Some(leaf) => leaf.expanded().map(Transformed::yes),
        None => Ok(Transformed::no(node)),
    };
    plan.transform_up_with_subqueries(expand).data()
}

impl Deferred {
    /// The plan, with the values that its parameters have been given.
    fn expanded(&self) -> Result<LogicalPlan> {
        let mut values = HashMap::new();
        for (id, parameter) in self.parameter_ids.iter().zip(&self.parameters) {
            if let Expr::Literal(value, metadata) = parameter.clone().unalias() {
                let name = id.trim_start_matches('$').to_owned();
                values.insert(name, ScalarAndMetadata::new(value, metadata));
            }
        }
        let plan = LogicalPlan::clone(&self.plan);
        if values.is_empty() {
            return Ok(plan);
        }
        plan.replace_params_with_values(&ParamValues::Map(values))
    }
}

impl UserDefinedLogicalNodeCore for Deferred {
    fn name(&self) -> &str {
        "DeepPlan"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        Vec::new()
    }

    fn schema(&self) -> &DFSchemaRef {
        self.plan.schema()
    }

    fn expressions(&self) -> Vec<Expr> {
        self.parameters.clone()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }

    fn with_exprs_and_inputs(&self, parameters: Vec<Expr>, _: Vec<LogicalPlan>) -> Result<Self> {
        Ok(Self {
            parameters,
            ..self.clone()
        })
    }
}

impl fmt::Debug for Deferred {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("DeepPlan: optimized when it is run")
    }
}

impl PartialEq for Deferred {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.plan, &other.plan) && self.parameters == other.parameters
    }
}

impl Eq for Deferred {}

impl PartialOrd for Deferred {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        let key = |leaf: &Self| (Arc::as_ptr(&leaf.plan), leaf.parameters.clone());
        key(self).partial_cmp(&key(other))
    }
}

impl Hash for Deferred {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.plan).hash(state);
    }
}
