//! Plans `VERSION AS OF` and `TIMESTAMP AS OF`, which DataFusion's planner would drop.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::execution::SessionState;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{LogicalPlan, TableScan};
use datafusion::sql::sqlparser::ast::{TableFactor, TableVersion};
use mct_common::error::{bail, error};
use mct_query::{self as query, Parsed, Planned, Purpose, constant_at};
use mct_table::provider::ManifestTable;

/// A timestamp, a date, or text that spells one. Without a zone it is UTC.
pub(crate) fn instant(value: &ScalarValue) -> crate::Result<DateTime<Utc>> {
    let data_type = value.data_type();
    let time = match value.cast_to(&DataType::Timestamp(
        TimeUnit::Microsecond,
        Some("+00:00".into()),
    )) {
        Ok(ScalarValue::TimestampMicrosecond(Some(micros), _))
            if data_type.is_string() || data_type.is_temporal() =>
        {
            DateTime::from_timestamp_micros(micros)
        }
        _ => None,
    };
    time.ok_or_else(|| {
        error!(
            Invalid,
            "{} is not a timestamp, such as '2024-01-31 12:00:00'",
            mct_common::error::quoted(value.to_string())
        )
    })
}

/// What a table is called where a view reads only the columns that it knows of it.
pub(crate) const NARROWED_TABLE: &str = "table#narrowed";

/// Plans a statement as [`query::plan`] does, with time travel.
pub(crate) async fn plan_query(
    mut state: SessionState,
    parsed: &Parsed,
    purpose: Purpose<'_>,
) -> crate::Result<Planned> {
    if parsed.travels_in_time() {
        state.register_relation_planner(Arc::new(TimeTravel))?;
    }
    query::plan(state, parsed, purpose).await
}

#[derive(Debug)]
struct TimeTravel;

impl RelationPlanner for TimeTravel {
    fn plan_relation(
        &self,
        mut relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let TableFactor::Table {
            version: version @ Some(_),
            alias,
            name,
            ..
        } = &mut relation
        else {
            return Ok(RelationPlanning::Original(Box::new(relation)));
        };
        let (version, alias, name) = (version.take(), alias.take(), name.to_string());
        let not_cached = || {
            error!(
                Invalid,
                "{name} is not a cached table, so it has no versions"
            )
        };
        let plan = context.plan(relation)?;
        let scan = scan_of_table(&plan).ok_or_else(not_cached)?;
        let provider = source_as_provider(&scan.source)?;
        let table = provider
            .downcast_ref::<ManifestTable>()
            .filter(|table| table.dataset().cache.is_some())
            .ok_or_else(not_cached)?;
        let mut value = |expr| {
            constant_at(
                context.sql_to_expr(expr, &DFSchema::empty())?,
                table.dataset().host().now(),
            )
        };
        let past = match version {
            Some(TableVersion::VersionAsOf(expr)) => {
                let number = value(expr)?.to_string();
                table.at_version(number.parse().map_err(|_| {
                    error!(Invalid, "a version is a whole number from 0, not {number}")
                })?)
            }
            Some(TableVersion::TimestampAsOf(expr)) => table.at_time(instant(&value(expr)?)?),
            _ => bail!(Invalid, "write VERSION AS OF or TIMESTAMP AS OF"),
        };
        let source = provider_as_source(Arc::new(past?));
        let travel = |node| {
            let LogicalPlan::TableScan(scan) = node else {
                return Ok(Transformed::no(node));
            };
            Ok(Transformed::yes(LogicalPlan::TableScan(TableScan {
                source: Arc::clone(&source),
                ..scan
            })))
        };
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(
            plan.transform_up(travel)?.data,
            alias,
        ))))
    }
}

/// The scan that a table's name stands for. A view's name stands for none.
fn scan_of_table(plan: &LogicalPlan) -> Option<&TableScan> {
    match plan {
        LogicalPlan::TableScan(scan) => Some(scan),
        LogicalPlan::SubqueryAlias(_) | LogicalPlan::Projection(_) => {
            scan_of_table(plan.inputs()[0]).filter(|scan| scan.table_name.table() == NARROWED_TABLE)
        }
        _ => None,
    }
}
