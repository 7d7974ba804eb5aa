//! Beside a DISTINCT aggregate, DataFusion turns a SUM into a sum of sums. For decimals that has
//! more digits than the expressions above it were planned for.

use std::sync::Arc;

use datafusion::logical_expr::{Expr, LogicalPlan, Projection, cast};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use mct_guard_core::hooks::{AroundOptimizer, Hook, Rewritten};

pub const HOOKS: &[Hook] = &[Hook::AroundOptimizer {
    rule: "single_distinct_aggregation_to_group_by",
    around: AroundOptimizer::EachCall(keep_types),
}];

fn keep_types(
    stock: &dyn OptimizerRule,
    node: LogicalPlan,
    config: &dyn OptimizerConfig,
) -> Rewritten {
    let planned = Arc::clone(node.schema());
    let rewritten = stock.rewrite(node, config)?;
    if !rewritten.transformed {
        return Ok(rewritten);
    }
    rewritten.map_data(|rows| {
        let as_planned = |(at, column)| {
            let wanted = planned.field(at).data_type();
            let (table, field) = rows.schema().qualified_field(at);
            if field.data_type() == wanted {
                return Expr::Column(column);
            }
            cast(Expr::Column(column), wanted.clone()).alias_qualified(table.cloned(), field.name())
        };
        let columns = rows.schema().columns().into_iter().enumerate();
        let columns = columns.map(as_planned).collect();
        Projection::try_new(columns, Arc::new(rows)).map(LogicalPlan::Projection)
    })
}
