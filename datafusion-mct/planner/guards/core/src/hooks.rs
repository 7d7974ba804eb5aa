//! The points in planning at which a guard can act.
//!
//! A hook is called only for a guarded plan, so no guard needs to ask.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::config::ConfigOptions;
use datafusion::execution::SessionState;
use datafusion::logical_expr::planner::{RelationPlannerContext, RelationPlanning};
use datafusion::logical_expr::{AggregateUDF, BinaryExpr, Expr, LogicalPlan, ScalarUDF, WindowUDF};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::sql::sqlparser::ast;

use crate::tables::TableFacts;

pub type Plan = Arc<dyn ExecutionPlan>;
pub type Rewritten = Result<Transformed<LogicalPlan>>;

pub type Analysis = fn(LogicalPlan, &AnalysisContext<'_>) -> Result<LogicalPlan>;
pub type ExprRewrite = fn(Expr, &ExprContext<'_>) -> Result<Transformed<Expr>>;
pub type Optimization = fn(LogicalPlan, &dyn OptimizerConfig) -> Rewritten;
pub type PhysicalRewrite = fn(Plan) -> Result<Plan>;
/// Is given DataFusion's rule, and calls it where that is safe.
pub type AroundPhysical = fn(&dyn Fn(Plan) -> Result<Plan>, Plan) -> Result<Plan>;

/// What an analyzer hook may consult.
pub struct AnalysisContext<'a> {
    pub options: &'a ConfigOptions,
    pub facts: &'a dyn TableFacts,
}

/// What an expression hook may consult.
pub struct ExprContext<'a> {
    /// The columns that the expression can read.
    pub schema: &'a DFSchema,
    pub options: &'a ConfigOptions,
}

/// When an expression hook runs.
#[derive(Clone, Copy, PartialEq)]
pub enum ExprStage {
    /// Before DataFusion's analyzer brings operands to common types.
    Written,
    /// After that, and before the optimizer folds or simplifies anything.
    Coerced,
    /// After the optimizer's last pass, which has seen DataFusion's own expressions.
    Optimized,
}

/// One thing that a guard does. A `name` starts with `mct_`, and shows in `EXPLAIN VERBOSE`.
#[derive(Clone, Copy)]
pub enum Hook {
    /// Mends an expression of a statement that we parse, after its operands.
    SqlExpr(fn(&mut ast::Expr)),
    /// Mends a query of such a statement, after its subqueries.
    SqlQuery(fn(&mut ast::Query) -> Result<()>),
    /// Plans an item of a FROM that a `SqlQuery` hook has marked, and gives any other back.
    Relation(fn(ast::TableFactor, &mut dyn RelationPlannerContext) -> Result<RelationPlanning>),
    /// Rewrites the plan of a table, view or subquery in a FROM, before its reader is planned.
    AfterRelation {
        is_needed: fn(&LogicalPlan) -> bool,
        rewrite: fn(LogicalPlan) -> Result<LogicalPlan>,
    },
    /// Rewrites the plan of a statement that we parse, as soon as it is made.
    AfterPlanning(fn(LogicalPlan) -> Result<LogicalPlan>),
    /// Rewrites a plan before DataFusion's analyzer brings operands to common types.
    BeforeCoercion {
        name: &'static str,
        rewrite: Analysis,
    },
    /// Rewrites a plan after that, when every type is final.
    AfterCoercion {
        name: &'static str,
        rewrite: Analysis,
    },
    /// Rewrites a `+`, `-`, `*` or `/` in a way that changes its type. So it runs as SQL is planned,
    /// in a session whose plans are all guarded, and otherwise at `ExprStage::Written`.
    Arithmetic(fn(BinaryExpr, &DFSchema) -> Transformed<Expr>),
    /// Rewrites one expression, after its operands. Its name is kept. A plan may be analyzed more
    /// than once, so the rewrite must leave its own result alone.
    Expression(ExprStage, ExprRewrite),
    /// Rewrites a whole plan in each pass of the optimizer.
    Optimizer {
        name: &'static str,
        place: Place,
        rewrite: Optimization,
    },
    /// Runs in place of DataFusion's optimizer rule of this name.
    AroundOptimizer {
        rule: &'static str,
        around: AroundOptimizer,
    },
    /// Rewrites a plan once, after the optimizer's last pass.
    AfterOptimizer(fn(LogicalPlan) -> Result<LogicalPlan>),
    /// Rewrites a physical plan.
    Physical {
        name: &'static str,
        place: Place,
        rewrite: PhysicalRewrite,
    },
    /// Runs in place of each physical rule whose name starts so.
    AroundPhysical {
        prefix: &'static str,
        around: AroundPhysical,
    },
    /// Functions that the guard puts into plans. Whoever decodes a plan finds them by name.
    Functions(fn() -> Vec<Arc<ScalarUDF>>),
    /// The same, for aggregates.
    Aggregates(fn() -> Vec<Arc<AggregateUDF>>),
    /// The same, for window functions.
    Windows(fn() -> Vec<Arc<WindowUDF>>),
    /// Replaces the functions of these names. It gives `None` for one that isn't DataFusion's own.
    ReplaceFunctions {
        names: &'static [&'static str],
        replace: fn(&Arc<ScalarUDF>) -> Option<ScalarUDF>,
    },
    /// Changes a session in which all plans are guarded. It may be called on one more than once.
    Session(fn(&mut SessionState)),
}

/// Where a rule goes among those that are there already.
#[derive(Clone, Copy)]
pub enum Place {
    First,
    /// Just before the rule of this name.
    Before(&'static str),
    Last,
}

/// A function that is given DataFusion's rule, and calls it where that is safe.
#[derive(Debug, Clone, Copy)]
pub enum AroundOptimizer {
    /// It is called as the rule would be, which for most rules is once for each node.
    EachCall(fn(&dyn OptimizerRule, LogicalPlan, &dyn OptimizerConfig) -> Rewritten),
    /// It is called once, with the whole plan.
    WholePlan(fn(&dyn OptimizerRule, LogicalPlan, &dyn OptimizerConfig) -> Rewritten),
}
