//! Plans the rows of one INSERT as its table's columns.

use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlanBuilder, lit};
use datafusion::prelude::DataFrame;
use itertools::Itertools;
use mct_common::error::{Error, Result, bail};
use mct_hive::command::{InsertHead, PartitionValue};
use mct_query::{Kept, Purpose};

use super::Runner;
use super::parse::Insert;
use super::partition::FixedKey;

/// The columns of an INSERT's table.
pub(super) struct Columns<'a> {
    pub schema: &'a Schema,
    /// The position of the first partition key, or the number of columns if there is none.
    pub first_key: usize,
    pub fixed: &'a [FixedKey],
    /// Whether the table is one of the application's.
    pub is_hosted: bool,
}

impl Columns<'_> {
    /// The value that PARTITION gives a column.
    fn fixed_value(&self, column: usize) -> Option<&ScalarValue> {
        let fixed = self.fixed.iter().find(|fixed| fixed.column == column)?;
        Some(&fixed.value)
    }

    /// The positions of the columns that the query's go to, in the query's order.
    fn filled_by(&self, head: &InsertHead) -> Result<Vec<usize>> {
        let fields = self.schema.fields();
        let is_free = |index: &usize| self.fixed_value(*index).is_none();
        let mut filled = if head.columns.is_empty() {
            (0..self.first_key).collect()
        } else {
            Vec::new()
        };
        for name in &head.columns {
            match fields
                .iter()
                .position(|field| field.name().to_lowercase() == *name)
                .filter(is_free)
            {
                Some(index) if !filled.contains(&index) => filled.push(index),
                _ => bail!(
                    Invalid,
                    "{name} is named twice, or is not a column of {}",
                    head.table
                ),
            }
        }
        let named_dynamic = head
            .partition
            .iter()
            .filter(|(_, value)| *value == PartitionValue::Dynamic);
        if !named_dynamic
            .filter_map(|(name, _)| self.schema.index_of(name).ok())
            .is_sorted()
        {
            bail!(
                Invalid,
                "PARTITION must name its dynamic keys in the order of {}",
                head.table
            );
        }
        // Hive's dynamic partitions come last, in the table's order.
        let dynamic = (self.first_key..fields.len())
            .filter(|index| is_free(index) && !filled.contains(index));
        Ok(filled.iter().copied().chain(dynamic).collect())
    }
}

/// A value under a column's name and of its type.
fn as_column(value: Expr, field: &Field, schema: &DFSchema) -> Result<Expr> {
    match value.cast_to(field.data_type(), schema) {
        Ok(typed) => Ok(typed.alias(field.name())),
        Err(error) => Err(Error::from(error).about(format!("column {}", field.name()))),
    }
}

/// The same for a table of ours, which converts nested values itself, by name and without loss.
pub(super) fn as_own_column(value: Expr, field: &Field, schema: &DFSchema) -> Result<Expr> {
    if field.data_type().is_nested() {
        return Ok(value.alias(field.name()));
    }
    as_column(value, field, schema)
}

impl Runner {
    /// Plans an INSERT's query, with a value for every column of its table. Those left out are
    /// NULL.
    pub(super) async fn rows_to_insert(
        &self,
        state: SessionState,
        insert: &Insert,
        kept: Option<&Kept>,
        columns: &Columns<'_>,
    ) -> Result<DataFrame> {
        let filled = columns.filled_by(&insert.head)?;
        let targets = &filled
            .iter()
            .map(|&index| columns.schema.field(index))
            .collect_vec();
        let planned = self
            .plan(state, &insert.query, Purpose::Insert { targets, kept })
            .await?;
        let (state, plan) = planned.into_frame().into_parts();
        let given = plan.schema().columns();
        if given.len() != filled.len() {
            let names = targets.iter().map(|field| field.name()).join(", ");
            bail!(
                Invalid,
                "{} takes {} columns here ({names}), but the query has {}",
                insert.head.table,
                filled.len(),
                given.len()
            );
        }

        let convert = if columns.is_hosted {
            as_column
        } else {
            as_own_column
        };
        let mut values = Vec::new();
        for (index, field) in columns.schema.fields().iter().enumerate() {
            let value = match filled.iter().position(|&column| column == index) {
                Some(source) => Expr::Column(given[source].clone()),
                None => lit(columns
                    .fixed_value(index)
                    .cloned()
                    .unwrap_or(ScalarValue::Null)),
            };
            values.push(convert(value, field, plan.schema())?);
        }
        let rows = LogicalPlanBuilder::from(plan).project(values)?.build()?;
        Ok(DataFrame::new(state, rows))
    }
}
