//! Casts that lose what they are given.
//!
//! - A DOUBLE becomes a wide DECIMAL with its binary noise, so 129.99 is stored as
//!   129.990000000000000016.
//! - A struct's fields are matched in their exact case, so `userId` becomes a NULL `userid`.

use std::io::Write;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{Array, ArrayData, ArrayRef, AsArray, Decimal128Array, make_array};
use datafusion::arrow::compute::kernels::cast_utils::parse_decimal;
use datafusion::arrow::compute::{CastOptions, cast, cast_with_options};
use datafusion::arrow::datatypes::{
    DECIMAL128_MAX_PRECISION, DataType, Decimal128Type, FieldRef, Float32Type, Float64Type,
};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Result, ScalarValue, exec_err, internal_err};
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Cast, Expr, ExprSchemable, LogicalPlan, ScalarUDF, TryCast, lit};
use mct_guard_core::conversion::{CastKind, Conversion};
use mct_guard_core::hooks::Hook;
use mct_guard_core::walk::{has_expr, rewrite_exprs, rewrite_nodes};

pub const HOOKS: &[Hook] = &[
    Hook::AfterCoercion {
        name: "mct_casts",
        rewrite: |plan, _| rewrite_nodes(plan, keep_values),
    },
    Hook::Functions(functions),
];

/// `mct_cast_like(value, example)` is a CAST to a type that DataFusion's SQL can't name.
pub const CAST_LIKE: &str = "mct_cast_like";

static TO_DECIMAL: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| {
    Conversion::function("mct_to_decimal", CastKind::Strict, |values, target| {
        to_decimal(values, target, CastKind::Strict)
    })
});
static TRY_TO_DECIMAL: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| {
    Conversion::function("mct_try_to_decimal", CastKind::Lenient, |values, target| {
        to_decimal(values, target, CastKind::Lenient)
    })
});
static RENAME_FIELDS: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| {
    Conversion::function("mct_rename_fields", CastKind::Strict, |values, target| {
        Ok(make_array(relabel(values.to_data(), target)?))
    })
});
static CAST_AS_EXAMPLE: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| {
    Conversion::function(CAST_LIKE, CastKind::Strict, |values, target| {
        let strict = CastOptions {
            safe: false,
            ..CastOptions::default()
        };
        Ok(cast_with_options(values, target, &strict)?)
    })
});
static TRY_CAST_AS_EXAMPLE: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| {
    Conversion::function("mct_try_cast_like", CastKind::Lenient, |values, target| {
        Ok(cast(values, target)?)
    })
});

fn functions() -> Vec<Arc<ScalarUDF>> {
    let all = [
        &TO_DECIMAL,
        &TRY_TO_DECIMAL,
        &RENAME_FIELDS,
        &CAST_AS_EXAMPLE,
        &TRY_CAST_AS_EXAMPLE,
    ];
    all.map(|function| Arc::clone(function)).into()
}

/// A cast that the optimizer can't see through.
pub(crate) fn cast_like(value: Expr, example: Expr) -> Expr {
    CAST_AS_EXAMPLE.call(vec![value, example])
}

/// A cast that neither the optimizer nor the pruning of files can see through.
pub(crate) fn opaque_cast(value: Expr, target: &DataType, kind: CastKind) -> Result<Expr> {
    let function = match kind {
        CastKind::Strict => &CAST_AS_EXAMPLE,
        CastKind::Lenient => &TRY_CAST_AS_EXAMPLE,
    };
    Ok(function.call(vec![value, lit(ScalarValue::try_from(target)?)]))
}

/// Replaces a node's casts of floats to decimals, and respells the fields of structs that it casts.
fn keep_values(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let may_lose = |expr: &Expr| match expr {
        Expr::Cast(Cast { field, .. }) | Expr::TryCast(TryCast { field, .. }) => {
            field.data_type().is_decimal() || field.data_type().is_nested()
        }
        _ => false,
    };
    if !has_expr(&plan, may_lose)? {
        return Ok(Transformed::no(plan));
    }
    let schema = merge_schema(&plan.inputs());
    let null_of = |data_type: &DataType| ScalarValue::try_from(data_type).map(lit);
    let rewrite = |mut expr: Expr| {
        let function = if matches!(expr, Expr::Cast(_)) {
            &TO_DECIMAL
        } else {
            &TRY_TO_DECIMAL
        };
        let (Expr::Cast(Cast { expr: value, field })
        | Expr::TryCast(TryCast { expr: value, field })) = &mut expr
        else {
            return Ok(Transformed::no(expr));
        };
        let Ok(source) = value.get_type(&schema) else {
            return Ok(Transformed::no(expr));
        };
        if let (DataType::Float32 | DataType::Float64, target @ DataType::Decimal128(_, 0..)) =
            (&source, field.data_type())
        {
            return Ok(Transformed::yes(
                function.call(vec![std::mem::take(value), null_of(target)?]),
            ));
        }
        let renamed = with_names_of(&source, field.data_type());
        if renamed == source {
            return Ok(Transformed::no(expr));
        }
        **value = RENAME_FIELDS.call(vec![std::mem::take(value), null_of(&renamed)?]);
        Ok(Transformed::yes(expr))
    };
    rewrite_exprs(plan, |expr| expr.transform_up(rewrite))
}

