//! Plans stored views.

use std::borrow::Cow;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Column, TableReference};
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::ident;
use futures::FutureExt;
use futures::future::BoxFuture;
use itertools::Itertools;
use mct_common::error::{Result, bail, error};
use mct_common::name::TableName;
use mct_query::{self as query, Purpose};
use parking_lot::Mutex;

use super::Catalog;
use crate::catalog::NARROWED_TABLE;
use crate::drop_sign::DropSign;
use crate::warehouse::ViewDefinition;

/// How many views may lie within one another.
const MAX_DEPTH: usize = 32;

/// Tables with the names of their columns.
type Tables = Vec<(TableName, Vec<String>)>;

/// The view that is being planned.
struct Planning {
    /// Its name, after those of the views that it is planned for.
    path: Vec<TableName>,
    /// The tables as it knows them. One that it doesn't know is added when it is met.
    tables: Mutex<Tables>,
}

pub(crate) struct PlannedView {
    pub table: ViewTable,
    /// What a new view's definition keeps, so that it means the same later.
    pub sources: Vec<String>,
    pub tables: Tables,
}

/// A planned view, which DataFusion's DROP VIEW can drop.
#[derive(Debug)]
pub(super) struct StoredView {
    pub drop_sign: DropSign,
    pub view: ViewTable,
}

#[async_trait]
impl TableProvider for StoredView {
    fn schema(&self) -> SchemaRef {
        self.drop_sign.on_schema();
        self.view.schema()
    }

    fn table_type(&self) -> TableType {
        self.drop_sign.on_table_type();
        TableType::View
    }

    fn get_table_definition(&self) -> Option<&str> {
        self.view.get_table_definition()
    }

    fn get_logical_plan(&self) -> Option<Cow<'_, LogicalPlan>> {
        self.view.get_logical_plan()
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> datafusion::common::Result<Arc<dyn ExecutionPlan>> {
        self.view.scan(state, projection, filters, limit).await
    }
}

tokio::task_local! {
    /// DataFusion's lookups carry nothing else down.
    static PLANNING: Arc<Planning>;
}

pub(super) fn is_being_planned() -> bool {
    PLANNING.try_with(|_| ()).is_ok()
}

/// For a view, a table has only the columns that it had when the view was made, in that order. So every `*` stays as it was.
pub(super) fn as_known_to_view(
    name: TableName,
    table: Arc<dyn TableProvider>,
) -> Result<Arc<dyn TableProvider>> {
    let Ok(planning) = PLANNING.try_with(Arc::clone) else {
        return Ok(table);
    };
    let current = table
        .schema()
        .fields()
        .iter()
        .map(|field| field.name().clone())
        .collect_vec();
    let mut tables = planning.tables.lock();
    let Some((_, known)) = tables.iter().find(|(known, _)| *known == name) else {
        tables.push((name, current));
        return Ok(table);
    };
    if *known == current {
        return Ok(table);
    }
    let kept = known
        .iter()
        .filter(|column| current.contains(column))
        .map(ident);
    let scan = LogicalPlanBuilder::scan(
        TableReference::bare(NARROWED_TABLE),
        provider_as_source(table),
        None,
    )?;
    Ok(Arc::new(ViewTable::new(scan.project(kept)?.build()?, None)))
}

fn shown_columns(view: &ViewDefinition, columns: Vec<Column>) -> Result<Vec<Column>> {
    if view.sources.is_empty() {
        return Ok(columns);
    }
    let find = |source: &String| {
        let found = columns.iter().find(|column| column.flat_name() == *source);
        found
            .cloned()
            .ok_or_else(|| error!(Invalid, "its column {source} no longer exists"))
    };
    view.sources.iter().map(find).collect()
}

fn names_of(view: &ViewDefinition, columns: &[Column]) -> Result<Vec<String>> {
    let names = match view.column_names.len() {
        0 => columns
            .iter()
            .enumerate()
            .map(|(position, column)| query::column_name(&column.name, position))
            .collect(),
        count if count == columns.len() => view.column_names.clone(),
        count => bail!(
            Invalid,
            "it names {count} columns, but its query has {}",
            columns.len()
        ),
    };
    if let Some(repeated) = names.iter().duplicates().next() {
        bail!(
            Invalid,
            "the column {repeated} appears twice. Give one of them an alias"
        );
    }
    Ok(names)
}

impl Catalog {
    pub fn plan_view<'a>(
        self: &'a Arc<Self>,
        name: &'a TableName,
        view: &'a ViewDefinition,
    ) -> BoxFuture<'a, Result<PlannedView>> {
        let planning = async move {
            let mut views = PLANNING
                .try_with(|outer| outer.path.clone())
                .unwrap_or_default();
            if views.contains(name) || views.len() >= MAX_DEPTH {
                bail!(
                    Invalid,
                    "it refers to itself, or lies more than {MAX_DEPTH} views deep"
                );
            }
            views.push(name.clone());
            let mut state = self.state_for_view()?;
            let options = state.config_mut().options_mut();
            options
                .catalog
                .default_catalog
                .clone_from(&view.current_schema.project);
            options
                .catalog
                .default_schema
                .clone_from(&view.current_schema.schema);
            // Positions in the view's text would be taken for positions in the reader's.
            options.sql_parser.collect_spans = false;
            let parsed = query::tokenize(&view.query, &state)?.parse(&state)?;
            let purpose = Purpose::View {
                level: views.len(),
                keeps_field_paths: view.keeps_field_paths,
            };
            let planning = crate::catalog::plan_query(state, &parsed, purpose);
            let this = Arc::new(Planning {
                path: views,
                tables: Mutex::new(view.tables.clone()),
            });
            let plan = PLANNING.scope(Arc::clone(&this), planning).await?.plan;
            let columns = shown_columns(view, plan.schema().columns())?;
            let (sources, names) = (
                columns.iter().map(Column::flat_name).collect(),
                names_of(view, &columns)?,
            );
            let renamed = columns
                .into_iter()
                .zip(names)
                .map(|(column, name)| Expr::Column(column).alias(name));
            let plan = LogicalPlanBuilder::from(plan).project(renamed)?.build()?;
            let tables = this.tables.lock().clone();
            Ok(PlannedView {
                table: ViewTable::new(plan, Some(view.query.clone())),
                sources,
                tables,
            })
        };
        planning
            .map(move |planned: Result<_>| {
                planned.map_err(|error| error.about(format!("the view {name}")).without_position())
            })
            .boxed()
    }
}
