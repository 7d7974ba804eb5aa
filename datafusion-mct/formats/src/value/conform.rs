//! Converts a file's array to the declared type, where nothing is lost.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StructArray, new_null_array};
use datafusion::arrow::compute::kernels::cmp::distinct;
use datafusion::arrow::compute::{cast, nullif};
use datafusion::arrow::datatypes::{DataType, Int64Type, TimeUnit};
use mct_common::error::{Result, bail};
use mct_common::types::{ColumnType, ticks_per_second};

use super::builder::{ColumnBuilder, Misfit, list_array, map_array};
use super::spelling::Spelling;
use crate::options::ValueRules;

/// Struct fields match by name in any case, and missing ones are NULL.
pub fn conform(array: &ArrayRef, kind: &ColumnType, rules: &Arc<ValueRules>) -> Result<ArrayRef> {
    conform_to(array, kind, &kind.arrow(), rules)
}

fn conform_to(
    array: &ArrayRef,
    kind: &ColumnType,
    target: &DataType,
    rules: &Arc<ValueRules>,
) -> Result<ArrayRef> {
    use DataType as A;
    let inner =
        |array: &ArrayRef, kind: &ColumnType| conform_to(array, kind, &kind.nested_arrow(), rules);
    let source = array.data_type();
    match (source, kind) {
        (_, ColumnType::Varchar(_) | ColumnType::Char(_)) if !source.is_nested() => {
            through_text(array, kind, target, rules)
        }
        _ if source == target && !kind.is_nested() => Ok(Arc::clone(array)),
        _ if array.logical_null_count() == array.len() => Ok(new_null_array(target, array.len())),
        (A::Dictionary(_, values), _) => conform_to(&cast(array, values)?, kind, target, rules),
        (A::LargeList(item) | A::FixedSizeList(item, _), _) => conform_to(
            &cast(array, &A::List(Arc::clone(item)))?,
            kind,
            target,
            rules,
        ),
        (A::List(_), ColumnType::Array(item)) => {
            let list = array.as_list::<i32>();
            list_array(
                list.offsets().clone(),
                inner(list.values(), item)?,
                list.nulls().cloned(),
            )
        }
        (A::Map(..), ColumnType::Map(key, value)) => {
            let map = array.as_map();
            map_array(
                map.offsets().clone(),
                vec![inner(map.keys(), key)?, inner(map.values(), value)?],
                map.nulls().cloned(),
            )
        }
        (A::Struct(fields), ColumnType::Struct(members)) => {
            let record = array.as_struct();
            let mut columns = Vec::new();
            for member in members {
                let found = fields
                    .iter()
                    .position(|field| field.name().to_lowercase() == member.name);
                columns.push(match found {
                    Some(index) => inner(record.column(index), &member.kind)
                        .map_err(|error| error.about(format!("field {}", member.name)))?,
                    None => new_null_array(&member.kind.nested_arrow(), array.len()),
                });
            }
            let is_unknown = |name: &&String| {
                !members
                    .iter()
                    .any(|member| member.name == name.to_lowercase())
            };
            if let Some(name) = fields
                .iter()
                .map(|field| field.name())
                .find(is_unknown)
                .filter(|_| rules.is_insert)
            {
                bail!(BadData, "{kind} has no field named {name}");
            }
            Ok(Arc::new(StructArray::try_new(
                ColumnType::struct_fields(members),
                columns,
                record.nulls().cloned(),
            )?))
        }
        _ if source.is_nested() || kind.is_nested() => {
            bail!(
                BadData,
                "the file holds {}, which can't be read as {kind}",
                describe(source)
            )
        }
        _ => scalar(array, kind, target, rules),
    }
}

fn describe(data_type: &DataType) -> String {
    ColumnType::from_arrow(data_type)
        .map_or_else(|_| data_type.to_string(), |kind| kind.to_string())
}

