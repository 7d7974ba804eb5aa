//! Runs INSERT in Hive's forms.

use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::catalog::TableProvider;
use datafusion::common::ScalarValue;
use datafusion::datasource::provider_as_source;
use datafusion::execution::SessionState;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, lit};
use datafusion::physical_plan::{ExecutionPlan, collect};
use datafusion::prelude::DataFrame;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Location, Token};
use itertools::Itertools;

use super::{Output, Runner, partition_values};
use crate::cte::Kept;
use crate::dataset::Dataset;
use crate::error::{Result, bail};
use crate::query::Tokens;
use crate::rows::Rows;
use crate::sql::command::InsertHead;
use crate::sql::parse::Parser;
use crate::sql::parse::lexer::position;
use crate::table::Table;
use crate::write::{Mode, Receipt, Staged, Written, check_writable};

/// Each INSERT of a statement, with a query that takes in the WITH and FROM before it.
pub(super) struct Inserts {
    parts: Vec<(InsertHead, Tokens)>,
    explains: bool,
}

fn offset_of(text: &str, place: Location) -> usize {
    let line_start: usize = text.split_inclusive('\n').take(place.line as usize - 1).map(str::len).sum();
    line_start + text[line_start..].chars().take(place.column as usize - 1).map(char::len_utf8).sum::<usize>()
}

impl Runner {
    /// `None` if the statement is no INSERT.
    pub(super) fn inserts(&self, text: &str, all: &Tokens) -> Result<Option<Inserts>> {
        let mut depth = 0;
        let is_insert = |&at: &usize| {
            depth +=
                i32::from(all.tokens[at].token == Token::LParen) - i32::from(all.tokens[at].token == Token::RParen);
            depth == 0
                && all.keyword(at) == Keyword::INSERT
                && matches!(all.keyword(at + 1), Keyword::INTO | Keyword::OVERWRITE)
        };
        let starts = (0..all.tokens.len()).filter(is_insert).collect_vec();
        if starts.is_empty()
            || !matches!(all.keyword(0), Keyword::INSERT | Keyword::WITH | Keyword::FROM | Keyword::EXPLAIN)
        {
            return Ok(None);
        }
        let explains = all.keyword(0) == Keyword::EXPLAIN;
        if explains && (all.keyword(1) == Keyword::ANALYZE || starts.len() > 1) {
            bail!(Invalid, "EXPLAIN takes one INSERT, and no ANALYZE with it. Explain its query instead");
        }
        let before = &all.tokens[..starts[0]];
        if starts.len() > 1 && !(0..starts[0]).any(|at| all.keyword(at) == Keyword::FROM) {
            bail!(Invalid, "a semicolon is missing between two INSERT statements");
        }
        let (current, mut parts) = (self.current(), Vec::new());
        for (&start, &end) in starts.iter().chain([&all.tokens.len()]).tuple_windows() {
            let (head, query) =
                Parser::new(text, &current).insert_head(offset_of(text, all.tokens[start].span.start))?;
            let (line, column) = position(text, query);
            let query = all.tokens[start..end]
                .iter()
                .filter(|token| token.span.start >= Location::new(line as u64, column as u64));
            parts.push((head, all.with(before.iter().chain(query).cloned().collect())));
        }
        Ok(Some(Inserts { parts, explains }))
    }

    /// With several targets, every query runs before the first commit, so all see the same tables.
    pub(super) async fn insert(&self, mut state: SessionState, inserts: Inserts) -> Result<Output> {
        if inserts.parts.len() > 1 {
            state.config_mut().set_extension(Arc::new(Kept::default()));
        }
        let (mut staged, mut total) = (Vec::new(), Written::default());
        let (mut in_session, mut earlier) = (Vec::new(), Vec::new());
        for (head, tokens) in &inserts.parts {
            let schema = self.catalog.schema(&head.table.schema).await?;
            let Some(target) = datafusion::catalog::SchemaProvider::table(&*schema, &head.table.table).await? else {
                return Err(self.catalog.not_found(&head.table).await);
            };
            let dataset = target.downcast_ref::<Table>().map(|table| Arc::clone(&table.dataset));
            let fixed = match &dataset {
                Some(dataset) => check_writable(dataset).and_then(|()| partition_values(dataset, &head.partition))?,
                None if target.get_logical_plan().is_some() => {
                    bail!(Invalid, "{} is a view, which can't be written to", head.table)
                }
                None if !head.partition.is_empty() => bail!(Invalid, "{} has no partitions", head.table),
                None => Vec::new(),
            };
            check_apart(head, &fixed, &earlier)?;
            earlier.push((head, fixed.clone()));
            if inserts.explains {
                return self.query(state, tokens).await;
            }
            let frame =
                self.rows_to_insert(state.clone(), head, tokens, &target.schema(), &fixed, dataset.as_deref()).await?;
            match dataset {
                Some(dataset) => staged.push((stage(&dataset, frame).await?, mode(&dataset, head, &fixed)?)),
                None => in_session.push(plan_in_session(head, target, frame).await?),
            }
        }
        for plan in in_session {
            let counts = collect(plan, state.task_ctx()).await?;
            let count = counts.first().map(|batch| ScalarValue::try_from_array(batch.column(0), 0)).transpose()?;
            total.rows += if let Some(ScalarValue::UInt64(Some(rows))) = count { rows } else { 0 };
        }
        let mut receipts = Vec::new();
        for (staged, mode) in staged {
            receipts.push(staged.commit(mode).await?);
        }
        for written in receipts.into_iter().map(Receipt::claim) {
            total = Written {
                rows: total.rows + written.rows,
                files_added: total.files_added + written.files_added,
                files_removed: total.files_removed + written.files_removed,
            };
        }
        summary(total)
    }

