//! DataFusion drops a timestamp's finer digits toward zero, which is upward before 1970. The last
//! half second of 1969 then lies in 1970.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use datafusion::arrow::compute;
use datafusion::arrow::datatypes::{DataType, Int64Type, TimeUnit};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, exec_err};
use datafusion::logical_expr::{Cast, Expr, ExprSchemable, ScalarUDF, TryCast, cast};
use mct_common::types::ticks_per_second;
use mct_guard_core::hooks::{ExprContext, ExprStage, Hook};
use mct_guard_core::kernel::{Kernel, example, like_last};

pub const HOOKS: &[Hook] = &[
    Hook::Expression(ExprStage::Coerced, rewrite),
    Hook::Functions(|| vec![Arc::clone(&FLOOR)]),
];

/// `mct_floor_time(time, example)` is a time in the example's coarser unit.
static FLOOR: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| {
    Kernel::new("mct_floor_time", 2, like_last, |args, target| {
        let divisor = (rate(args[0].data_type())? / rate(target)?).max(1);
        let floored: Int64Array = ticks(&args[0])?.unary(|tick| tick.div_euclid(divisor));
        Ok(compute::cast(&floored, target)?)
    })
    .build()
});

/// The numbers that timestamps or durations are stored as.
pub(crate) fn ticks(times: &ArrayRef) -> Result<Int64Array> {
    let ticks = compute::cast(times, &DataType::Int64)?;
    Ok(ticks.as_primitive::<Int64Type>().clone())
}

/// How many of those make a second.
pub(crate) fn rate(data_type: &DataType) -> Result<i64> {
    match data_type {
        DataType::Timestamp(unit, _) | DataType::Duration(unit) => Ok(ticks_per_second(*unit)),
        other => exec_err!("{other} is no timestamp or duration"),
    }
}

fn rewrite(mut expr: Expr, context: &ExprContext<'_>) -> Result<Transformed<Expr>> {
    let changed = match &mut expr {
        Expr::Cast(Cast { expr: value, field }) | Expr::TryCast(TryCast { expr: value, field }) => {
            match field.data_type() {
                DataType::Timestamp(unit, _) => round_down(value, *unit, context.schema)?,
                _ => false,
            }
        }
        Expr::ScalarFunction(call) => match (unit_of_function(call.name()), &mut call.args[..]) {
            (Some(unit), [text]) if is_text(text, context.schema) => {
                // A cast of text rounds down.
                *text = cast(std::mem::take(text), DataType::Timestamp(unit, None));
                true
            }
            (Some(unit), [value]) => round_down(value, unit, context.schema)?,
            _ => false,
        },
        _ => false,
    };
    Ok(Transformed::new_transformed(expr, changed))
}

fn is_text(value: &Expr, schema: &DFSchema) -> bool {
    value.get_type(schema).is_ok_and(|found| found.is_string())
}

/// The unit of a function that drops digits as a cast does.
fn unit_of_function(name: &str) -> Option<TimeUnit> {
    match name {
        "to_unixtime" | "to_timestamp_seconds" => Some(TimeUnit::Second),
        "to_timestamp_millis" => Some(TimeUnit::Millisecond),
        "to_timestamp_micros" => Some(TimeUnit::Microsecond),
        _ => None,
    }
}

/// Gives a timestamp this unit, if its own is finer. Returns whether it did.
fn round_down(value: &mut Expr, unit: TimeUnit, schema: &DFSchema) -> Result<bool> {
    match value.get_type(schema) {
        Ok(DataType::Timestamp(finer, zone)) if finer > unit => {
            let example = example(&DataType::Timestamp(unit, zone))?;
            *value = FLOOR.call(vec![std::mem::take(value), example]);
            Ok(true)
        }
        _ => Ok(false),
    }
}
