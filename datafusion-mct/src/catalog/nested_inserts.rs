//! DataFusion's INSERT casts a struct by exact field names, and stores NULL for the others. Our tables convert it themselves.

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::expr::Alias;
use datafusion::logical_expr::{Cast, DmlStatement, Expr, LogicalPlan, Projection, WriteOp};
use datafusion::optimizer::AnalyzerRule;
use mct_table::provider::ManifestTable;

use super::TemporaryTable;

#[derive(Debug)]
pub(crate) struct NestedInserts;

fn is_insert_into_ours(dml: &DmlStatement) -> bool {
    matches!(dml.op, WriteOp::Insert(_))
        && source_as_provider(&dml.target)
            .is_ok_and(|table| table.is::<ManifestTable>() || table.is::<TemporaryTable>())
}

fn without_nested_cast(item: &Expr) -> Expr {
    if let Expr::Alias(Alias { expr, name, .. }) = item
        && let Expr::Cast(Cast { expr, field }) = &**expr
        && matches!(**expr, Expr::Column(_))
        && field.data_type().is_nested()
    {
        return Expr::clone(expr).alias(name);
    }
    item.clone()
}

impl AnalyzerRule for NestedInserts {
    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        if !matches!(&plan, LogicalPlan::Dml(dml) if is_insert_into_ours(dml)) {
            return Ok(plan);
        }
        let uncast = |rows: LogicalPlan| {
            let LogicalPlan::Projection(Projection { expr, input, .. }) = &rows else {
                return Ok(Transformed::no(rows));
            };
            let projection = Projection::try_new(
                expr.iter().map(without_nested_cast).collect(),
                Arc::clone(input),
            )?;
            Ok(Transformed::yes(LogicalPlan::Projection(projection)))
        };
        plan.map_children(uncast).data()
    }

    fn name(&self) -> &str {
        "mct_nested_inserts"
    }
}
