//! Guards against the wrong answers of DataFusion's own planning.
//!
//! Each module names one fault, and either keeps a rule from the plans that it gets wrong, rewrites the plan
//! before it, or replaces a function. `tests/sql/guards` has a file for each, and a test checks that stock
//! DataFusion still fails it. So an upgrade shows which guards can go.

mod casts;
mod constants;
mod conversion;
mod decimal_operands;
mod far_times;
mod filter_pushdown;
mod float_extremes;
mod floats;
mod limited_distinct;
mod namesakes;
mod operands;
mod padded_chars;
mod series;
mod set_operations;
mod sort_keys;
mod statistics;
mod struct_fields;
mod subqueries;
mod time_choices;
mod time_functions;
mod time_operands;

use std::sync::Arc;

pub use casts::{CAST_LIKE, to_decimal};
pub use constants::ForgetConstantsExec;
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::AnalyzerRule;
pub use decimal_operands::as_decimal;
pub use far_times::TO_TIMESTAMP;

use crate::tables::{KnownTables, TableFacts};

/// Adds the rules to a session that is being built, each in its place among DataFusion's.
pub fn add_rules(builder: &mut SessionStateBuilder, facts: Arc<dyn TableFacts>) {
    builder
        .config()
        .get_or_insert_default()
        .set_extension(Arc::new(KnownTables(Arc::clone(&facts))));
    let analyzer = builder.analyzer().get_or_insert_default();
    analyzer.add_function_rewrite(Arc::new(operands::OperandTypes));
    let analyzer = &mut analyzer.rules;
    analyzer.insert(0, Arc::new(padded_chars::PaddedChars(Arc::clone(&facts))));
    analyzer.insert(1, Arc::new(Analysis("mct_far_times", far_times::keep_unit)));
    analyzer.push(Arc::new(Analysis(
        "mct_set_operations",
        set_operations::count_duplicates,
    )));
    analyzer.push(Arc::new(Analysis("mct_casts", casts::keep_values)));

    let optimizer = &mut builder.optimizer().get_or_insert_default().rules;
    optimizer.insert(0, Arc::new(subqueries::Subqueries));
    if let Some(at) = optimizer
        .iter()
        .position(|rule| rule.name() == "simplify_expressions")
    {
        optimizer.insert(at, Arc::new(floats::ConstantFloats));
    }
    for rule in optimizer
        .iter_mut()
        .filter(|rule| rule.name() == "push_down_filter")
    {
        *rule = Arc::new(filter_pushdown::AboveTotals(Arc::clone(rule)));
    }
    for rule in optimizer
        .iter_mut()
        .filter(|rule| struct_fields::RULES.contains(&rule.name()))
    {
        *rule = Arc::new(struct_fields::WithoutJoins(Arc::clone(rule)));
    }

    let physical = &mut builder.physical_optimizers().get_or_insert_default().rules;
    for rule in physical
        .iter_mut()
        .filter(|rule| rule.name() == "aggregate_statistics")
    {
        *rule = Arc::new(statistics::OfScansOnly(Arc::clone(rule)));
    }
    if let Some(at) = physical
        .iter()
        .position(|rule| rule.name() == "EnsureRequirements")
    {
        physical.insert(at, Arc::new(constants::ForgetConstants));
    }
    for rule in physical
        .iter_mut()
        .filter(|rule| rule.name().starts_with("FilterPushdown"))
    {
        *rule = Arc::new(namesakes::ByPlainNames(Arc::clone(rule)));
    }
    physical.push(Arc::new(limited_distinct::SortedDistinct));
}

/// Adds the functions that guarded plans call. One that the application has replaced stays its own.
pub fn add_functions(state: &mut SessionState) -> Result<()> {
    series::take_any_unit(state);
    let replacements = time_functions::replacements(state)
        .into_iter()
        .chain(time_choices::replacements(state));
    let own = [
        floats::function(),
        far_times::function(),
        sort_keys::function(),
    ]
    .into_iter()
    .chain(casts::functions());
    for function in own.chain(replacements) {
        state.register_udf(function)?;
    }
    float_extremes::functions()
        .into_iter()
        .try_for_each(|function| state.register_udaf(function).map(drop))
}

/// The guards that must come after the last logical rule.
pub fn after_optimizing(plan: LogicalPlan) -> Result<LogicalPlan> {
    sort_keys::type_functions(floats::compare_floats(plan)?)
}

/// An analyzer rule that rewrites one node at a time, from the leaves up.
#[derive(Debug)]
struct Analysis(
    &'static str,
    fn(LogicalPlan) -> Result<Transformed<LogicalPlan>>,
);

impl AnalyzerRule for Analysis {
    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        Ok(plan.transform_up_with_subqueries(self.1)?.data)
    }

    fn name(&self) -> &str {
        self.0
    }
}

/// Whether any part of any of a node's own expressions passes a test.
fn has_expr(plan: &LogicalPlan, test: impl Fn(&Expr) -> bool) -> Result<bool> {
    let step = |expr: &Expr| {
        Ok(if test(expr) {
            TreeNodeRecursion::Stop
        } else {
            TreeNodeRecursion::Continue
        })
    };
    Ok(plan.apply_expressions(|expr| expr.apply(step))? == TreeNodeRecursion::Stop)
}

/// Rewrites a node's expressions. Its columns keep their names.
fn rewrite_exprs(
    plan: LogicalPlan,
    mut rewrite: impl FnMut(Expr) -> Result<Transformed<Expr>>,
) -> Result<Transformed<LogicalPlan>> {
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
