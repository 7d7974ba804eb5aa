//! DataFusion's ranks, lengths of lists, positions in them and some counts are unsigned. They can't
//! be negated or index a list, and beside a signed integer they become decimals, or fail.
//!
//! In a statement that we parse they are cast to BIGINT. Elsewhere only bitwise operators are mended.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::common::tree_node::Transformed;
use datafusion::logical_expr::{Expr, ExprSchemable, Operator, cast};
use datafusion::sql::sqlparser::ast;

use super::hooks::{ExprContext, ExprStage, Hook};
use super::syntax::is_call_of;

pub(super) const HOOKS: &[Hook] = &[
    Hook::SqlExpr(cast_call),
    Hook::Expression(ExprStage::Written, sign_bitwise_operand),
];

const GIVING_A_COUNT: &[&str] = &[
    "approx_distinct",
    "array_indexof",
    "array_length",
    "array_ndims",
    "array_position",
    "cardinality",
    "dense_rank",
    "list_indexof",
    "list_length",
    "list_ndims",
    "list_position",
    "ntile",
    "rank",
    "regr_count",
    "row_number",
];

const GIVING_A_LIST: &[&str] = &[
    "array_dims",
    "array_positions",
    "list_dims",
    "list_positions",
];

fn cast_call(expr: &mut ast::Expr) {
    let bigint = ast::DataType::BigInt(None);
    let data_type = match &*expr {
        ast::Expr::Function(call) if is_call_of(call, GIVING_A_COUNT) => bigint,
        ast::Expr::Function(call) if is_call_of(call, GIVING_A_LIST) => {
            ast::DataType::Array(ast::ArrayElemTypeDef::SquareBracket(Box::new(bigint), None))
        }
        _ => return,
    };
    *expr = ast::Expr::Cast {
        kind: ast::CastKind::Cast,
        expr: Box::new(expr.clone()),
        data_type,
        array: false,
        format: None,
    };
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
