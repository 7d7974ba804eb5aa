//! Guards against the wrong answers of DataFusion's own planning.
//!
//! Each module names one fault, and either keeps a rule from the plans that it gets wrong, rewrites
//! the plan before it, or replaces a function.
//!
//! To add a guard, write a module with a `HOOKS` constant (`hooks.rs` has the choices), and add it
//! to `GUARDS`. Give it a file of the same name in `tests/sql/guards`. A test checks that stock
//! DataFusion still fails that file, so an upgrade shows which guards can go.

mod accumulators;
mod aggregate_patch;
mod any_of_list;
mod barrier;
mod bitwise_not;
mod cast_arguments;
mod cast_comparisons;
mod cast_keys;
mod casts;
mod computed_lists;
mod conflicting_orders;
mod constants;
mod conversion;
mod date_arithmetic;
mod decimal_operands;
mod distinct_aggregates;
mod distinct_from;
mod equal_projections;
mod expressions;
mod failing_tests;
mod failure;
mod false_orders;
mod far_times;
mod filter_pushdown;
mod filtered_arguments;
mod float_extremes;
mod floats;
mod functions;
mod grouped_correlation;
mod hidden_values;
pub(crate) mod hooks;
mod indexed_aggregates;
mod inline_percentiles;
mod intervals;
mod join_keys;
mod kernel;
mod limited_distinct;
mod limits;
mod list_literals;
mod list_membership;
mod literal_sides;
mod logarithms;
mod map_lookups;
mod match_positions;
mod merge_joins;
mod moments;
mod moved_keys;
mod named_windows;
mod namesakes;
mod needless_order;
mod negation;
mod nested_elements;
mod nested_extremes;
mod null_defaults;
mod null_treatment;
mod operands;
mod overflow;
mod padded_chars;
mod percentiles;
mod reversed_aggregates;
mod rounded_decimals;
mod running_extremes;
mod scalar_patch;
mod selected_unnest;
mod series;
mod set_operations;
mod similar_to;
mod simplifier;
mod sliding_frames;
mod sort_keys;
mod statistics;
mod struct_fields;
mod subqueries;
mod summed_twice;
mod syntax;
mod time_choices;
mod time_functions;
mod time_operands;
mod time_units;
mod twin_windows;
mod unnested_keys;
mod unsigned_counts;
mod using;
mod volatile;
mod window_encoding;
mod window_limits;
mod window_peers;
mod zones;

pub use casts::{CAST_LIKE, to_decimal};
pub use constants::ForgetConstantsExec;
pub use conversion::CastKind;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan};
pub use decimal_operands::Decimal;
pub use far_times::{TO_INSTANT, TO_TIMESTAMP};
pub use functions::add_functions;
pub(crate) use functions::add_own_functions;
use hooks::{ExprStage, Hook, Rewritten, all_hooks};
pub use syntax::{call, mend_syntax};
pub use zones::{AT_TIME_ZONE, shown_in_session_zone};

/// Every guard. Hooks of one kind run in this order.
const GUARDS: &[&[Hook]] = &[
    distinct_from::HOOKS,
    named_windows::HOOKS,
    cast_keys::HOOKS,
    list_literals::HOOKS,
    selected_unnest::HOOKS,
    using::HOOKS,
    unnested_keys::HOOKS,
    subqueries::TYPE_HOOKS,
    functions::HOOKS,
    volatile::HOOKS,
    expressions::HOOKS,
    negation::HOOKS,
    needless_order::HOOKS,
    window_encoding::HOOKS,
    operands::HOOKS,
    padded_chars::HOOKS,
    far_times::HOOKS,
    date_arithmetic::HOOKS,
    zones::HOOKS,
    time_units::HOOKS,
    intervals::HOOKS,
    subqueries::HOOKS,
    set_operations::HOOKS,
    summed_twice::HOOKS,
    casts::HOOKS,
    floats::HOOKS,
    float_extremes::HOOKS,
    sort_keys::HOOKS,
    filter_pushdown::HOOKS,
    literal_sides::HOOKS,
    simplifier::HOOKS,
    similar_to::HOOKS,
    cast_comparisons::HOOKS,
    overflow::HOOKS,
    join_keys::HOOKS,
    computed_lists::HOOKS,
    equal_projections::HOOKS,
    failing_tests::HOOKS,
    merge_joins::HOOKS,
    struct_fields::HOOKS,
    statistics::HOOKS,
    constants::HOOKS,
    false_orders::HOOKS,
    limits::HOOKS,
    window_limits::HOOKS,
    namesakes::HOOKS,
    limited_distinct::HOOKS,
    time_functions::HOOKS,
    time_choices::HOOKS,
    series::HOOKS,
    hidden_values::HOOKS,
    list_membership::HOOKS,
    nested_elements::HOOKS,
    map_lookups::HOOKS,
    null_defaults::HOOKS,
    match_positions::HOOKS,
    distinct_aggregates::HOOKS,
    conflicting_orders::HOOKS,
    reversed_aggregates::HOOKS,
    grouped_correlation::HOOKS,
    percentiles::HOOKS,
    sliding_frames::HOOKS,
    any_of_list::HOOKS,
    bitwise_not::HOOKS,
    cast_arguments::HOOKS,
    indexed_aggregates::HOOKS,
    inline_percentiles::HOOKS,
    null_treatment::HOOKS,
    unsigned_counts::HOOKS,
    logarithms::HOOKS,
    rounded_decimals::HOOKS,
    filtered_arguments::HOOKS,
    window_peers::HOOKS,
    twin_windows::HOOKS,
    moved_keys::HOOKS,
    nested_extremes::HOOKS,
    running_extremes::HOOKS,
];

