//! Estimates the stack that a plan takes to run, and refuses one that would overflow it.
//!
//! The costs were found by trial in an unoptimized build, and have a margin. `tests/suite/stack.rs`
//! runs the deepest plan of each shape that they admit.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, ScalarValue};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::{Case, Cast, Expr, LogicalPlan, Operator, TryCast};
use mct_common::error::bail;
use mct_common::settings::Settings;

/// For the caller's own frames, the runtime's, and the reading of a file at the bottom of the plan.
const RESERVED_BYTES: usize = 512 << 10;
/// One level of an expression.
const EXPR_BYTES: usize = 5 << 10;
/// One level of a nested type.
const TYPE_BYTES: usize = 24 << 10;
/// A node that leaves nothing in the physical plan, and only has to be dropped.
const ALIAS_BYTES: usize = 1 << 10;
/// A node that becomes one simple operator.
const SIMPLE_NODE_BYTES: usize = 6 << 10;
/// A join, or a subquery, which becomes one.
const JOIN_BYTES: usize = 24 << 10;
/// A node that becomes several operators, with an exchange between them.
const STAGED_NODE_BYTES: usize = 52 << 10;
/// An optimized build's frames are five or six times smaller.
const BUILD_FACTOR: usize = if cfg!(debug_assertions) { 1 } else { 4 };

/// DataFusion can optimize a plan of this many levels on a 2 MB stack.
const MAX_LEVELS_OPTIMIZED_IN_PLACE: usize = 48;

/// The deepest path through a plan or an expression.
#[derive(Debug, Clone, Copy, Default)]
pub struct Depth {
    /// Nodes and levels of expressions.
    levels: usize,
    /// The stack that running them takes.
    bytes: usize,
}

impl Depth {
    /// The expressions along a path add up, because the optimizer merges projections and filters.
    pub fn of_plan(plan: &LogicalPlan) -> Result<Self> {
        let mut own = Self::default();
        plan.apply_expressions(|expr| {
            own = own.max(Self::of_expr(expr)?);
            Ok(TreeNodeRecursion::Continue)
        })?;
        let mut below = Self::default();
        for input in plan.inputs() {
            below = below.max(Self::of_plan(input)?);
        }
        let mut subqueries = 0;
        plan.apply_subqueries(|subquery| {
            subqueries += 1;
            below = below.max(Self::of_plan(subquery)?);
            Ok(TreeNodeRecursion::Continue)
        })?;
        let node = Self::levels(1, node_bytes(plan));
        // Each subquery is joined on top of the one before.
        let joins = Self::levels(subqueries, JOIN_BYTES);
        Ok(below.plus(node).plus(joins).plus(own))
    }

    pub fn of_expr(expr: &Expr) -> Result<Self> {
        Self::of_operand(expr, Operator::And)
    }

    /// The optimizer splits a conjunction and joins its terms into a chain again, however it was
    /// balanced. `chained` is AND, or OR below a NOT, which the optimizer turns into AND.
    fn of_operand(expr: &Expr, chained: Operator) -> Result<Self> {
        let chained = match (expr, chained) {
            (Expr::Not(_), Operator::And) => Operator::Or,
            (Expr::Not(_), _) => Operator::And,
            _ => chained,
        };
        let mut deepest = Self::default();
        expr.apply_children(|operand| {
            // The links of a chain are counted once, at its top.
            for term in terms_of(operand, expr, chained) {
                deepest = deepest.max(Self::of_operand(term, chained)?);
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        let own = match expr {
            Expr::Alias(_) | Expr::Column(_) | Expr::Literal(..) => Self::default(),
            Expr::BinaryExpr(link) if link.op == chained => {
                Self::levels(terms_of(expr, expr, chained).len() - 1, EXPR_BYTES)
            }
            // The optimizer turns it into a chain of ANDs and ORs.
            Expr::Case(case) if is_boolean(case) => {
                Self::levels(2 * case.when_then_expr.len(), EXPR_BYTES)
            }
            Expr::Cast(Cast { field, .. }) | Expr::TryCast(TryCast { field, .. }) => {
                let nested = Self::levels(nesting_of(field.data_type()), TYPE_BYTES);
                nested.plus(Self::levels(1, EXPR_BYTES))
            }
            _ => Self::levels(1, EXPR_BYTES),
        };
        Ok(deepest.plus(own))
    }

    /// Whether it must be optimized on a large stack.
    pub fn is_deep(self) -> bool {
        self.levels > MAX_LEVELS_OPTIMIZED_IN_PLACE
    }

    /// Refuses what the session's threads have too little stack to run.
    pub fn check(self, options: &ConfigOptions) -> Result<()> {
        let available = Settings::of(options).stack_bytes;
        let needed = RESERVED_BYTES + self.bytes / BUILD_FACTOR;
        if needed > available {
            bail!(
                Invalid,
                "the statement chains too many operators, joins, CTEs or views for threads with {} KB of stack, \
                 and needs {} KB. Store a part of it in a table, or run it on larger stacks and say so with MctBuilder::stack_bytes",
                available >> 10,
                needed.div_ceil(1 << 10)
            );
        }
        Ok(())
    }

    fn levels(levels: usize, bytes_each: usize) -> Self {
        Self {
            levels,
            bytes: levels * bytes_each,
        }
    }

    fn plus(self, other: Self) -> Self {
        Self {
            levels: self.levels + other.levels,
            bytes: self.bytes + other.bytes,
        }
    }

    fn max(self, other: Self) -> Self {
        Self {
            levels: self.levels.max(other.levels),
            bytes: self.bytes.max(other.bytes),
        }
    }
}

/// The terms of `operand`, if it continues a chain that `parent` is a link of. Otherwise just
/// itself.
fn terms_of<'a>(operand: &'a Expr, parent: &Expr, chained: Operator) -> Vec<&'a Expr> {
    match parent {
        Expr::BinaryExpr(link) if link.op == chained => {
            datafusion::logical_expr::utils::split_binary(operand, chained)
        }
        _ => vec![operand],
    }
}

fn is_boolean(case: &Case) -> bool {
    let mut results = case.when_then_expr.iter().map(|(_, then)| &**then);
    results.all(|result| matches!(result, Expr::Literal(ScalarValue::Boolean(_), _)))
}

fn nesting_of(data_type: &DataType) -> usize {
    match data_type {
        DataType::List(item)
        | DataType::LargeList(item)
        | DataType::FixedSizeList(item, _)
        | DataType::Map(item, _) => 1 + nesting_of(item.data_type()),
        DataType::Struct(fields) => {
            let members = fields.iter().map(|field| nesting_of(field.data_type()));
            1 + members.max().unwrap_or(0)
        }
        _ => 0,
    }
}

fn node_bytes(node: &LogicalPlan) -> usize {
    match node {
        // Nested unions become one.
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::Subquery(_) | LogicalPlan::Union(_) => {
            ALIAS_BYTES
        }
        LogicalPlan::Join(_) | LogicalPlan::Sort(_) => JOIN_BYTES,
        LogicalPlan::Aggregate(_)
        | LogicalPlan::Distinct(_)
        | LogicalPlan::RecursiveQuery(_)
        | LogicalPlan::Window(_) => STAGED_NODE_BYTES,
        _ => SIMPLE_NODE_BYTES,
    }
}
