//! DataFusion turns times into nanoseconds, which end in the year 2262. It does so in a CAST,
//! and where a date meets a timestamp.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, Result, internal_err};
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, ScalarFunctionArgs,
    ScalarUDF, ScalarUDFImpl, Signature, Volatility, cast, lit, try_cast,
};
use mct_common::zone::INSTANT_ZONE;
use mct_guard_core::hooks::{Hook, Rewritten};
use mct_guard_core::walk::{has_expr, rewrite_exprs, rewrite_nodes};

use super::time_operands::{is_coarse_timestamp, share_unit_with_date};

pub const HOOKS: &[Hook] = &[
    Hook::BeforeCoercion {
        name: "mct_far_times",
        rewrite: |plan, _| rewrite_nodes(plan, keep_unit),
    },
    Hook::Functions(|| vec![function(false), function(true)]),
];

/// `mct_timestamp(value, is_lenient)` is a CAST, or a TRY_CAST, to TIMESTAMP.
/// The unit depends on the value's type, which the syntax tree doesn't show.
pub const TO_TIMESTAMP: &str = "mct_timestamp";

/// The same, to TIMESTAMP WITH TIME ZONE.
pub const TO_INSTANT: &str = "mct_timestamptz";

pub(crate) const MICROS: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);

fn function(is_zoned: bool) -> Arc<ScalarUDF> {
    Arc::new(ScalarUDF::from(ToTimestamp {
        signature: Signature::any(2, Volatility::Immutable),
        is_zoned,
    }))
}

/// The cast that a call of one of those functions stands for.
pub(crate) fn as_cast(call: &ScalarFunction, schema: &DFSchema) -> Option<Expr> {
    let function = call.func.inner().downcast_ref::<ToTimestamp>()?;
    let source = call.args.first()?.get_type(schema).ok()?;
    Some(function.cast(call.args.clone(), &source))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct ToTimestamp {
    signature: Signature,
    is_zoned: bool,
}

impl ToTimestamp {
    fn in_unit(&self, unit: TimeUnit) -> DataType {
        DataType::Timestamp(unit, self.is_zoned.then(|| INSTANT_ZONE.into()))
    }

    fn target(&self, source: &DataType) -> DataType {
        let has_nanos = matches!(source, DataType::Timestamp(TimeUnit::Nanosecond, _));
        // DataFusion's own CAST takes any number but a BIGINT as nanoseconds.
        let counts_nanos = source.is_numeric() && *source != DataType::Int64;
        self.in_unit(if has_nanos || counts_nanos {
            TimeUnit::Nanosecond
        } else {
            TimeUnit::Microsecond
        })
    }

    fn cast(&self, mut args: Vec<Expr>, source: &DataType) -> Expr {
        let convert = if args.pop() == Some(lit(true)) {
            try_cast
        } else {
            cast
        };
        let mut value = args.swap_remove(0);
        // As in DataFusion's own CAST, a BIGINT counts seconds.
        if *source == DataType::Int64 {
            value = convert(value, self.in_unit(TimeUnit::Second));
        }
        convert(value, self.target(source))
    }
}

impl ScalarUDFImpl for ToTimestamp {
    fn name(&self) -> &str {
        if self.is_zoned {
            TO_INSTANT
        } else {
            TO_TIMESTAMP
        }
    }

    /// A CAST is named after what it casts.
    fn schema_name(&self, args: &[Expr]) -> Result<String> {
        Ok(args
            .first()
            .map(|value| value.schema_name().to_string())
            .unwrap_or_default())
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(self.target(&types[0]))
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        internal_err!("{} should have become a cast", self.name())
    }

    fn simplify(&self, args: Vec<Expr>, context: &SimplifyContext) -> Result<ExprSimplifyResult> {
        let source = context.get_data_type(&args[0])?;
        Ok(ExprSimplifyResult::Simplified(self.cast(args, &source)))
    }
}

/// Gives a date the unit of the timestamps that it meets in a UNION, an IN or a join's keys.
fn keep_unit(mut plan: LogicalPlan) -> Rewritten {
    if let LogicalPlan::Join(join) = &mut plan {
        let schema = merge_schema(&[&join.left, &join.right]);
        for (left, right) in &mut join.on {
            share_unit_with_date(left, right, &schema);
        }
    }
    if let LogicalPlan::Union(union) = &plan {
        let type_at = |input: &Arc<LogicalPlan>, at| input.schema().field(at).data_type().clone();
        let target = |at| {
            union
                .inputs
                .iter()
                .map(|input| type_at(input, at))
                .find(is_coarse_timestamp)
        };
        let targets: Vec<_> = (0..union.schema.fields().len()).map(target).collect();
        return plan.map_children(|input| with_dates_as(input, &targets));
    }
    if !has_expr(&plan, |expr| matches!(expr, Expr::InSubquery(_)))? {
        return Ok(Transformed::no(plan));
    }
    let schema = merge_schema(&plan.inputs());
    rewrite_exprs(plan, |expr| {
        expr.transform_up(|expr| keep_unit_in_subquery(expr, &schema))
    })
}

/// Casts whichever side of an IN is the date, if the other is a timestamp.
fn keep_unit_in_subquery(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let Expr::InSubquery(mut test) = expr else {
        return Ok(Transformed::no(expr));
    };
    let value = test.expr.get_type(schema).ok();
    let first_column = test.subquery.subquery.schema().fields().first();
    let listed = first_column.map(|field| field.data_type().clone());
    match (value, listed) {
        (Some(DataType::Date32), Some(listed)) if is_coarse_timestamp(&listed) => {
            *test.expr = cast(std::mem::take(&mut *test.expr), listed);
        }
        (Some(value), Some(DataType::Date32)) if is_coarse_timestamp(&value) => {
            let rows = Arc::unwrap_or_clone(test.subquery.subquery);
            test.subquery.subquery = Arc::new(with_dates_as(rows, &[Some(value)])?.data);
        }
        _ => return Ok(Transformed::no(Expr::InSubquery(test))),
    }
    Ok(Transformed::yes(Expr::InSubquery(test)))
}

/// Casts each date column that has a target.
fn with_dates_as(
    plan: LogicalPlan,
    targets: &[Option<DataType>],
) -> Result<Transformed<LogicalPlan>> {
    let mut columns = Vec::new();
    let mut changed = false;
    for (at, (relation, field)) in plan.schema().iter().enumerate() {
        let column = Expr::Column(Column::from((relation, field)));
        columns.push(match targets.get(at) {
            Some(Some(target)) if *field.data_type() == DataType::Date32 => {
                changed = true;
                cast(column, target.clone()).alias_qualified(relation.cloned(), field.name())
            }
            _ => column,
        });
    }
    if !changed {
        return Ok(Transformed::no(plan));
    }
    LogicalPlanBuilder::from(plan)
        .project(columns)?
        .build()
        .map(Transformed::yes)
}