/// Completes the plan of a tree that [`mend_syntax`] has mended.
pub fn finish_planning(mut plan: LogicalPlan) -> Result<LogicalPlan> {
    for hook in all_hooks() {
        if let Hook::AfterPlanning(rewrite) = hook {
            plan = rewrite(plan)?;
        }
    }
    Ok(plan)
}

/// Runs the guards that must come after the last logical rule.
pub(crate) fn after_optimizing(plan: LogicalPlan, options: &ConfigOptions) -> Result<LogicalPlan> {
    let mut plan = expressions::rewrite_plan(plan, ExprStage::Optimized, options)?;
    for hook in all_hooks() {
        if let Hook::AfterOptimizer(rewrite) = hook {
            plan = rewrite(plan)?;
        }
    }
    Ok(plan)
}

/// Rewrites a plan and its subqueries one node at a time, from the leaves up.
fn rewrite_nodes(
    plan: LogicalPlan,
    rewrite: impl FnMut(LogicalPlan) -> Rewritten,
) -> Result<LogicalPlan> {
    Ok(plan.transform_up_with_subqueries(rewrite)?.data)
}

/// Whether any node of a plan or of its subqueries passes a test.
pub fn has_node(
    plan: &LogicalPlan,
    mut test: impl FnMut(&LogicalPlan) -> Result<bool>,
) -> Result<bool> {
    let search = plan.apply_with_subqueries(|node| test(node).map(stop_if))?;
    Ok(search == TreeNodeRecursion::Stop)
}

/// Whether any part of any of a node's own expressions passes a test.
pub(crate) fn has_expr(plan: &LogicalPlan, test: impl Fn(&Expr) -> bool) -> Result<bool> {
    let search = plan.apply_expressions(|expr| expr.apply(|part| Ok(stop_if(test(part)))))?;
    Ok(search == TreeNodeRecursion::Stop)
}

fn stop_if(is_found: bool) -> TreeNodeRecursion {
    if is_found {
        TreeNodeRecursion::Stop
    } else {
        TreeNodeRecursion::Continue
    }
}

/// Rewrites a node's expressions. Its columns keep their names.
pub(crate) fn rewrite_exprs(
    plan: LogicalPlan,
    mut rewrite: impl FnMut(Expr) -> Result<Transformed<Expr>>,
) -> Rewritten {
    let names = NamePreserver::new(&plan);
    let mut keeping_name = |expr: Expr| {
        let name = names.save(&expr);
        Ok(rewrite(expr)?.update_data(|expr| name.restore(expr)))
    };
    plan.map_expressions(|expr| match expr {
        Expr::GroupingSet(_) => expr.map_children(&mut keeping_name),
        other => keeping_name(other),
    })
}

/// Whether an expression reads no row: not its own, an outer query's or a subquery's.
fn is_constant(expr: &Expr) -> bool {
    let varies = |part: &Expr| {
        matches!(
            part,
            Expr::Column(_) | Expr::OuterReferenceColumn(..) | Expr::ScalarSubquery(_)
        )
    };
    !expr.exists(|part| Ok(varies(part))).unwrap_or(true)
}
