//! DataFusion turns subqueries into joins, and gets only some shapes right. The others are
//! rewritten into those.
//!
//! It is right for EXISTS, for an IN whose NULL counts as false, and for a correlated scalar
//! subquery that is one aggregate, if the only correlation is in the subquery's own WHERE.

mod correlation;
mod kinds;
mod lateral;
mod lift;
mod membership;
mod placement;
mod references;
mod scalars;
mod totals;
mod unnest;

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, JoinType, Result, Spans, not_impl_err};
use datafusion::config::ConfigOptions;
use datafusion::functions_aggregate::count::count_all;
use datafusion::logical_expr::expr::Exists;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    Expr, Filter, LogicalPlan, LogicalPlanBuilder, Operator, Subquery, lit,
};
use datafusion::optimizer::decorrelate_predicate_subquery::DecorrelatePredicateSubquery;
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use mct_guard_core::hooks::{Hook, Place, Rewritten};
use mct_guard_core::walk::{has_expr, has_node, rewrite_exprs, rewrite_nodes};

use self::correlation::{check_reach, free_references, is_correlated, is_simple, refuse};
use self::kinds::{is_reference, is_scalar, is_subquery, is_test};
use self::lift::{Lifted, Needed};
use self::membership::Membership;
use self::placement::{filter_above, needs_join, place_subqueries, project_below};
use self::totals::Total;

/// These change types, so they run before the guards that choose by type.
pub const TYPE_HOOKS: &[Hook] = &[Hook::AfterCoercion {
    name: "mct_subquery_types",
    rewrite: |plan, context| settle_types(plan, context.options),
}];

pub const HOOKS: &[Hook] = &[
    Hook::AfterCoercion {
        name: "mct_subquery_shapes",
        rewrite: |plan, _| reshape(plan),
    },
    Hook::Optimizer {
        name: "mct_subqueries",
        place: Place::First,
        rewrite: rewrite_plan,
    },
    Hook::AfterOptimizer(check_all_joined),
    Hook::Functions(|| {
        vec![
            Arc::clone(&scalars::NULLABLE),
            Arc::clone(&scalars::ONLY_ROW),
        ]
    }),
];

/// The node whose subqueries are rewritten.
struct Outer<'a> {
    /// The columns of its inputs.
    schema: DFSchema,
    config: &'a dyn OptimizerConfig,
}

fn settle_types(plan: LogicalPlan, options: &ConfigOptions) -> Result<LogicalPlan> {
    let is_concerned = |expr: &Expr| is_scalar(expr) || is_reference(expr);
    if !has_node(&plan, |node| has_expr(node, is_concerned))? {
        return Ok(plan);
    }
    references::refresh_types(scalars::declare_nullable(plan)?.data, options)
}

/// Rewrites the subqueries that DataFusion's analyzer would refuse.
fn reshape(plan: LogicalPlan) -> Result<LogicalPlan> {
    if !has_node(&plan, |node| has_expr(node, needs_join))? {
        return Ok(plan);
    }
    let plan = rewrite_nodes(plan, place_subqueries)?;
    rewrite_nodes(plan, scalars::make_totals)
}

fn rewrite_plan(plan: LogicalPlan, config: &dyn OptimizerConfig) -> Rewritten {
    scalars::declare_nullable(plan)?.transform_data(|plan| {
        plan.transform_up_with_subqueries(|node| {
            rewrite_node(node, config)?
                .transform_data(unnest::lower_lateral)?
                .transform_data(|node| lateral::rewrite_join(node, config))
        })
    })
}

/// DataFusion leaves a subquery that it can't join in the plan, and fails on it later.
fn check_all_joined(plan: LogicalPlan) -> Result<LogicalPlan> {
    let is_left = |expr: &Expr| needs_join(expr) || is_reference(expr);
    if has_node(&plan, |node| has_expr(node, is_left))? {
        return not_impl_err!("a subquery of this shape, or in this place. Write it as a join");
    }
    Ok(plan)
}

