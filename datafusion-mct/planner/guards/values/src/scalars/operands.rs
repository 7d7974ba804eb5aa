//! Mends the types of operands that DataFusion would bring to a common type with a loss.

use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{Expr, Operator};
use mct_guard_core::hooks::{ExprContext, ExprStage, Hook};

use crate::numbers::decimal_operands;
use crate::time::time_operands;

pub const HOOKS: &[Hook] = &[Hook::Expression(ExprStage::Written, rewrite)];

fn rewrite(mut expr: Expr, context: &ExprContext<'_>) -> Result<Transformed<Expr>> {
    let schema = context.schema;
    let is_case = matches!(expr, Expr::Case(_));
    let Operands {
        mut compared,
        mut chosen,
    } = Operands::of(&mut expr);
    let mut changed = time_operands::see_finer_digits(&mut compared, schema);
    changed |= time_operands::share_unit(&mut compared, schema)?;
    changed |= decimal_operands::compare_exactly(&mut compared, schema);
    // A function's type is already in the plan's schema, and must stay.
    if is_case {
        changed |= time_operands::share_unit(&mut chosen, schema)?;
    }
    changed |= decimal_operands::choose_exactly(&mut chosen, schema);
    Ok(Transformed::new_transformed(expr, changed))
}

/// The operands that an expression compares with each other.
pub fn compared_operands(expr: &mut Expr) -> Vec<&mut Expr> {
    Operands::of(expr).compared
}

/// Functions whose result is one of their arguments.
const CHOOSING: [&str; 5] = ["coalesce", "nvl", "nullif", "greatest", "least"];

/// The operands of an expression that must come to a common type.
#[derive(Default)]
struct Operands<'a> {
    /// Those that are compared with each other.
    compared: Vec<&'a mut Expr>,
    /// Those of which one is the result.
    chosen: Vec<&'a mut Expr>,
}

impl<'a> Operands<'a> {
    fn of(expr: &'a mut Expr) -> Self {
        let mut found = Self::default();
        match expr {
            Expr::BinaryExpr(binary) if is_comparison(binary.op) => {
                found.compared = vec![&mut binary.left, &mut binary.right];
            }
            Expr::Between(between) => {
                found.compared = vec![&mut between.expr, &mut between.low, &mut between.high];
            }
            Expr::InList(list) => {
                found.compared.push(&mut list.expr);
                found.compared.extend(&mut list.list);
            }
            Expr::Case(case) => {
                for (when, then) in &mut case.when_then_expr {
                    found.compared.push(when);
                    found.chosen.push(then);
                }
                found.compared.extend(case.expr.as_deref_mut());
                found.chosen.extend(case.else_expr.as_deref_mut());
            }
            Expr::ScalarFunction(call) if CHOOSING.contains(&call.name()) => {
                found.chosen.extend(&mut call.args);
            }
            _ => {}
        }
        found
    }
}

fn is_comparison(operator: Operator) -> bool {
    use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
    matches!(
        operator,
        Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom
    )
}