/// A float's error is half an epsilon of its value. Scaling adds as much again, and the rest is
/// margin.
const EPSILONS_OF_ERROR: f64 = 4.0;

/// Converts each float as the shortest decimal that stands for it, rounded half away from zero.
/// Hive and Postgres do the same.
pub fn to_decimal(values: &ArrayRef, target: &DataType, kind: CastKind) -> Result<ArrayRef> {
    let &DataType::Decimal128(precision, scale @ 0..) = target else {
        return internal_err!("{target} is no decimal");
    };
    let limit = 10_i128.pow(precision.into());
    let factor = 10_f64.powi(scale.into());
    let epsilon = match values.data_type() {
        DataType::Float32 => f32::EPSILON.into(),
        _ => f64::EPSILON,
    };
    let error = EPSILONS_OF_ERROR * epsilon;
    let doubles = cast(values, &DataType::Float64)?;
    let mut text = Vec::new();
    let mut convert = |row: usize, value: f64| {
        let scaled = value * factor;
        // Far from a tie, the noise can't change which way it rounds.
        if (scaled.abs().fract() - 0.5).abs() > scaled.abs() * error {
            return Some(scaled.round() as i128);
        }
        text.clear();
        match values.as_primitive_opt::<Float32Type>() {
            Some(floats) => write!(text, "{}", floats.value(row)).ok()?,
            None => write!(text, "{value}").ok()?,
        }
        rounded(str::from_utf8(&text).ok()?, scale)
    };
    let mut decimals = Vec::with_capacity(values.len());
    for (row, value) in doubles.as_primitive::<Float64Type>().iter().enumerate() {
        let decimal = value
            .and_then(|value| convert(row, value))
            .filter(|decimal| decimal.abs() < limit);
        if let Some(value) = value
            && decimal.is_none()
            && kind == CastKind::Strict
        {
            return exec_err!(
                "Cannot cast {value:?} to DECIMAL({precision},{scale}): it is out of range"
            );
        }
        decimals.push(decimal);
    }
    Ok(Arc::new(
        Decimal128Array::from(decimals).with_precision_and_scale(precision, scale)?,
    ))
}

/// The digits of a number's text, rounded to a scale. `None` for NaN, infinity or too many digits.
fn rounded(text: &str, scale: i8) -> Option<i128> {
    let cut = parse_decimal::<Decimal128Type>(text, DECIMAL128_MAX_PRECISION, scale).ok()?;
    let next_digit = text
        .split_once('.')
        .and_then(|(_, fraction)| fraction.as_bytes().get(scale as usize));
    let away = i128::from(next_digit.is_some_and(|digit| *digit >= b'5'));
    Some(if text.starts_with('-') {
        cut - away
    } else {
        cut + away
    })
}

/// The source type, with each struct field that the target has only in another case spelled as
/// there.
fn with_names_of(source: &DataType, target: &DataType) -> DataType {
    let retyped = |field: &FieldRef, like: &FieldRef| {
        field
            .as_ref()
            .clone()
            .with_data_type(with_names_of(field.data_type(), like.data_type()))
    };
    match (source, target) {
        (DataType::List(item), DataType::List(like)) => DataType::List(retyped(item, like).into()),
        (DataType::Map(entries, sorted), DataType::Map(like, _)) => {
            DataType::Map(retyped(entries, like).into(), *sorted)
        }
        (DataType::Struct(fields), DataType::Struct(wanted)) => {
            let respelled = |field: &FieldRef| {
                let is_unmatched = |like: &&FieldRef| fields.find(like.name()).is_none();
                let in_other_case =
                    |like: &&FieldRef| like.name().to_lowercase() == field.name().to_lowercase();
                let like = wanted.find(field.name()).map(|(_, like)| like);
                match like.or_else(|| wanted.iter().filter(is_unmatched).find(in_other_case)) {
                    Some(like) => retyped(field, like).with_name(like.name()),
                    None => field.as_ref().clone(),
                }
            };
            DataType::Struct(fields.iter().map(respelled).collect())
        }
        _ => source.clone(),
    }
}

/// The same values under a type that differs only in its names.
fn relabel(data: ArrayData, target: &DataType) -> Result<ArrayData> {
    let fields = match target {
        DataType::List(item) | DataType::Map(item, _) => std::slice::from_ref(item),
        DataType::Struct(fields) => fields,
        _ => return Ok(data),
    };
    let children = data
        .child_data()
        .iter()
        .zip(fields)
        .map(|(child, field)| relabel(child.clone(), field.data_type()));
    let children = children.collect::<Result<_>>()?;
    Ok(data
        .into_builder()
        .data_type(target.clone())
        .child_data(children)
        .build()?)
}