fn rewrite_node(plan: LogicalPlan, config: &dyn OptimizerConfig) -> Rewritten {
    if !has_expr(&plan, is_subquery)? {
        return Ok(Transformed::no(plan));
    }
    let outer = Outer {
        schema: merge_schema(&plan.inputs()),
        config,
    };
    let has_test = has_expr(&plan, is_test)?;
    match plan {
        // DataFusion would push a correlated test to the left input, whichever it refers to.
        LogicalPlan::Join(join) if has_test && join.join_type == JoinType::Inner => {
            let filter = rewrite_node(filter_above(join)?, config)?;
            Ok(Transformed::yes(filter.data))
        }
        LogicalPlan::Filter(_) | LogicalPlan::Join(_) => {
            plan.map_expressions(|expr| outer.rewrite_condition(expr))
        }
        LogicalPlan::Projection(_) | LogicalPlan::Aggregate(_) => {
            rewrite_exprs(plan, |expr| outer.rewrite_value(expr))?
                .transform_data(|plan| join_marks(plan, config))?
                .transform_data(|plan| outer.project_scalars(plan))
        }
        _ => rewrite_exprs(plan, |expr| outer.rewrite_value(expr)),
    }
}

impl Outer<'_> {
    /// Rewrites an expression for which NULL and false are the same, as in a WHERE.
    fn rewrite_condition(&self, expr: Expr) -> Result<Transformed<Expr>> {
        expr.transform_down(|expr| {
            if let Expr::BinaryExpr(binary) = &expr
                && matches!(binary.op, Operator::And | Operator::Or)
            {
                return Ok(Transformed::no(expr));
            }
            let mut rewritten = match Membership::of(&expr) {
                Some(test) if test.is_plain_in(self)? => {
                    expr.map_children(|value| self.rewrite_value(value))?
                }
                Some(test) => Transformed::yes(test.as_condition(self)?),
                None => self.rewrite_value(expr)?,
            };
            rewritten.tnr = TreeNodeRecursion::Jump;
            Ok(rewritten)
        })
    }

    /// Rewrites an expression whose value is needed, so NULL must stay NULL.
    fn rewrite_value(&self, expr: Expr) -> Result<Transformed<Expr>> {
        expr.transform_up(|expr| {
            let rewritten = match &expr {
                Expr::InSubquery(_) | Expr::SetComparison(_) => Membership::of(&expr)
                    .map(|test| test.as_value(self))
                    .transpose()?,
                Expr::Exists(Exists { subquery, negated }) => {
                    let exists = self.exists(LogicalPlan::clone(&subquery.subquery))?;
                    Some(negated_if(*negated, exists))
                }
                Expr::ScalarSubquery(subquery) => self.scalar(subquery)?,
                _ => None,
            };
            Ok(rewritten.map_or(Transformed::no(expr), Transformed::yes))
        })
    }

    /// What takes the place of a scalar subquery. `None` if DataFusion gets it right as it is.
    fn scalar(&self, scalar: &Subquery) -> Result<Option<Expr>> {
        let rows = &scalar.subquery;
        if !is_correlated(rows)? {
            if self.joins_all_scalars() && scalars::may_have_several(rows) {
                return scalars::of_only_row(scalars::first_column(rows), rows).map(Some);
            }
            // The references that it lists may have been those of a LATERAL inside it.
            let is_stale = !scalar.outer_ref_columns.is_empty();
            return Ok(is_stale.then(|| Expr::ScalarSubquery(subquery(LogicalPlan::clone(rows)))));
        }
        check_reach(rows, &self.schema)?;
        if totals::is_plain(rows)? {
            return Ok(None);
        }
        Total::of(rows, self)?
            .map(|total| total.scalar())
            .transpose()
    }

    /// An expression for whether a subquery has rows.
    fn exists(&self, rows: LogicalPlan) -> Result<Expr> {
        if !is_correlated(&rows)? {
            let first = LogicalPlanBuilder::from(rows).limit(0, Some(1))?;
            let count = first
                .aggregate(Vec::<Expr>::new(), [count_all()])?
                .build()?;
            return Ok(Expr::ScalarSubquery(subquery(count)).gt(lit(0_i64)));
        }
        check_reach(&rows, &self.schema)?;
        if let Some(total) = Total::of(&rows, self)? {
            return Ok(total.exists());
        }
        if is_simple(&rows)? {
            return Ok(Expr::Exists(Exists::new(subquery(rows), false)));
        }
        let mut lifted = self.lift(&rows, Needed::Existence)?;
        lifted.keep_only_carried()?;
        // With no column to compare, there is nothing to join on.
        if !lifted.conditions.iter().any(Expr::any_column_refs) {
            let has_rows = self.exists(lifted.rows)?;
            let passes = lifted.conditions.into_iter().map(Expr::is_true);
            return self.as_own(passes.fold(has_rows, Expr::and));
        }
        Ok(Expr::Exists(Exists::new(
            subquery(lifted.into_filter()?),
            false,
        )))
    }

    /// An expression of a subquery, with this query's columns in place of the references to them.
    fn as_own(&self, expr: Expr) -> Result<Expr> {
        let replace = |part| match part {
            Expr::OuterReferenceColumn(_, column) if self.schema.has_column(&column) => {
                Ok(Transformed::yes(column.into()))
            }
            other => Ok(Transformed::no(other)),
        };
        Ok(expr.transform_up(replace)?.data)
    }

    fn lift(&self, rows: &LogicalPlan, needed: Needed) -> Result<Lifted<'_>> {
        Lifted::of(rows, needed, self.config)
    }

    /// Workers need each scalar subquery joined, also one that isn't correlated.
    fn joins_all_scalars(&self) -> bool {
        let options = self.config.options();
        !options
            .optimizer
            .enable_physical_uncorrelated_scalar_subquery
    }

    /// DataFusion joins none in an aggregate.
    fn project_scalars(&self, plan: LogicalPlan) -> Rewritten {
        if self.joins_all_scalars() && matches!(plan, LogicalPlan::Aggregate(_)) {
            return project_below(plan, is_scalar);
        }
        Ok(Transformed::no(plan))
    }
}

