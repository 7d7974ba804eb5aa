//! DataFusion takes a cast to keep all that a comparison or a sort can see.
//!
//! It moves a compared cast to the constant, so `CAST(7.4 AS INT) = 7` becomes `7.4 = 7.0`. And it
//! takes rows in order of a timestamp to be in order of its time of day. Both the optimizer and the
//! pruning of files do so. Such casts become functions, through which neither can see.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{Cast, Expr, ExprSchemable, TryCast};
use mct_common::types::ticks_per_second;
use mct_guard_core::conversion::CastKind;
use mct_guard_core::hooks::{ExprContext, ExprStage, Hook};
use mct_guard_core::walk::is_constant;

use super::casts::opaque_cast;

pub const HOOKS: &[Hook] = &[
    Hook::Expression(ExprStage::Coerced, hide_lossy_cast),
    Hook::Expression(ExprStage::Optimized, hide_finer_unit),
];

/// A CAST or a TRY_CAST.
struct AnyCast<'a> {
    value: &'a Expr,
    target: &'a DataType,
    kind: CastKind,
}

impl<'a> AnyCast<'a> {
    fn of(expr: &'a Expr) -> Option<Self> {
        let (value, field, kind) = match expr {
            Expr::Cast(Cast { expr, field }) => (expr, field, CastKind::Strict),
            Expr::TryCast(TryCast { expr, field }) => (expr, field, CastKind::Lenient),
            _ => return None,
        };
        Some(Self {
            value,
            target: field.data_type(),
            kind,
        })
    }

    fn source(&self, schema: &DFSchema) -> Option<DataType> {
        match self.value.get_type(schema).ok()? {
            DataType::Dictionary(_, values) => Some(*values),
            other => Some(other),
        }
    }

    fn opaque(&self) -> Result<Transformed<Expr>> {
        opaque_cast(self.value.clone(), self.target, self.kind).map(Transformed::yes)
    }
}

fn hide_lossy_cast(expr: Expr, context: &ExprContext<'_>) -> Result<Transformed<Expr>> {
    if let Some(cast) = AnyCast::of(&expr)
        && !is_constant(cast.value)
        && let Some(source) = cast.source(context.schema)
        && is_lossy(&source, cast.target, cast.kind)
    {
        return cast.opaque();
    }
    Ok(Transformed::no(expr))
}

/// The digits of an exact number's type, before and after the point.
pub(crate) fn digits(data_type: &DataType) -> Option<(i16, i16)> {
    use DataType::*;
    match *data_type {
        Int8 | UInt8 => Some((3, 0)),
        Int16 | UInt16 => Some((5, 0)),
        Int32 | UInt32 => Some((10, 0)),
        Int64 => Some((19, 0)),
        UInt64 => Some((20, 0)),
        Decimal32(precision, scale)
        | Decimal64(precision, scale)
        | Decimal128(precision, scale) => {
            Some((i16::from(precision) - i16::from(scale), scale.into()))
        }
        _ => None,
    }
}

/// Whether a cast may round a value, shift it, or make it NULL.
fn is_lossy(source: &DataType, target: &DataType, kind: CastKind) -> bool {
    if let (Some((whole, fraction)), Some((new_whole, new_fraction))) =
        (digits(source), digits(target))
    {
        let may_not_fit = new_whole <= whole || target.is_unsigned_integer();
        return new_fraction < fraction || (kind == CastKind::Lenient && may_not_fit);
    }
    match (source, target) {
        // The casts of a number's bounds are no bounds: -1 and 1 are true, and 0 is false.
        (_, DataType::Boolean) => source.is_numeric(),
        (DataType::Timestamp(..), DataType::Time32(_) | DataType::Time64(_)) => true,
        (DataType::Timestamp(_, zone), DataType::Timestamp(_, new_zone)) => {
            zone.is_some() != new_zone.is_some()
        }
        _ => {
            (source.is_temporal() && target.is_decimal())
                || (source.is_decimal() && target.is_temporal())
        }
    }
}

/// The coarsest unit, in ticks a second, below the casts of a timestamp that varies.
fn ticks_below_casts(operand: &Expr, schema: &DFSchema) -> Option<i64> {
    let cast = AnyCast::of(operand)?;
    let (DataType::Timestamp(..), DataType::Timestamp(unit, _)) =
        (cast.target, cast.source(schema)?)
    else {
        return None;
    };
    let further_down = ticks_below_casts(cast.value, schema).unwrap_or(i64::MAX);
    (!is_constant(cast.value)).then(|| ticks_per_second(unit).min(further_down))
}

/// Whether a constant is known to be a whole number of such ticks.
fn is_whole(constant: &Expr, coarse_ticks: i64) -> bool {
    let Some(value) = constant.as_literal() else {
        return false;
    };
    match (value.data_type(), value.cast_to(&DataType::Int64)) {
        (DataType::Timestamp(unit, _), Ok(ScalarValue::Int64(Some(ticks)))) => {
            ticks % (ticks_per_second(unit) / coarse_ticks).max(1) == 0
        }
        _ => true,
    }
}

/// Whether it compares a timestamp, cast to a finer unit, with a constant that may need that unit.
///
/// Other constants can take the timestamp's own unit, which lets it prune files.
pub fn cuts_a_constant(expr: &Expr, schema: &DFSchema) -> bool {
    let cuts = |operand: &Expr, other: &Expr| {
        ticks_below_casts(operand, schema)
            .is_some_and(|ticks| is_constant(other) && !is_whole(other, ticks))
    };
    match expr {
        Expr::BinaryExpr(binary) if binary.op.supports_propagation() => {
            cuts(&binary.left, &binary.right) || cuts(&binary.right, &binary.left)
        }
        Expr::Between(between) => {
            cuts(&between.expr, &between.low) || cuts(&between.expr, &between.high)
        }
        Expr::InList(list) => list.list.iter().any(|item| cuts(&list.expr, item)),
        _ => false,
    }
}

/// The simplifier has been kept from such a comparison. This keeps pruning from it too.
fn hide_finer_unit(expr: Expr, context: &ExprContext<'_>) -> Result<Transformed<Expr>> {
    if !cuts_a_constant(&expr, context.schema) {
        return Ok(Transformed::no(expr));
    }
    expr.map_children(|operand| match AnyCast::of(&operand) {
        Some(cast) => cast.opaque(),
        None => Ok(Transformed::no(operand)),
    })
}
