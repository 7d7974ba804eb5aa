//! The list of guards against DataFusion's wrong answers, and what runs them.
//!
//! The guards are in the crates of the `guards` folder beside `src`. Each module there names one
//! fault, and either keeps a rule from the plans that it gets wrong, rewrites the plan before it, or
//! replaces a function.
//!
//! To add a guard, write a module with a `HOOKS` constant (`hooks.rs` has the choices), and add it
//! to `GUARDS`. Give it a file of the same name in `tests/sql/guards`. A test checks that stock
//! DataFusion still fails that file, so an upgrade shows which guards can go.

mod arithmetic;
mod expressions;
mod functions;
mod padded_chars;
mod syntax;

use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::LogicalPlan;
pub use functions::add_functions;
pub(crate) use functions::add_own_functions;
pub use mct_guard_core::conversion::CastKind;
use mct_guard_core::hooks::{ExprStage, Hook};
pub use mct_guard_core::syntax::{call, select_all_from};
pub use mct_guard_core::walk::has_node;
pub use mct_plan_guards::physical::constants::ForgetConstantsExec;
use mct_plan_guards::{logical, physical, sql};
pub use mct_value_guards::numbers::decimal_operands::Decimal;
pub use mct_value_guards::scalars::casts::{CAST_LIKE, to_decimal};
pub use mct_value_guards::time::far_times::{TO_INSTANT, TO_TIMESTAMP};
pub use mct_value_guards::time::zones::{AT_TIME_ZONE, shown_in_session_zone};
use mct_value_guards::{aggregates, nested, numbers, scalars, time};
pub use syntax::mend_syntax;

/// Every guard. Hooks of one kind run in this order.
const GUARDS: &[&[Hook]] = &[
    sql::distinct_from::HOOKS,
    sql::named_windows::HOOKS,
    sql::sort_names::HOOKS,
    sql::cast_keys::HOOKS,
    nested::list_literals::HOOKS,
    sql::selected_unnest::HOOKS,
    sql::using::HOOKS,
    logical::unnested_keys::HOOKS,
    logical::subqueries::TYPE_HOOKS,
    functions::HOOKS,
    logical::volatile::HOOKS,
    expressions::HOOKS,
    numbers::negation::HOOKS,
    aggregates::needless_order::HOOKS,
    aggregates::window_encoding::HOOKS,
    scalars::operands::HOOKS,
    padded_chars::HOOKS,
    time::far_times::HOOKS,
    arithmetic::HOOKS,
    time::date_arithmetic::HOOKS,
    time::zones::HOOKS,
    time::time_units::HOOKS,
    time::intervals::HOOKS,
    logical::subqueries::HOOKS,
    logical::set_operations::HOOKS,
    aggregates::summed_twice::HOOKS,
    scalars::casts::HOOKS,
    numbers::floats::HOOKS,
    numbers::float_extremes::HOOKS,
    physical::sort_keys::HOOKS,
    logical::filter_pushdown::HOOKS,
    logical::literal_sides::HOOKS,
    logical::simplifier::HOOKS,
    scalars::similar_to::HOOKS,
    scalars::cast_comparisons::HOOKS,
    numbers::overflow::HOOKS,
    logical::join_keys::HOOKS,
    scalars::computed_lists::HOOKS,
    logical::equal_projections::HOOKS,
    logical::failing_tests::HOOKS,
    physical::merge_joins::HOOKS,
    logical::struct_fields::HOOKS,
    physical::statistics::HOOKS,
    physical::constants::HOOKS,
    physical::false_orders::HOOKS,
    physical::limits::HOOKS,
    physical::window_limits::HOOKS,
    physical::namesakes::HOOKS,
    physical::limited_distinct::HOOKS,
    time::time_functions::HOOKS,
    time::time_choices::HOOKS,
    time::series::HOOKS,
    nested::hidden_values::HOOKS,
    nested::list_membership::HOOKS,
    nested::nested_elements::HOOKS,
    nested::map_lookups::HOOKS,
    scalars::null_defaults::HOOKS,
    scalars::match_positions::HOOKS,
    aggregates::distinct_aggregates::HOOKS,
    aggregates::conflicting_orders::HOOKS,
    aggregates::reversed_aggregates::HOOKS,
    aggregates::grouped_correlation::HOOKS,
    aggregates::percentiles::HOOKS,
    aggregates::sliding_frames::HOOKS,
    nested::any_of_list::HOOKS,
    numbers::bitwise_not::HOOKS,
    aggregates::cast_arguments::HOOKS,
    aggregates::indexed_aggregates::HOOKS,
    aggregates::inline_percentiles::HOOKS,
    aggregates::null_treatment::HOOKS,
    numbers::unsigned_counts::HOOKS,
    numbers::logarithms::HOOKS,
    numbers::rounded_decimals::HOOKS,
    aggregates::filtered_arguments::HOOKS,
    aggregates::window_peers::HOOKS,
    logical::twin_windows::HOOKS,
    physical::moved_keys::HOOKS,
    aggregates::nested_extremes::HOOKS,
    aggregates::running_extremes::HOOKS,
    physical::nested_top_k::HOOKS,
    // It moves a SELECT to where the hooks above would no longer find it.
    sql::unnest_aliases::HOOKS,
];

/// Every hook, in the order in which those of one kind run.
pub(crate) fn all_hooks() -> impl Iterator<Item = Hook> {
    // CTEs must be found before any rule rebuilds a node, and can be shared only once types are
    // final.
    let of_guards = GUARDS.iter().copied().flatten().copied();
    std::iter::once(crate::cte::FIND_IN_PLAN)
        .chain(of_guards)
        .chain([crate::cte::SHARE_FOUND])
}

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
