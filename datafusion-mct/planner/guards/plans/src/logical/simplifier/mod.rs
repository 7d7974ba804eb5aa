//! Some rules of DataFusion's simplifier change an expression's value, or make it fail.
//!
//! - Merging IN lists, cancelling an XOR and matching `.*` all lose a NULL.
//! - A pattern becomes a LIKE, in which its backslash means something else.
//! - A CASE becomes ANDs and ORs, which run the branches that it would have skipped.
//!
//! The rules can't be turned off one by one. So each expression that one would get wrong is hidden
//! while the simplifier runs.

mod hidden;
mod lists;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{Case, Expr, ExprSchemable, LogicalPlan, Operator};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use mct_guard_core::hooks::{AroundOptimizer, Hook, Rewritten};
use mct_guard_core::walk::{has_expr, input_schema, rewrite_exprs};
use mct_value_guards::scalars::cast_comparisons::cuts_a_constant;
use mct_value_guards::scalars::failure::might_fail;

use self::hidden::{hide, reveal};
use self::lists::Lists;

pub const HOOKS: &[Hook] = &[Hook::AroundOptimizer {
    rule: "simplify_expressions",
    around: AroundOptimizer::EachCall(simplify_where_sound),
}];

fn simplify_where_sound(
    stock: &dyn OptimizerRule,
    node: LogicalPlan,
    config: &dyn OptimizerConfig,
) -> Rewritten {
    let lists = Lists::of(&node)?;
    let is_suspect = |expr: &Expr| {
        lists.may_be_merged(expr) || is_misread(expr) || is_cast_of_time(expr) || is_case(expr)
    };
    if !has_expr(&node, is_suspect)? {
        return stock.rewrite(node, config);
    }
    let schema = input_schema(&node)?;
    let hide_if_unsound = |expr: Expr| {
        if lists.may_be_merged(&expr) || is_unsound(&expr, &schema)? {
            return hide(expr, &schema).map(Transformed::yes);
        }
        Ok(Transformed::no(expr))
    };
    let node = rewrite_exprs(node, |expr| expr.transform_down(hide_if_unsound))?.data;
    let is_aggregate = matches!(node, LogicalPlan::Aggregate(_));
    let simplified = stock.rewrite(node, config)?;
    simplified.map_data(|node| {
        let reveal_all = |node| rewrite_exprs(node, |expr| expr.transform_up(reveal));
        // The rule may have put a projection above an aggregate.
        let has_grown = is_aggregate && !matches!(node, LogicalPlan::Aggregate(_));
        let node = reveal_all(node)?.data;
        Ok(if has_grown {
            node.map_children(reveal_all)?.data
        } else {
            node
        })
    })
}

fn is_unsound(expr: &Expr, schema: &DFSchema) -> Result<bool> {
    if let Expr::Case(case @ Case { expr: None, .. }) = expr {
        return Ok(is_lazy(case, schema) && may_become_logic(case, schema)?);
    }
    Ok(is_misread(expr) || cuts_a_constant(expr, schema))
}

fn is_cast_of_time(expr: &Expr) -> bool {
    match expr {
        Expr::Cast(cast) => cast.field.data_type().is_temporal(),
        Expr::TryCast(cast) => cast.field.data_type().is_temporal(),
        _ => false,
    }
}

/// Whether it is an XOR, or a match whose pattern the simplifier might misread.
fn is_misread(expr: &Expr) -> bool {
    if matches!(expr, Expr::BinaryExpr(binary) if binary.op == Operator::BitwiseXor) {
        return true;
    }
    pattern_of(expr).is_some_and(|pattern| {
        // Any other pattern may be a literal once it has been simplified.
        let text = pattern.as_literal().and_then(ScalarValue::try_as_str);
        text.is_none_or(|text| text.is_some_and(|text| text == ".*" || text.contains('\\')))
    })
}

/// The regular expression, if this is a match.
fn pattern_of(expr: &Expr) -> Option<&Expr> {
    use Operator::{RegexIMatch, RegexMatch, RegexNotIMatch, RegexNotMatch};
    match expr {
        Expr::BinaryExpr(binary) => {
            let is_match = matches!(
                binary.op,
                RegexMatch | RegexIMatch | RegexNotMatch | RegexNotIMatch
            );
            is_match.then_some(&binary.right)
        }
        Expr::ScalarFunction(call) if call.name() == "regexp_like" => call.args.get(1),
        _ => None,
    }
}

fn is_case(expr: &Expr) -> bool {
    matches!(expr, Expr::Case(Case { expr: None, .. }))
}

/// Whether a CASE's first condition may keep another part from failing.
fn is_lazy(case: &Case, schema: &DFSchema) -> bool {
    let branches = case.when_then_expr.iter();
    let later_parts = branches.flat_map(|(when, then)| [when, then]).skip(1);
    later_parts
        .chain(&case.else_expr)
        .any(|part| might_fail(part, schema))
}

/// A CASE of constants becomes a boolean one where it is compared with another constant.
fn may_become_logic(case: &Case, schema: &DFSchema) -> Result<bool> {
    let mut results = case.when_then_expr.iter().map(|(_, then)| then);
    if results.clone().all(|result| !result.any_column_refs()) {
        return Ok(true);
    }
    match results.next() {
        Some(first) => Ok(first.get_type(schema)? == DataType::Boolean),
        None => Ok(false),
    }
}