    /// The query's rows as the table's columns.
    async fn rows_to_insert(
        &self,
        state: SessionState,
        head: &InsertHead,
        tokens: &Tokens,
        schema: &Schema,
        fixed: &[(usize, ScalarValue)],
        dataset: Option<&Dataset>,
    ) -> Result<DataFrame> {
        let first_key = dataset.map_or(schema.fields().len(), |dataset| dataset.definition.columns.len());
        let is_free = |index: &usize| !fixed.iter().any(|(at, _)| at == index);
        let mut filled = if head.columns.is_empty() { (0..first_key).collect() } else { Vec::new() };
        for name in &head.columns {
            match schema.fields().iter().position(|field| field.name().to_lowercase() == *name).filter(is_free) {
                Some(index) if !filled.contains(&index) => filled.push(index),
                _ => bail!(Invalid, "{name} is named twice, or is not a column of {}", head.table),
            }
        }
        // Hive's dynamic partitions come last, in the table's order whatever the clause's.
        let dynamic =
            (first_key..schema.fields().len()).filter(|index| is_free(index) && !filled.contains(index)).collect_vec();
        if !head
            .partition
            .iter()
            .filter(|(_, value)| value.is_none())
            .filter_map(|(name, _)| schema.index_of(name).ok())
            .is_sorted()
        {
            bail!(Invalid, "PARTITION must name its dynamic keys in the order of {}", head.table);
        }
        filled.extend(dynamic);
        let fields = filled.iter().map(|&index| schema.field(index)).collect_vec();
        let (state, plan) = self.plan_source(state, tokens, Some(&fields)).await?;
        let given = plan.schema().columns();
        if given.len() != filled.len() {
            let names = fields.iter().map(|field| field.name()).join(", ");
            bail!(
                Invalid,
                "{} takes {} columns here ({names}), but the query has {}",
                head.table,
                filled.len(),
                given.len()
            );
        }
        let column = |(index, field): (usize, &Arc<Field>)| {
            let value = match (filled.iter().position(|&at| at == index), fixed.iter().find(|(at, _)| *at == index)) {
                (Some(source), _) => Expr::Column(given[source].clone()),
                (_, Some((_, value))) => lit(value.clone()),
                _ => lit(ScalarValue::Null),
            };
            // A stored table converts nested values itself, by name and without loss.
            let as_it_is = dataset.is_some() && field.data_type().is_nested();
            let typed = if as_it_is { Ok(value) } else { value.cast_to(field.data_type(), plan.schema()) };
            Ok(typed
                .map_err(|error| crate::Error::from(error).about(format!("column {}", field.name())))?
                .alias(field.name()))
        };
        let columns: Vec<Expr> = schema.fields().iter().enumerate().map(column).collect::<Result<_>>()?;
        Ok(DataFrame::new(state, LogicalPlanBuilder::from(plan).project(columns)?.build()?))
    }
}

pub(super) fn summary(written: Written) -> Result<Output> {
    let rows = [written];
    let rows = Rows::of(&rows)
        .count("rows", |it| it.rows)
        .count("files_added", |it| it.files_added)
        .count("files_removed", |it| it.files_removed);
    rows.finish().map(Output::Summary)
}

pub(super) async fn stage(dataset: &Arc<Dataset>, frame: DataFrame) -> Result<Staged> {
    let context = Arc::new(frame.task_ctx());
    Staged::new(dataset, frame.execute_stream_partitioned().await?, &context).await
}

fn mode(dataset: &Dataset, head: &InsertHead, fixed: &[(usize, ScalarValue)]) -> Result<Mode> {
    if !head.overwrite {
        return Ok(Mode::Append);
    }
    let values: Vec<_> =
        fixed.iter().sorted_by_key(|(index, _)| *index).map(|(_, value)| value.to_array()).try_collect()?;
    Ok(Mode::Overwrite(
        (values.len() == dataset.layout.keys.len()).then(|| dataset.layout.folder_for(&values, 0)).transpose()?,
    ))
}

type Fixed = Vec<(usize, ScalarValue)>;

/// Refuses an overwrite that could remove what another INSERT of the statement writes.
fn check_apart(head: &InsertHead, fixed: &Fixed, earlier: &[(&InsertHead, Fixed)]) -> Result<()> {
    let overlaps = |(other, its_fixed): &(&InsertHead, Fixed)| {
        let differ = fixed.iter().cartesian_product(its_fixed).any(|(a, b)| a.0 == b.0 && a.1 != b.1);
        other.table == head.table && (head.overwrite || other.overwrite) && !differ
    };
    if earlier.iter().any(overlaps) {
        bail!(
            Invalid,
            "{} is written twice, and overwritten. Name a different partition each time, or use UNION ALL",
            head.table
        );
    }
    Ok(())
}

/// Plans a write to a temporary table or one of the application's. The temporary tables that it reads are fixed by this.
async fn plan_in_session(
    head: &InsertHead,
    target: Arc<dyn TableProvider>,
    frame: DataFrame,
) -> Result<Arc<dyn ExecutionPlan>> {
    let (state, plan): (_, LogicalPlan) = frame.into_parts();
    let operation = if head.overwrite { InsertOp::Overwrite } else { InsertOp::Append };
    let plan = LogicalPlanBuilder::insert_into(plan, head.table.table.as_str(), provider_as_source(target), operation)?
        .build()?;
    Ok(DataFrame::new(state, plan).create_physical_plan().await?)
}
