//! DataFusion's `now`, `date_trunc` and `date_bin` work in nanoseconds, so they fail, or give
//! NULL, past the year 2262. `date_trunc` also rounds a single value up before 1970, and fails where
//! a zone's clocks skip or repeat the result.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::compute::kernels::numeric::{add, sub};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Int64Type, IntervalUnit, TimeUnit};
use datafusion::common::{Result, ScalarValue, exec_err, internal_err};
use datafusion::config::ConfigOptions;
use datafusion::functions::datetime::date_bin::DateBinFunc;
use datafusion::functions::datetime::date_trunc::DateTruncFunc;
use datafusion::functions::datetime::now::NowFunc;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::sort_properties::{ExprProperties, SortProperties};
use datafusion::logical_expr::type_coercion::functions::fields_with_udf;
use datafusion::logical_expr::{
    ColumnarValue, Documentation, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Volatility, lit,
};
use mct_common::types::ticks_per_second;
use mct_common::zone::{DAY_SECONDS, Zone};
use mct_guard_core::hooks::Hook;

use super::far_times::MICROS;
use super::time_units;
use super::zones::{Repeated, on_local_clock};

pub const HOOKS: &[Hook] = &[Hook::ReplaceFunctions {
    names: &["now", "date_trunc", "date_bin"],
    replace,
}];

const NANOS_IN_SECOND: i128 = 1_000_000_000;
/// The calendar repeats after 400 years, weekdays included.
const CYCLE_SECONDS: i64 = 146_097 * DAY_SECONDS;
const CYCLE_MONTHS: i32 = 400 * 12;
/// Within this of 1970, about 250 years, nanoseconds have room to spare.
const NEAR_SECONDS: i64 = 8_000_000_000;
/// The units of `date_trunc` that keep a time's offset. As in DuckDB, the others take a local time
/// that the clocks repeat for the later one.
const FINE_UNITS: [&str; 4] = ["microsecond", "millisecond", "second", "minute"];
/// Positions among the arguments.
const STEP: usize = 0;
const TIME: usize = 1;
const ORIGIN: usize = 2;

fn replace(function: &Arc<ScalarUDF>) -> Option<ScalarUDF> {
    let inner = function.inner();
    if inner.is::<NowFunc>() {
        Some(Now(Arc::clone(function)).into())
    } else if inner.is::<DateTruncFunc>() || inner.is::<DateBinFunc>() {
        Some(ScalarUDF::from(Rounding {
            stock: Arc::clone(function),
            signature: Signature::user_defined(Volatility::Immutable),
        }))
    } else {
        None
    }
}

/// `now()` in microseconds, like the timestamps that it meets.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Now(Arc<ScalarUDF>);

impl Now {
    fn data_type(&self) -> Result<DataType> {
        let stock = self.0.return_field_from_args(ReturnFieldArgs {
            arg_fields: &[],
            scalar_arguments: &[],
        })?;
        let DataType::Timestamp(_, zone) = stock.data_type() else {
            return internal_err!("now() is no timestamp");
        };
        Ok(DataType::Timestamp(TimeUnit::Microsecond, zone.clone()))
    }
}

impl ScalarUDFImpl for Now {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn aliases(&self) -> &[String] {
        self.0.aliases()
    }

    fn documentation(&self) -> Option<&Documentation> {
        self.0.documentation()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn with_updated_config(&self, config: &ConfigOptions) -> Option<ScalarUDF> {
        Some(Self(Arc::new(self.0.inner().with_updated_config(config)?)).into())
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        self.data_type()
    }

    fn return_field_from_args(&self, _: ReturnFieldArgs<'_>) -> Result<FieldRef> {
        Ok(Arc::new(Field::new(self.name(), self.data_type()?, false)))
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        self.0.invoke_with_args(args)
    }

    fn simplify(&self, args: Vec<Expr>, context: &SimplifyContext) -> Result<ExprSimplifyResult> {
        Ok(match self.0.simplify(args, context)? {
            ExprSimplifyResult::Simplified(Expr::Literal(now, _)) => {
                ExprSimplifyResult::Simplified(lit(now.cast_to(&self.data_type()?)?))
            }
            other => other,
        })
    }
}

/// `date_trunc` or `date_bin`. A far time is moved near by whole cycles, rounded there, and moved
/// back.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Rounding {
    stock: Arc<ScalarUDF>,
    signature: Signature,
}

/// The ticks by which a time can be moved without changing how it is rounded.
fn cycle(step: &ColumnarValue, ticks_per_second: i64) -> Result<i64> {
    let calendar = CYCLE_SECONDS * ticks_per_second;
    let cycle = match step {
        ColumnarValue::Scalar(ScalarValue::IntervalMonthDayNano(Some(step)))
            if step.months == 0 =>
        {
            let seconds = i128::from(step.days) * i128::from(DAY_SECONDS);
            let nanos = seconds * NANOS_IN_SECOND + i128::from(step.nanoseconds);
            let ticks =
                whole_ticks(nanos, ticks_per_second).filter(|ticks| (1..=calendar).contains(ticks));
            // Any whole number of steps will do.
            ticks.map(|ticks| calendar / ticks * ticks)
        }
        ColumnarValue::Scalar(ScalarValue::IntervalMonthDayNano(Some(step))) => {
            (CYCLE_MONTHS % step.months == 0).then_some(calendar)
        }
        ColumnarValue::Scalar(ScalarValue::IntervalDayTime(_)) => None,
        // The units of `date_trunc` are all the calendar's.
        _ => Some(calendar),
    };
    match cycle {
        Some(cycle) => Ok(cycle),
        None => exec_err!(
            "date_bin with this step is not supported for times more than 250 years from 1970"
        ),
    }
}

