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
    let outcome = predicate
        .evaluate(&comparable_rows(rows, predicate).ok()?)
        .ok()?
        .into_array(rows.num_rows())
        .ok()?;
    let (values, nulls) = outcome.as_boolean_opt()?.clone().into_parts();
    Some(nulls.map_or_else(|| values.clone(), |nulls| &values & nulls.inner()))
}

/// The rows, with the floats that a predicate tests made comparable. A scan's predicates test its columns as they are.
pub fn comparable_rows(
    rows: &RecordBatch,
    predicate: &Arc<dyn PhysicalExpr>,
) -> Result<RecordBatch> {
    if !rows
        .columns()
        .iter()
        .any(|column| has_floats(column.data_type()))
    {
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
    let reaches_out = |expr: &Expr| {
        use Expr as E;
        Ok(matches!(
            expr,
            E::ScalarSubquery(_)
                | E::InSubquery(_)
                | E::Exists(_)
                | E::SetComparison(_)
                | E::OuterReferenceColumn(..)
                | E::Placeholder(_)
        ))
    };
    !filter.is_volatile() && !filter.exists(reaches_out).unwrap_or(true)
}
