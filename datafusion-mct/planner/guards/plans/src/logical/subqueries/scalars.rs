//! A scalar subquery is NULL if it has no row, and an error if it has several. DataFusion takes it
//! for NOT NULL if its column is, and as a join it repeats the outer row for each of its own.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{Array, ArrayRef, AsArray, UInt32Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, Result, ScalarValue, exec_err};
use datafusion::functions_aggregate::array_agg::array_agg;
use datafusion::logical_expr::{
    Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Projection, ScalarUDF, lit, when,
};
use mct_guard_core::conversion::{CastKind, Conversion};
use mct_guard_core::hooks::Rewritten;
use mct_guard_core::walk::{has_expr, input_schema, rewrite_exprs};

use super::correlation::{check_reach, is_simple};
use super::kinds::{has_subquery, is_correlated_scalar};
use super::subquery;
use super::totals::is_total;

/// Its argument, which it declares nullable.
pub(super) static NULLABLE: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| {
    Conversion::function("mct_nullable", CastKind::Lenient, |values, _| {
        Ok(Arc::clone(values))
    })
});

/// The one element of each list.
pub(super) static ONLY_ROW: LazyLock<Arc<ScalarUDF>> =
    LazyLock::new(|| Conversion::function("mct_only_row", CastKind::Lenient, only_elements));

fn only_elements(lists: &ArrayRef, _: &DataType) -> Result<ArrayRef> {
    let Some(lists) = lists.as_list_opt::<i32>() else {
        return exec_err!("mct_only_row needs a list");
    };
    let position = |at: usize| match lists.value_length(at) {
        _ if lists.is_null(at) => Ok(None),
        0 => Ok(None),
        1 => Ok(Some(lists.value_offsets()[at].unsigned_abs())),
        _ => exec_err!("Scalar subquery returned more than one row"),
    };
    let positions: UInt32Array = (0..lists.len()).map(position).collect::<Result<_>>()?;
    Ok(take(lists.values(), &positions, None)?)
}

/// A value of the one row that a subquery has. The rows are counted outside it, because a key that
/// no outer row asks for may have several.
pub(super) fn of_only_row(value: Expr, rows: &Arc<LogicalPlan>) -> Result<Expr> {
    let null = ScalarValue::try_from(value.get_type(rows.schema())?)?;
    let list = LogicalPlanBuilder::from(Arc::clone(rows))
        .aggregate(Vec::<Expr>::new(), [array_agg(value).alias("rows#")])?
        .build()?;
    Ok(ONLY_ROW.call(vec![Expr::ScalarSubquery(subquery(list)), lit(null)]))
}

pub(super) fn first_column(rows: &LogicalPlan) -> Expr {
    Column::from(rows.schema().qualified_field(0)).into()
}

pub(super) fn may_have_several(rows: &LogicalPlan) -> bool {
    rows.max_rows().is_none_or(|most| most > 1)
}

/// Turns each correlated scalar subquery of a node into a total, which has one row.
pub(super) fn make_totals(node: LogicalPlan) -> Rewritten {
    if !has_expr(&node, is_correlated_scalar)? {
        return Ok(Transformed::no(node));
    }
    let outer = input_schema(&node)?;
    let make_total = |expr: Expr| {
        let rows = match &expr {
            // DataFusion has its own words for a subquery of several columns.
            Expr::ScalarSubquery(scalar)
                if is_correlated_scalar(&expr) && scalar.subquery.schema().fields().len() == 1 =>
            {
                &scalar.subquery
            }
            _ => return Ok(Transformed::no(expr)),
        };
        check_reach(rows, &outer)?;
        let total = match &**rows {
            _ if is_total(rows)? && !may_have_several(rows) => return Ok(Transformed::no(expr)),
            _ if filters_one_row(rows)? => return Ok(Transformed::no(expr)),
            // DataFusion goes by a LIMIT above the total.
            _ if is_total(rows)? => {
                let first = LogicalPlanBuilder::from(Arc::clone(rows)).limit(0, Some(1))?;
                Expr::ScalarSubquery(subquery(first.build()?))
            }
            LogicalPlan::Projection(projection)
                if rows.contains_outer_reference() && !has_subquery(&projection.expr[0]) =>
            {
                computed_outside(projection)?
            }
            _ => of_only_row(first_column(rows), rows)?,
        };
        Ok(Transformed::yes(total))
    };
    rewrite_exprs(node, |expr| expr.transform_up(make_total))
}

/// Whether a subquery only filters a single row. DataFusion joins that on any condition.
fn filters_one_row(rows: &LogicalPlan) -> Result<bool> {
    let is_one_row = |node: &LogicalPlan| matches!(node, LogicalPlan::Filter(filter) if !may_have_several(&filter.input));
    Ok(rows.inputs().into_iter().any(is_one_row) && !is_total(rows)? && is_simple(rows)?)
}

/// A subquery's value that reads the outer row too, as an expression of the outer query.
fn computed_outside(projection: &Projection) -> Result<Expr> {
    let replace = |part: Expr| match part {
        Expr::Column(_) => of_only_row(part, &projection.input).map(Transformed::yes),
        Expr::OuterReferenceColumn(_, column) => Ok(Transformed::yes(column.into())),
        other => Ok(Transformed::no(other)),
    };
    let value = projection.expr[0].clone().unalias();
    let has_row = of_only_row(lit(true), &projection.input)?;
    when(has_row, value.transform_up(replace).data()?).end()
}

fn always_has_row(rows: &LogicalPlan) -> bool {
    match rows {
        LogicalPlan::Projection(projection) => always_has_row(&projection.input),
        LogicalPlan::SubqueryAlias(alias) => always_has_row(&alias.input),
        LogicalPlan::Aggregate(aggregate) => aggregate.group_expr.is_empty(),
        _ => false,
    }
}

fn is_wrongly_not_null(expr: &Expr) -> bool {
    matches!(expr, Expr::ScalarSubquery(scalar)
        if scalar.subquery.schema().fields().iter().any(|field| !field.is_nullable())
            && !always_has_row(&scalar.subquery))
}

/// Declares nullable each scalar subquery that may have no row. The optimizer can make a column NOT
/// NULL, so this is done before each of its passes too.
pub(super) fn declare_nullable(plan: LogicalPlan) -> Rewritten {
    let declare = |part: Expr| {
        Ok(match &part {
            Expr::ScalarFunction(call) if call.func == *NULLABLE => {
                Transformed::new(part, false, TreeNodeRecursion::Jump)
            }
            _ if is_wrongly_not_null(&part) => {
                Transformed::new(NULLABLE.call(vec![part]), true, TreeNodeRecursion::Jump)
            }
            _ => Transformed::no(part),
        })
    };
    let mut has_changed = false;
    plan.transform_up_with_subqueries(|mut node| {
        if has_expr(&node, is_wrongly_not_null)? {
            let declared = rewrite_exprs(node, |expr| expr.transform_down(declare))?;
            has_changed |= declared.transformed;
            node = declared.data;
        }
        if !has_changed {
            return Ok(Transformed::no(node));
        }
        node.recompute_schema().map(Transformed::yes)
    })
}