fn scalar(
    array: &ArrayRef,
    kind: &ColumnType,
    target: &DataType,
    rules: &Arc<ValueRules>,
) -> Result<ArrayRef> {
    use DataType as A;
    let source = array.data_type();
    let is_bytes = |t: &A| {
        t.is_string()
            || matches!(
                t,
                A::Binary | A::LargeBinary | A::BinaryView | A::FixedSizeBinary(_)
            )
    };
    let converted = match (source, target) {
        (A::Timestamp(from, _), A::Timestamp(to, _)) => change_unit(array, *from, *to, target)?,
        (A::Date32, A::Timestamp(to, _)) => change_unit(
            &cast(array, &A::Timestamp(TimeUnit::Second, None))?,
            TimeUnit::Second,
            *to,
            target,
        )?,
        (A::FixedSizeBinary(_), _) => {
            return conform_to(&cast(array, &A::Binary)?, kind, target, rules);
        }
        _ if is_bytes(source) && is_bytes(target) => cast(array, target)?,
        _ if source.is_integer()
            && (target.is_integer() || matches!(target, A::Decimal128(..))) =>
        {
            cast(array, target)?
        }
        (A::Decimal128(_, from), A::Decimal128(_, to)) if from <= to => cast(array, target)?,
        (A::Float16 | A::Float32, A::Float32 | A::Float64) => cast(array, target)?,
        _ if rules.is_insert && source.is_numeric() && target.is_floating() => cast(array, target)?,
        _ if (source.is_integer() || source.is_floating()) && target.is_floating() => {
            let narrowed = cast(array, target)?;
            nullif(&narrowed, &distinct(&cast(&narrowed, source)?, array)?)?
        }
        _ => return through_text(array, kind, target, rules),
    };
    // These casts give NULL for what doesn't fit.
    if converted.null_count() > array.null_count() && !rules.bad_is_null {
        let row = (0..array.len())
            .find(|&row| converted.is_null(row) && array.is_valid(row))
            .unwrap_or(0);
        let mut text = Vec::new();
        Spelling::new(array)?.write(row, &mut text)?;
        return Err(Misfit::new(text, kind).into());
    }
    Ok(converted)
}

/// Digits finer than the declared unit are dropped toward the past. A zoned time becomes UTC.
fn change_unit(
    array: &ArrayRef,
    from: TimeUnit,
    to: TimeUnit,
    target: &DataType,
) -> Result<ArrayRef> {
    let (from, to) = (ticks_per_second(from), ticks_per_second(to));
    let ticks = cast(array, &DataType::Int64)?;
    let ticks = ticks.as_primitive::<Int64Type>();
    let changed = match from.cmp(&to) {
        std::cmp::Ordering::Equal => ticks.clone(),
        std::cmp::Ordering::Less => {
            ticks.unary_opt::<_, Int64Type>(|tick| tick.checked_mul(to / from))
        }
        std::cmp::Ordering::Greater => ticks.unary(|tick| tick.div_euclid(from / to)),
    };
    Ok(cast(&changed, target)?)
}

/// Any other pair of types follows the rules for text files.
fn through_text(
    array: &ArrayRef,
    kind: &ColumnType,
    target: &DataType,
    rules: &Arc<ValueRules>,
) -> Result<ArrayRef> {
    let array = &match array.data_type() {
        DataType::Binary | DataType::BinaryView => {
            scalar(array, &ColumnType::String, &DataType::Utf8, rules)?
        }
        _ => Arc::clone(array),
    };
    let (spelling, nulls) = (Spelling::new(array)?, array.logical_nulls());
    let (mut builder, mut text) = (ColumnBuilder::new(kind, rules), Vec::new());
    for row in 0..array.len() {
        if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            builder.push_null();
        } else {
            text.clear();
            spelling.write(row, &mut text)?;
            builder.push_text(&text)?;
        }
    }
    Ok(cast(&builder.finish_nested()?, target)?)
}
