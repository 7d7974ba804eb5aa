//! Tests a predicate that is only a hint, because it is tested again further up.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::utils::collect_columns;

use crate::floats::{comparable, has_floats};

/// The rows for which a predicate on their columns is true. `None` if it fails.
pub fn true_rows(predicate: &Arc<dyn PhysicalExpr>, rows: &RecordBatch) -> Option<BooleanBuffer> {
    let rows = comparable_rows(rows, predicate).ok()?;
    let outcome = predicate.evaluate(&rows).ok()?;
    let outcome = outcome.into_array(rows.num_rows()).ok()?;
    let (values, nulls) = outcome.as_boolean_opt()?.clone().into_parts();
    Some(match nulls {
        Some(nulls) => &values & nulls.inner(),
        None => values,
    })
}

/// The rows, with the floats that a predicate tests made comparable. A scan's predicates test its
/// columns as they are.
pub fn comparable_rows(
    rows: &RecordBatch,
    predicate: &Arc<dyn PhysicalExpr>,
) -> Result<RecordBatch> {
    let mut types = rows.columns().iter().map(|column| column.data_type());
    if !types.any(has_floats) {
        return Ok(rows.clone());
    }
    let mut columns = rows.columns().to_vec();
    for tested in collect_columns(predicate) {
        columns[tested.index()] = comparable(&columns[tested.index()])?;
    }
    Ok(RecordBatch::try_new(rows.schema(), columns)?)
}

/// Whether a filter has one value for a row, whenever and wherever it is evaluated.
pub fn is_pushable(filter: &Expr) -> bool {
    let needs_more_than_the_row = |expr: &Expr| {
        Ok(matches!(
            expr,
            Expr::ScalarSubquery(_)
                | Expr::InSubquery(_)
                | Expr::Exists(_)
                | Expr::SetComparison(_)
                | Expr::OuterReferenceColumn(..)
                | Expr::Placeholder(_)
        ))
    };
    !filter.is_volatile() && !filter.exists(needs_more_than_the_row).unwrap_or(true)
}
