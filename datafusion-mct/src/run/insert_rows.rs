//! Plans the rows of one INSERT as its table's columns.

use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlanBuilder, lit};
use datafusion::prelude::DataFrame;
use itertools::Itertools;
use mct_common::error::{Error, Result, bail};
use mct_hive::command::{InsertHead, PartitionValue};
use mct_planner::query::Tokens;

use super::Runner;
use super::partition::FixedKeys;

/// The columns of an INSERT's table.
pub(super) struct Columns<'a> {
    pub schema: &'a Schema,
    /// The position of the first partition key, or the number of columns if there is none.
    pub first_key: usize,
    pub fixed: &'a FixedKeys,
    /// Whether the table is one of ours, which convert nested values themselves.
    pub converts_nested: bool,
}

impl Columns<'_> {
    /// The positions of the columns that the query's go to, in the query's order.
    fn filled_by(&self, head: &InsertHead) -> Result<Vec<usize>> {
        let fields = self.schema.fields();
        let is_free = |index: &usize| !self.fixed.iter().any(|(at, _)| at == index);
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

/// A value under a column's name and of its type. Our tables convert nested values themselves, by name and without loss.
pub(super) fn as_column(
    value: Expr,
    field: &Field,
    schema: &DFSchema,
    converts_nested: bool,
) -> Result<Expr> {
    let as_it_is = converts_nested && field.data_type().is_nested();
    let typed = if as_it_is {
        Ok(value)
    } else {
        value.cast_to(field.data_type(), schema)
    };
    Ok(typed
        .map_err(|error| Error::from(error).about(format!("column {}", field.name())))?
        .alias(field.name()))
}

impl Runner {
    pub(super) async fn rows_to_insert(
        &self,
        state: SessionState,
        head: &InsertHead,
        tokens: &Tokens,
        columns: &Columns<'_>,
    ) -> Result<DataFrame> {
        let filled = columns.filled_by(head)?;
        let fields = filled
            .iter()
            .map(|&index| columns.schema.field(index))
            .collect_vec();
        let (state, plan) = self.plan_source(state, tokens, Some(&fields)).await?;
        let given = plan.schema().columns();
        if given.len() != filled.len() {
            let names = fields.iter().map(|field| field.name()).join(", ");
            let (table, wanted) = (&head.table, filled.len());
            bail!(
                Invalid,
                "{table} takes {wanted} columns here ({names}), but the query has {}",
                given.len()
            );
        }
        let column = |(index, field): (usize, &Arc<Field>)| {
            let fixed = columns.fixed.iter().find(|(at, _)| *at == index);
            let value = match (filled.iter().position(|&at| at == index), fixed) {
                (Some(source), _) => Expr::Column(given[source].clone()),
                (_, Some((_, value))) => lit(value.clone()),
                _ => lit(ScalarValue::Null),
            };
            as_column(value, field, plan.schema(), columns.converts_nested)
        };
        let values: Vec<Expr> = columns
            .schema
            .fields()
            .iter()
            .enumerate()
            .map(column)
            .try_collect()?;
        Ok(DataFrame::new(
            state,
            LogicalPlanBuilder::from(plan).project(values)?.build()?,
        ))
    }
}
