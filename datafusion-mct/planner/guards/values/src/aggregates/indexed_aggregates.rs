//! DataFusion plans `array_agg(x)[n]` as `nth_value`, which knows neither DISTINCT nor IGNORE NULLS,
//! and takes only a constant other than 0. Such an `array_agg` is hidden in a COALESCE.

use datafusion::sql::sqlparser::ast::{
    AccessExpr, DuplicateTreatment, Expr, Function, FunctionArgumentClause, FunctionArguments,
    Subscript,
};
use mct_guard_core::hooks::Hook;
use mct_guard_core::syntax::{call, is_call_of, number_in};

pub const HOOKS: &[Hook] = &[Hook::SqlExpr(rewrite)];

fn rewrite(expr: &mut Expr) {
    if let Expr::CompoundFieldAccess { root, access_chain } = expr
        && let Some(AccessExpr::Subscript(Subscript::Index { index })) = access_chain.first()
        && let Some(function) = array_agg_in(root)
        && !(keeps_every_row(function) && is_position(index))
    {
        **root = call("coalesce", [Expr::clone(root)]);
    }
}

fn array_agg_in(expr: &Expr) -> Option<&Function> {
    match expr {
        Expr::Nested(inner) => array_agg_in(inner),
        Expr::Function(function) if is_call_of(function, &["array_agg"]) => Some(function),
        _ => None,
    }
}

fn keeps_every_row(function: &Function) -> bool {
    let FunctionArguments::List(list) = &function.args else {
        return true;
    };
    let treats_nulls = |clause| matches!(clause, &FunctionArgumentClause::IgnoreOrRespectNulls(_));
    list.duplicate_treatment != Some(DuplicateTreatment::Distinct)
        && function.null_treatment.is_none()
        && !list.clauses.iter().any(treats_nulls)
}

fn is_position(index: &Expr) -> bool {
    number_in(index).is_some_and(|text| text.parse::<i64>().is_ok_and(|position| position > 0))
}
