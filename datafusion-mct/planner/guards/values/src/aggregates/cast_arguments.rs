//! DataFusion calls a cast by the name of what it casts. So `sum(x)` and `sum(CAST(x AS DOUBLE))`
//! have one name, and a query with both is refused, whatever their aliases.
//!
//! The later call's argument is put in a COALESCE, which shows in its name and is optimized away.

use std::collections::HashMap;
use std::ops::ControlFlow;

use datafusion::common::Result;
use datafusion::sql::sqlparser::ast::{
    Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, Query, WindowType,
    visit_expressions_mut,
};
use mct_guard_core::hooks::Hook;
use mct_guard_core::syntax::{call, is_aggregate_call, visit_own_expressions};

pub const HOOKS: &[Hook] = &[Hook::SqlQuery(tell_calls_apart)];

/// A subquery has had its own turn.
fn tell_calls_apart(query: &mut Query) -> Result<()> {
    let mut namesakes = Namesakes::default();
    let mut rename = |expr: &mut Expr| {
        if let Expr::Function(function) = expr
            && (function.over.is_some() || is_aggregate_call(function))
        {
            let rank = namesakes.rank_of(function);
            if let Some(first) = first_operand(function) {
                for _ in 0..rank {
                    *first = call("coalesce", [first.clone()]);
                }
            }
        }
    };
    visit_own_expressions(&mut query.body, &mut rename);
    visit_own_expressions(&mut query.order_by, &mut rename);
    Ok(())
}

#[derive(Default)]
struct Namesakes {
    /// The different calls that have been seen, by the name that they share.
    seen: HashMap<String, Vec<String>>,
}

impl Namesakes {
    /// How many other calls had this one's name before it.
    fn rank_of(&mut self, function: &Function) -> usize {
        let text = function.to_string().to_lowercase();
        let calls = self.seen.entry(name_of(function)).or_default();
        calls
            .iter()
            .position(|seen| *seen == text)
            .unwrap_or_else(|| {
                calls.push(text);
                calls.len() - 1
            })
    }
}

/// A call's first argument or, for a rank, its window's first key.
fn first_operand(function: &mut Function) -> Option<&mut Expr> {
    if let FunctionArguments::List(list) = &mut function.args
        && let Some(FunctionArg::Unnamed(FunctionArgExpr::Expr(first))) = list.args.first_mut()
    {
        return Some(first);
    }
    let Some(WindowType::WindowSpec(window)) = &mut function.over else {
        return None;
    };
    let sort_keys = window.order_by.iter_mut().map(|key| &mut key.expr);
    window.partition_by.iter_mut().chain(sort_keys).next()
}

/// As in DataFusion's name for a call, casts and parentheses are left out.
fn name_of(function: &Function) -> String {
    let mut function = function.clone();
    _ = visit_expressions_mut(&mut function, |part| {
        if let Expr::Nested(inner) | Expr::Cast { expr: inner, .. } = part {
            *part = Expr::clone(inner);
        }
        ControlFlow::<()>::Continue(())
    });
    function.to_string().to_lowercase()
}
