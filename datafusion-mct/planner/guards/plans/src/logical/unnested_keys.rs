//! DataFusion takes a key, such as that of a GROUP BY, to be still unique once a list beside it is
//! unnested. It then drops a DISTINCT, and keys of a GROUP BY or an ORDER BY.
//!
//! Below an UNNEST, each key goes through a function, of whose result nothing is known.

use std::sync::{Arc, LazyLock};

use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, ScalarUDF};
use mct_guard_core::conversion::{CastKind, Conversion};
use mct_guard_core::hooks::{ExprContext, ExprStage, Hook, Rewritten};
use mct_guard_core::walk::{has_expr, has_node};

pub const HOOKS: &[Hook] = &[
    // The SQL planner adds to a GROUP BY all the columns that its keys seem to determine.
    Hook::AfterRelation {
        is_needed: has_keyed_unnest,
        rewrite: forget_keys,
    },
    Hook::BeforeCoercion {
        name: "mct_unnested_keys",
        rewrite: |plan, _| forget_keys(plan),
    },
    Hook::Expression(ExprStage::Optimized, unwrap_key),
    Hook::Functions(|| vec![Arc::clone(&REPEATED)]),
];

const NAME: &str = "mct_repeated";

static REPEATED: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| {
    Conversion::function(NAME, CastKind::Strict, |values, _| Ok(Arc::clone(values)))
});

fn is_keyed_unnest(node: &LogicalPlan) -> bool {
    matches!(node, LogicalPlan::Unnest(unnest) if has_keys(&unnest.input))
}

pub(crate) fn has_keys(rows: &LogicalPlan) -> bool {
    !rows.schema().functional_dependencies().is_empty() || will_have_keys(rows)
}

/// The optimizer makes a GROUP BY of a DISTINCT, and only then knows its keys.
fn will_have_keys(rows: &LogicalPlan) -> bool {
    let is_wrapped =
        |part: &Expr| matches!(part, Expr::ScalarFunction(call) if call.name() == NAME);
    let search = rows.apply(|node| {
        Ok(match node {
            LogicalPlan::Distinct(_) => TreeNodeRecursion::Stop,
            _ if has_expr(node, is_wrapped)? => TreeNodeRecursion::Jump,
            _ => TreeNodeRecursion::Continue,
        })
    });
    search.is_ok_and(|found| found == TreeNodeRecursion::Stop)
}

fn has_keyed_unnest(plan: &LogicalPlan) -> bool {
    has_node(plan, |node| Ok(is_keyed_unnest(node))).unwrap_or(true)
}

pub(crate) fn forget_keys(plan: LogicalPlan) -> Result<LogicalPlan> {
    if !has_keyed_unnest(&plan) {
        return Ok(plan);
    }
    // A DataFrame's aggregate has been given those extra keys already. Only the false knowledge
    // lets the optimizer drop them again.
    let stop_at_aggregate = |node: LogicalPlan| {
        let stops = matches!(&node, LogicalPlan::Aggregate(aggregate) if !is_keyed_unnest(&aggregate.input));
        let next = if stops {
            TreeNodeRecursion::Jump
        } else {
            TreeNodeRecursion::Continue
        };
        Ok(Transformed::new(node, false, next))
    };
    let rewrite = |mut node: LogicalPlan| {
        if is_keyed_unnest(&node) {
            node = node.map_children(without_keys)?.data;
        }
        node.recompute_schema().map(Transformed::yes)
    };
    Ok(plan
        .transform_down_up_with_subqueries(stop_at_aggregate, rewrite)?
        .data)
}

/// The same rows, with no column that is known to be unique.
pub(crate) fn without_keys(rows: LogicalPlan) -> Rewritten {
    let schema = Arc::clone(rows.schema());
    let dependencies = schema.functional_dependencies();
    let any_may_be_key = will_have_keys(&rows);
    let mut columns = Vec::new();
    for (at, column) in schema.columns().into_iter().enumerate() {
        let mut value = Expr::Column(column.clone());
        if any_may_be_key
            || dependencies
                .iter()
                .any(|known| known.source_indices.contains(&at))
        {
            value = REPEATED
                .call(vec![value])
                .alias_qualified(column.relation, column.name);
        }
        columns.push(value);
    }
    let projection = LogicalPlanBuilder::from(rows).project(columns)?;
    projection.build().map(Transformed::yes)
}

/// A filter on the key may have reached a scan, which prunes only by plain columns.
fn unwrap_key(expr: Expr, _: &ExprContext<'_>) -> Result<Transformed<Expr>> {
    Ok(match expr {
        Expr::ScalarFunction(mut call) if call.name() == NAME => {
            Transformed::yes(call.args.swap_remove(0))
        }
        other => Transformed::no(other),
    })
}
