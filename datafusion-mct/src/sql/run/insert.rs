//! Runs INSERT in Hive's forms.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::catalog::TableProvider;
use datafusion::common::ScalarValue;
use datafusion::datasource::provider_as_source;
use datafusion::execution::SessionState;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, lit};
use datafusion::prelude::DataFrame;
use datafusion::sql::sqlparser::ast::{self, Ident, Query, SelectItem, SetExpr};
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Location, Token};
use itertools::Itertools;

use super::{Output, Runner, partition_values};
use crate::dataset::Dataset;
use crate::error::{Result, bail};
use crate::query::{Planned, Tokens};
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
    pub(super) async fn insert(&self, state: SessionState, inserts: Inserts) -> Result<Output> {
        let (mut staged, mut total) = (Vec::new(), Written::default());
        let mut in_session = Vec::new();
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
            if inserts.explains {
                return self.query(state, tokens).await;
            }
            let frame =
                self.rows_to_insert(state.clone(), head, tokens, &target.schema(), &fixed, dataset.as_deref()).await?;
            match dataset {
                Some(dataset) => staged.push((stage(&dataset, frame).await?, mode(&dataset, head, &fixed)?)),
                None => in_session.push((head, target, frame)),
            }
        }
        for (head, target, frame) in in_session {
            total.rows += insert_in_session(head, target, frame).await?;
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
        let Planned { state, plan, .. } =
            self.plan(state, tokens, &|query| prepare_source(query, Some(&fields))).await?;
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

/// Writes to a temporary table or one of the application's, and returns the row count.
async fn insert_in_session(head: &InsertHead, target: Arc<dyn TableProvider>, frame: DataFrame) -> Result<u64> {
    let (state, plan): (_, LogicalPlan) = frame.into_parts();
    let operation = if head.overwrite { InsertOp::Overwrite } else { InsertOp::Append };
    let plan = LogicalPlanBuilder::insert_into(plan, head.table.table.as_str(), provider_as_source(target), operation)?
        .build()?;
    let counts = DataFrame::new(state, plan).collect().await?;
    let count = counts.first().map(|batch| ScalarValue::try_from_array(batch.column(0), 0)).transpose()?;
    Ok(if let Some(ScalarValue::UInt64(Some(rows))) = count { rows } else { 0 })
}

/// Readies a query whose rows go into a table: `targets` for an INSERT, which matches by position, or none for CREATE TABLE AS.
pub(super) fn prepare_source(query: &mut Query, targets: Option<&[&Field]>) {
    let is_limited = query.limit_clause.is_some();
    let mut bodies = vec![&mut *query.body];
    while let Some(body) = bodies.pop() {
        match body {
            SetExpr::SetOperation { left, right, .. } => bodies.extend([&mut **left, &mut **right]),
            SetExpr::Query(inner) => prepare_source(inner, targets),
            SetExpr::Select(select) => {
                name_items(&mut select.projection, targets.is_some());
                // They order only the rows within each of Hive's files.
                if !is_limited {
                    (select.sort_by, select.cluster_by) = Default::default();
                }
            }
            SetExpr::Values(values) => {
                let cells = values.rows.iter_mut().flat_map(|row| row.iter_mut().zip(targets.unwrap_or_default()));
                cells.for_each(|(cell, target)| type_literal(cell, target.data_type()));
            }
            _ => {}
        }
    }
}

/// DataFusion refuses a repeated name, and names an expression by its text. Hive calls both `_c` and the position.
fn name_items(items: &mut [SelectItem], by_position: bool) {
    let has_wildcard =
        items.iter().any(|item| matches!(item, SelectItem::Wildcard(_) | SelectItem::QualifiedWildcard(..)));
    let mut seen = HashSet::new();
    for (index, item) in items.iter_mut().enumerate() {
        let (expr, name) = match &*item {
            SelectItem::ExprWithAlias { expr, alias } => (expr, Some(alias)),
            SelectItem::UnnamedExpr(expr @ ast::Expr::Identifier(name)) => (expr, Some(name)),
            SelectItem::UnnamedExpr(expr @ ast::Expr::CompoundIdentifier(names)) => (expr, names.last()),
            SelectItem::UnnamedExpr(expr) => (expr, None),
            _ => continue,
        };
        if name.is_none_or(|name| {
            by_position
                && (!seen.insert(name.value.to_lowercase())
                    || has_wildcard && matches!(item, SelectItem::UnnamedExpr(_)))
        }) {
            *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias: Ident::new(format!("_c{index}")) };
        }
    }
}

/// Gives each value in a VALUES column the target's type, so that they need no common one. A decimal skips floating point.
fn type_literal(cell: &mut ast::Expr, target: &DataType) {
    use ast::{DataType as Sql, ExactNumberInfo, TimezoneInfo};
    let data_type = match *target {
        DataType::Decimal128(precision, scale) => {
            let text = cell.to_string();
            if text.parse::<f64>().is_ok() && text.ends_with(|c: char| c.is_ascii_digit()) {
                *cell = ast::Expr::value(ast::Value::SingleQuotedString(text));
            }
            Sql::Decimal(ExactNumberInfo::PrecisionAndScale(precision.into(), scale.into()))
        }
        DataType::Float32 | DataType::Float64 => Sql::Double(ExactNumberInfo::None),
        DataType::Utf8View => Sql::Text,
        DataType::Date32 => Sql::Date,
        DataType::Timestamp(unit, None) => {
            Sql::Timestamp(Some(crate::format::ticks_a_second(unit).ilog10().into()), TimezoneInfo::None)
        }
        _ if target.is_signed_integer() => Sql::BigInt(None),
        _ => return,
    };
    let expr = Box::new(std::mem::replace(cell, ast::Expr::value(ast::Value::Null)));
    *cell = ast::Expr::Cast { kind: ast::CastKind::Cast, expr, data_type, array: false, format: None };
}