fn subquery(rows: LogicalPlan) -> Subquery {
    Subquery {
        outer_ref_columns: free_references(&rows),
        subquery: Arc::new(rows),
        spans: Spans::new(),
    }
}

fn negated_if(is_negated: bool, condition: Expr) -> Expr {
    if is_negated { !condition } else { condition }
}

/// DataFusion joins an EXISTS only in a filter. So each EXISTS of a projection or an aggregate is
/// put in a filter of its own, and of what DataFusion makes of that only the join is kept.
fn join_marks(plan: LogicalPlan, config: &dyn OptimizerConfig) -> Rewritten {
    let mut input = Arc::new(plan.inputs()[0].clone());
    let mut join = |expr: Expr| {
        if !matches!(expr, Expr::Exists(_)) {
            return Ok(Transformed::no(expr));
        }
        let filter = LogicalPlan::Filter(Filter::try_new(expr.is_true(), Arc::clone(&input))?);
        if let LogicalPlan::Projection(joined) = DecorrelatePredicateSubquery::new()
            .rewrite(filter, config)?
            .data
            && let LogicalPlan::Filter(Filter {
                predicate: Expr::IsTrue(mark),
                input: marked,
                ..
            }) = &*joined.input
        {
            input = Arc::clone(marked);
            return Ok(Transformed::yes(Expr::clone(mark)));
        }
        refuse("in this way")
    };
    let rewritten = rewrite_exprs(plan, |expr| expr.transform_up(&mut join))?;
    if !rewritten.transformed {
        return Ok(rewritten);
    }
    rewritten
        .data
        .map_children(|_| Ok(Transformed::yes(LogicalPlan::clone(&input))))
}