fn whole_ticks(nanos: i128, ticks_per_second: i64) -> Option<i64> {
    let nanos_in_tick = NANOS_IN_SECOND / i128::from(ticks_per_second);
    if nanos % nanos_in_tick != 0 {
        return None;
    }
    i64::try_from(nanos / nanos_in_tick).ok()
}

impl ScalarUDFImpl for Rounding {
    fn name(&self) -> &str {
        self.stock.name()
    }

    fn aliases(&self) -> &[String] {
        self.stock.aliases()
    }

    fn documentation(&self) -> Option<&Documentation> {
        self.stock.documentation()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        let is_bin = self.stock.inner().is::<DateBinFunc>();
        // DataFusion leaves the time its unit only if the other arguments are just as it wants
        // them.
        let field = |(at, given): (usize, &DataType)| {
            let is_date = given.is_string() || matches!(given, DataType::Date32 | DataType::Date64);
            let wanted = match (at, given) {
                (STEP, _) if is_bin && given.is_string() => {
                    DataType::Interval(IntervalUnit::MonthDayNano)
                }
                (TIME, _) if is_date => MICROS,
                (ORIGIN, DataType::Timestamp(_, zone)) => {
                    DataType::Timestamp(TimeUnit::Nanosecond, zone.clone())
                }
                _ => given.clone(),
            };
            Arc::new(Field::new("", wanted, true))
        };
        let fields: Vec<_> = types.iter().enumerate().map(field).collect();
        let coerced = fields_with_udf(&fields, &*self.stock)?;
        let mut coerced: Vec<_> = coerced
            .iter()
            .map(|field| field.data_type().clone())
            .collect();
        // An instant keeps its unit, and its origin is read on the same clock.
        if let Some(instant @ DataType::Timestamp(_, zone @ Some(_))) = types.get(TIME) {
            coerced[TIME] = instant.clone();
            if let Some(origin) = coerced.get_mut(ORIGIN) {
                *origin = DataType::Timestamp(TimeUnit::Nanosecond, zone.clone());
            }
        }
        Ok(coerced)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.stock.return_type(types)
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs<'_>) -> Result<FieldRef> {
        self.stock.return_field_from_args(args)
    }

    fn output_ordering(&self, inputs: &[ExprProperties]) -> Result<SortProperties> {
        self.stock.output_ordering(inputs)
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let DataType::Timestamp(_, zone) = args.args[TIME].data_type() else {
            return self.stock.invoke_with_args(args);
        };
        let is_scalar = matches!(args.args[TIME], ColumnarValue::Scalar(_));
        // Only DataFusion's code for arrays rounds down.
        let times = args.args[TIME].to_array(if is_scalar { 1 } else { args.number_rows })?;
        let rounded = match (zone, &args.args[STEP]) {
            (Some(zone), ColumnarValue::Scalar(step))
                if let Some(Some(unit)) = step.try_as_str() =>
            {
                let repeated = if FINE_UNITS.contains(&unit.to_lowercase().as_str()) {
                    Repeated::Nearer
                } else {
                    Repeated::Later
                };
                on_local_clock(&times, Zone::named(&zone)?, repeated, |local| {
                    self.round(local, args)
                })?
            }
            _ => self.round(times, args)?,
        };
        if is_scalar {
            return Ok(ScalarValue::try_from_array(&rounded, 0)?.into());
        }
        Ok(rounded.into())
    }
}

impl Rounding {
    /// Rounds these times, in place of those among the arguments.
    fn round(&self, mut times: ArrayRef, mut args: ScalarFunctionArgs) -> Result<ArrayRef> {
        let data_type = times.data_type().clone();
        if times.null_count() > 0 {
            // DataFusion also rounds what lies under a NULL, which may be too small to round.
            let zeroed: Int64Array = time_units::ticks(&times)?.unary_opt(Some);
            times = cast(&zeroed, &data_type)?;
        }
        let step = args.args[STEP].clone();
        let by_stock = |times: ArrayRef| {
            let rows = times.len();
            args.return_field = Arc::new(Field::new("", times.data_type().clone(), true));
            args.args[TIME] = times.into();
            self.stock.invoke_with_args(args)?.into_array(rows)
        };
        let ticks_per_second = match data_type {
            DataType::Timestamp(unit, _) if unit != TimeUnit::Nanosecond => ticks_per_second(unit),
            _ => return by_stock(times),
        };
        let ticks = cast(&times, &DataType::Int64)?;
        let ticks = ticks.as_primitive::<Int64Type>();
        let is_far = |tick: i64| tick.saturating_abs() > NEAR_SECONDS * ticks_per_second;
        if !ticks.iter().flatten().any(is_far) {
            return by_stock(times);
        }
        let cycle = cycle(&step, ticks_per_second)?;
        let to_near = |tick: i64| {
            if is_far(tick) {
                tick.saturating_add(cycle / 2).div_euclid(cycle) * cycle
            } else {
                0
            }
        };
        let shifts: Int64Array = ticks.unary(to_near);
        let rounded = by_stock(cast(&sub(ticks, &shifts)?, &data_type)?)?;
        let moved_back = add(&cast(&rounded, &DataType::Int64)?, &shifts)?;
        Ok(cast(&moved_back, rounded.data_type())?)
    }
}
