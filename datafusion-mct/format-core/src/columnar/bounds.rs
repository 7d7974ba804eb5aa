//! Turns a footer's bounds into bounds of a table's column.

use std::sync::Arc;

use datafusion::arrow::array::Int64Array;
use datafusion::arrow::compute::kernels::cmp::gt;
use datafusion::arrow::datatypes::DataType;
use mct_common::bounds::ColumnBounds;
use mct_common::types::ColumnType;

use crate::value::conform;

/// The bounds in the declared type. `None` if any can't be true, since the others are then in doubt
/// too.
pub(super) fn conformed(
    bounds: ColumnBounds,
    rows: &Int64Array,
    kind: &ColumnType,
) -> Option<ColumnBounds> {
    let typed = |bound| conform(bound, kind, &Arc::default()).ok();
    let min = typed(&bounds.min)?;
    let max = typed(&bounds.max)?;
    let mut counts = bounds.nulls.iter().zip(rows.values());
    let counts_fit =
        counts.all(|(nulls, &rows)| nulls.is_none_or(|nulls| (0..=rows).contains(&nulls)));
    let is_ordered = gt(&min, &max).ok()?.true_count() == 0;
    (counts_fit && is_ordered).then_some(ColumnBounds {
        min,
        max,
        nulls: bounds.nulls,
    })
}

/// Whether conversion maps every value, and in order, so that converted bounds still hold.
pub(super) fn keeps_order_and_nulls(source: &DataType, kind: &ColumnType) -> bool {
    if let ColumnType::Arrow(target) = kind {
        return kind.is_ordered() && keeps_order_in_arrow_type(source, target);
    }
    match (source, kind.arrow()) {
        (source, DataType::Utf8View) => source.is_string() && *kind == ColumnType::String,
        (DataType::Timestamp(from, _), DataType::Timestamp(to, _)) => {
            // Only nanoseconds have too short a range for the times in a file.
            *from >= to || *kind != ColumnType::TimestampNanos
        }
        (DataType::Decimal128(digits, scale), DataType::Decimal128(to_digits, to_scale)) => {
            *scale == to_scale && *digits <= to_digits
        }
        (source, target) if source.is_signed_integer() && target.is_signed_integer() => {
            source.primitive_width() <= target.primitive_width()
        }
        (source, target) => *source == target && kind.is_ordered(),
    }
}

fn keeps_order_in_arrow_type(source: &DataType, target: &DataType) -> bool {
    match (source, target) {
        (DataType::Timestamp(from, from_zone), DataType::Timestamp(to, to_zone)) => {
            // Local times skip and repeat an hour, so giving them a zone can lose or reorder them.
            from >= to && (from_zone.is_some() || to_zone.is_none())
        }
        _ if source.is_unsigned_integer() && target.is_unsigned_integer() => {
            source.primitive_width() <= target.primitive_width()
        }
        _ => source == target || (source.is_string() && target.is_string()),
    }
}
