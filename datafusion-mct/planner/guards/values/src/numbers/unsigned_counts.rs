//! DataFusion's ranks, lengths of lists, positions in them and some counts are unsigned. So their
//! differences wrap, and they can't meet a negative number in a bitwise operator. There they become
//! BIGINTs.
//!
//! They keep their type elsewhere, so that `rank / total` is still a fraction.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, Operator, cast};
use mct_guard_core::hooks::{ExprContext, ExprStage, Hook};

pub const HOOKS: &[Hook] = &[
    Hook::Arithmetic(subtract_with_sign),
    Hook::Expression(ExprStage::Written, sign_bitwise_operand),
];

fn subtract_with_sign(mut binary: BinaryExpr, schema: &DFSchema) -> Transformed<Expr> {
    let is_unsigned = |operand: &Expr| matches!(operand.get_type(schema), Ok(DataType::UInt64));
    let wraps =
        binary.op == Operator::Minus && is_unsigned(&binary.right) && is_unsigned(&binary.left);
    if wraps {
        for operand in [&mut binary.left, &mut binary.right] {
            **operand = cast(std::mem::take(operand), DataType::Int64);
        }
    }
    Transformed::new_transformed(Expr::BinaryExpr(binary), wraps)
}

/// DataFusion would cast the signed operand, which fails if it is negative.
fn sign_bitwise_operand(mut expr: Expr, context: &ExprContext<'_>) -> Result<Transformed<Expr>> {
    use Operator::{BitwiseAnd, BitwiseOr, BitwiseShiftLeft, BitwiseShiftRight, BitwiseXor};
    let Expr::BinaryExpr(binary) = &mut expr else {
        return Ok(Transformed::no(expr));
    };
    let types = || [&binary.left, &binary.right].map(|of| of.get_type(context.schema).ok());
    let unsigned = match binary.op {
        BitwiseAnd | BitwiseOr | BitwiseXor | BitwiseShiftLeft | BitwiseShiftRight => match types()
        {
            [Some(DataType::UInt64), Some(other)] if may_be_negative(&binary.right, &other) => {
                &mut binary.left
            }
            [Some(other), Some(DataType::UInt64)] if may_be_negative(&binary.left, &other) => {
                &mut binary.right
            }
            _ => return Ok(Transformed::no(expr)),
        },
        _ => return Ok(Transformed::no(expr)),
    };
    **unsigned = cast(std::mem::take(unsigned), DataType::Int64);
    Ok(Transformed::yes(expr))
}

/// A mask such as 255 must still apply to a value that is too great for a BIGINT.
fn may_be_negative(operand: &Expr, data_type: &DataType) -> bool {
    let constant = operand.as_literal();
    data_type.is_signed_integer()
        && constant.is_none_or(|value| value.cast_to(&DataType::UInt64).is_err())
}
