//! Puts the session's zone into the types of instants, which is where Arrow's printers look for it.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::datatypes::{DataType, FieldRef, TimeUnit};
use datafusion::common::{Column, Result, plan_err};
use datafusion::config::ConfigOptions;
use datafusion::logical_expr::{Expr, LogicalPlan, Projection, ScalarUDF};
use mct_common::nested::has_scalar;
use mct_guard_core::kernel::{Kernel, example, strict_cast};

use super::{clock_of, session_zone};

/// `mct_show_in_zone(value, example)` gives each instant in a value the zone of the example's type.
pub(super) static SHOW: LazyLock<Arc<ScalarUDF>> = LazyLock::new(|| {
    let returns = |types: &[DataType]| match &types[1] {
        DataType::Timestamp(_, zone) => Ok(with_zones(&types[0], &|_| zone.clone())),
        other => plan_err!("{other} has no time zone"),
    };
    Kernel::new("mct_show_in_zone", 2, returns, |args, shown| {
        strict_cast(&args[0], shown)
    })
    .build()
});

/// A type in which each instant, at any depth, has the zone on whose clock it is read.
pub(super) fn with_clocks(data_type: &DataType, options: &ConfigOptions) -> DataType {
    with_zones(data_type, &|instant| {
        clock_of(instant, options).map(Into::into)
    })
}

fn with_zones(data_type: &DataType, zone_of: &dyn Fn(&DataType) -> Option<Arc<str>>) -> DataType {
    let of_field = |field: &FieldRef| {
        let shown = with_zones(field.data_type(), zone_of);
        Arc::new(field.as_ref().clone().with_data_type(shown))
    };
    match data_type {
        DataType::Timestamp(unit, Some(_)) if let Some(zone) = zone_of(data_type) => {
            DataType::Timestamp(*unit, Some(zone))
        }
        DataType::List(item) => DataType::List(of_field(item)),
        DataType::Map(entries, is_sorted) => DataType::Map(of_field(entries), *is_sorted),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(of_field).collect()),
        other => other.clone(),
    }
}

/// A query whose instants are printed in the session's zone.
pub fn shown_in_session_zone(plan: LogicalPlan, options: &ConfigOptions) -> Result<LogicalPlan> {
    // The analyzer may yet make an instant of a plain timestamp, as in a UNION of the two.
    let has_times = |field: &FieldRef| {
        has_scalar(field.data_type(), |scalar| {
            matches!(scalar, DataType::Timestamp(..))
        })
    };
    let Some(zone) = session_zone(options) else {
        return Ok(plan);
    };
    if !plan.schema().fields().iter().any(has_times) {
        return Ok(plan);
    }
    let in_zone = example(&DataType::Timestamp(TimeUnit::Second, Some(zone.into())))?;
    let mut columns = Vec::new();
    for (relation, field) in plan.schema().iter() {
        let mut column = Expr::Column(Column::from((relation, field)));
        if has_times(field) {
            let shown = SHOW.call(vec![column, in_zone.clone()]);
            column = shown.alias_qualified(relation.cloned(), field.name());
        }
        columns.push(column);
    }
    Projection::try_new(columns, Arc::new(plan)).map(LogicalPlan::Projection)
}
