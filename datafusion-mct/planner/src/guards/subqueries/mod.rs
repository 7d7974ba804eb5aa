//! DataFusion turns subqueries into joins, and gets only some shapes right. The others are
//! rewritten into those.
//!
//! It is right for EXISTS, for an IN whose NULL counts as false, and for a correlated scalar
//! subquery that is one aggregate.

mod correlation;
mod lateral;
mod membership;
mod totals;
mod unnest;

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, JoinType, Result, Spans, not_impl_err};
use datafusion::functions_aggregate::count::count_all;
use datafusion::logical_expr::expr::Exists;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    Expr, Filter, LogicalPlan, LogicalPlanBuilder, Operator, Subquery, col, lit,
};
use datafusion::optimizer::decorrelate_predicate_subquery::DecorrelatePredicateSubquery;
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};

use self::correlation::{Needed, check_can_be_joined, is_correlated};
use self::membership::Membership;
use self::totals::Total;
use super::hooks::{Hook, Place, Rewritten};
use super::{has_expr, rewrite_exprs};

pub(super) const HOOKS: &[Hook] = &[Hook::Optimizer {
    name: "mct_subqueries",
    place: Place::First,
    rewrite: rewrite_plan,
}];

/// The node whose subqueries are rewritten.
struct Outer<'a> {
    /// The columns of its inputs.
    schema: DFSchema,
    config: &'a dyn OptimizerConfig,
}

fn rewrite_plan(plan: LogicalPlan, config: &dyn OptimizerConfig) -> Rewritten {
    plan.transform_up_with_subqueries(|node| {
        rewrite_node(node, config)?
            .transform_data(unnest::lower_lateral)?
            .transform_data(|node| lateral::rewrite_join(node, config))
    })
}

fn is_subquery(expr: &Expr) -> bool {
    matches!(
        expr,
        Expr::InSubquery(_) | Expr::SetComparison(_) | Expr::Exists(_) | Expr::ScalarSubquery(_)
    )
}

fn rewrite_node(plan: LogicalPlan, config: &dyn OptimizerConfig) -> Rewritten {
    if !has_expr(&plan, is_subquery)? {
        return Ok(Transformed::no(plan));
    }
    let outer = Outer {
        schema: merge_schema(&plan.inputs()),
        config,
    };
    let has_test = has_expr(&plan, |expr| {
        is_subquery(expr) && !matches!(expr, Expr::ScalarSubquery(_))
    })?;
    match plan {
        // DataFusion would push a correlated test to the left input, whichever it refers to.
        LogicalPlan::Join(mut join) if has_test && join.join_type == JoinType::Inner => {
            let condition = outer
                .rewrite_condition(join.filter.take().unwrap_or(lit(true)))?
                .data;
            let filter = Filter::try_new(condition, Arc::new(LogicalPlan::Join(join)))?;
            Ok(Transformed::yes(LogicalPlan::Filter(filter)))
        }
        LogicalPlan::Filter(_) | LogicalPlan::Join(_) => {
            plan.map_expressions(|expr| outer.rewrite_condition(expr))
        }
        LogicalPlan::Projection(_) | LogicalPlan::Aggregate(_) => {
            rewrite_exprs(plan, |expr| outer.rewrite_value(expr))?
                .transform_data(|plan| join_marks(plan, config))?
                .transform_data(|plan| project_scalars(plan, config))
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
                Some(test) if test.is_plain_in()? => {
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
                Expr::ScalarSubquery(subquery) => self.scalar(&subquery.subquery)?,
                _ => None,
            };
            Ok(rewritten.map_or(Transformed::no(expr), Transformed::yes))
        })
    }

    /// What takes the place of a scalar subquery. `None` if DataFusion gets it right as it is.
    fn scalar(&self, rows: &LogicalPlan) -> Result<Option<Expr>> {
        if let Some(input) = totals::input_of_plain(rows)? {
            return check_can_be_joined(input, Needed::Rows).map(|()| None);
        }
        match Total::of(rows, self)? {
            Some(total) => total.scalar().map(Some),
            None => check_can_be_joined(rows, Needed::Rows).map(|()| None),
        }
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
        if let Some(total) = Total::of(&rows, self)? {
            return Ok(total.exists());
        }
        check_can_be_joined(&rows, Needed::Existence)?;
        Ok(Expr::Exists(Exists::new(subquery(rows), false)))
    }
}

fn subquery(rows: LogicalPlan) -> Subquery {
    Subquery {
        outer_ref_columns: rows.all_out_ref_exprs(),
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
        not_impl_err!("this correlation of a subquery with its outer query")
    };
    let rewritten = rewrite_exprs(plan, |expr| expr.transform_up(&mut join))?;
    if !rewritten.transformed {
        return Ok(rewritten);
    }
    rewritten
        .data
        .map_children(|_| Ok(Transformed::yes(LogicalPlan::clone(&input))))
}

/// Workers need each scalar subquery joined, which DataFusion doesn't do in an aggregate.
/// So the subquery moves to a projection below it.
fn project_scalars(plan: LogicalPlan, config: &dyn OptimizerConfig) -> Rewritten {
    let runs_without_joins = config
        .options()
        .optimizer
        .enable_physical_uncorrelated_scalar_subquery;
    if runs_without_joins || !matches!(plan, LogicalPlan::Aggregate(_)) {
        return Ok(Transformed::no(plan));
    }
    let mut scalars = Vec::new();
    let mut take = |expr: Expr| {
        if !matches!(expr, Expr::ScalarSubquery(_)) {
            return Ok(Transformed::no(expr));
        }
        let name = config.alias_generator().next("__scalar");
        scalars.push(expr.alias(&name));
        Ok(Transformed::yes(col(name)))
    };
    let rewritten = rewrite_exprs(plan, |expr| expr.transform_up(&mut take))?;
    if scalars.is_empty() {
        return Ok(rewritten);
    }
    rewritten.data.map_children(|input| {
        let columns = input.schema().columns().into_iter().map(Expr::Column);
        let projection = LogicalPlanBuilder::from(input).project(columns.chain(scalars.clone()))?;
        projection.build().map(Transformed::yes)
    })
}
