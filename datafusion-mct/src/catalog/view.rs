//! Plans stored views.

use datafusion::common::Column;
use datafusion::datasource::ViewTable;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder};
use futures::FutureExt;
use futures::future::BoxFuture;
use itertools::Itertools;

use super::Catalog;
use crate::definition::{TableName, ViewDefinition};
use crate::error::{Result, bail, error};
use crate::query;

const DEEPEST: usize = 32;

tokio::task_local! {
    /// The views being planned, outermost first. DataFusion's lookups carry nothing else down.
    static VIEWS: Vec<TableName>;
}

pub(super) fn is_being_planned() -> bool {
    VIEWS.try_with(|_| ()).is_ok()
}

fn shown_columns(view: &ViewDefinition, columns: Vec<Column>) -> Result<Vec<Column>> {
    if view.sources.is_empty() || view.sources.len() == columns.len() {
        return Ok(columns);
    }
    let find = |source: &String| {
        let found = columns.iter().find(|column| column.flat_name() == *source);
        found.cloned().ok_or_else(|| error!(Invalid, "its column {source} no longer exists"))
    };
    view.sources.iter().map(find).collect()
}

fn names_of(view: &ViewDefinition, columns: &[Column]) -> Result<Vec<String>> {
    let names = match view.column_names.len() {
        0 => columns.iter().enumerate().map(|(position, column)| query::column_name(&column.name, position)).collect(),
        count if count == columns.len() => view.column_names.clone(),
        count => bail!(Invalid, "it names {count} columns, but its query has {}", columns.len()),
    };
    if let Some(repeated) = names.iter().duplicates().next() {
        bail!(Invalid, "the column {repeated} appears twice. Give one of them an alias");
    }
    Ok(names)
}

impl Catalog {
    /// Also returns the names of the query's columns that the view shows.
    pub fn plan_view<'a>(
        &'a self,
        name: &'a TableName,
        view: &'a ViewDefinition,
    ) -> BoxFuture<'a, Result<(ViewTable, Vec<String>)>> {
        let planning = async move {
            let mut views = VIEWS.try_with(Clone::clone).unwrap_or_default();
            if views.contains(name) || views.len() >= DEEPEST {
                bail!(Invalid, "it refers to itself, or lies more than {DEEPEST} views deep");
            }
            views.push(name.clone());
            let mut state = self.session()?.read().clone();
            let options = state.config_mut().options_mut();
            options.catalog.default_catalog.clone_from(&view.current_schema.project);
            options.catalog.default_schema.clone_from(&view.current_schema.schema);
            // Positions in the view's text would be taken for positions in the reader's.
            options.sql_parser.collect_spans = false;
            let (tokens, suffix) = (query::tokenize(&view.query, &state)?, format!(".{}", views.len()));
            let planning = query::plan(state, &tokens, &suffix, &|query| query::prepare_source(query, None));
            let plan = VIEWS.scope(views, planning).await?.plan;
            let columns = shown_columns(view, plan.schema().columns())?;
            let (sources, names) = (columns.iter().map(Column::flat_name).collect(), names_of(view, &columns)?);
            let renamed = columns.into_iter().zip(names).map(|(column, name)| Expr::Column(column).alias(name));
            let plan = LogicalPlanBuilder::from(plan).project(renamed)?.build()?;
            Ok((ViewTable::new(plan, Some(view.query.clone())), sources))
        };
        planning
            .map(move |planned: Result<_>| {
                planned.map_err(|error| error.about(format!("the view {name}")).without_position())
            })
            .boxed()
    }
}
