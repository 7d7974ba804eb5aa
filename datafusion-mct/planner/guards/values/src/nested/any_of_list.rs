//! DataFusion's `x = ANY(list)`, and the other comparisons with ANY, are false where a NULL element
//! should make them NULL. A plan no longer shows that ANY was written.

use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, UnaryOperator, Value};
use mct_guard_core::hooks::Hook;
use mct_guard_core::syntax::{binary, call, number};

pub const HOOKS: &[Hook] = &[Hook::SqlExpr(rewrite)];

fn rewrite(expr: &mut Expr) {
    let Expr::AnyOp {
        left,
        compare_op,
        right,
        ..
    } = expr
    else {
        return;
    };
    *expr = match (&*compare_op, &mut **right) {
        (_, Expr::Subquery(_)) => return,
        (BinaryOperator::Eq, Expr::Array(written)) if !written.elem.is_empty() => Expr::InList {
            expr: left.clone(),
            list: std::mem::take(&mut written.elem),
            negated: false,
        },
        (BinaryOperator::Eq, list) => equals_any(left, list),
        // DataFusion's ALL is right.
        (other, _) => {
            let Some(opposite) = opposite_of(other) else {
                return;
            };
            let none_passes = Expr::AllOp {
                left: left.clone(),
                compare_op: opposite,
                right: right.clone(),
            };
            Expr::Nested(Box::new(Expr::UnaryOp {
                op: UnaryOperator::Not,
                expr: Box::new(none_passes),
            }))
        }
    };
}

/// For a constant list without NULLs this folds to a plain IN, which prunes files.
fn equals_any(value: &Expr, list: &Expr) -> Expr {
    use BinaryOperator::{And, Gt, Or};
    let null = || Expr::value(Value::Null);
    let is_found = call("array_has", [list.clone(), value.clone()]);
    let has_null = Expr::IsNotNull(Box::new(call("array_position", [list.clone(), null()])));
    let has_elements = binary(call("array_length", [list.clone()]), Gt, number("0"));
    let is_unknown = binary(has_null, And, null());
    binary(binary(is_found, Or, is_unknown), And, has_elements)
}

fn opposite_of(comparison: &BinaryOperator) -> Option<BinaryOperator> {
    use BinaryOperator::{Eq, Gt, GtEq, Lt, LtEq, NotEq};
    Some(match comparison {
        NotEq => Eq,
        Lt => GtEq,
        LtEq => Gt,
        Gt => LtEq,
        GtEq => Lt,
        _ => return None,
    })
}
