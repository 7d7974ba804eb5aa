//! Plans stored views.

use datafusion::datasource::ViewTable;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder};
use futures::FutureExt;
use futures::future::BoxFuture;

use super::Catalog;
use crate::definition::{TableName, ViewDefinition};
use crate::error::{Result, bail};
use crate::query;

const DEEPEST: usize = 32;

tokio::task_local! {
    /// The views being planned, outermost first. DataFusion's lookups carry nothing else down.
    static VIEWS: Vec<TableName>;
}

pub(super) fn is_being_planned() -> bool {
    VIEWS.try_with(|_| ()).is_ok()
}

impl Catalog {
    pub fn plan_view<'a>(&'a self, name: &'a TableName, view: &'a ViewDefinition) -> BoxFuture<'a, Result<ViewTable>> {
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
            let mut plan = VIEWS.scope(views, query::plan(state, &tokens, &suffix, &|_| {})).await?.plan;
            let columns = plan.schema().columns();
            if !view.column_names.is_empty() && view.column_names.len() != columns.len() {
                bail!(Invalid, "it names {} columns, but its query has {}", view.column_names.len(), columns.len());
            } else if !view.column_names.is_empty() {
                let renamed =
                    columns.into_iter().zip(&view.column_names).map(|(column, name)| Expr::Column(column).alias(name));
                plan = LogicalPlanBuilder::from(plan).project(renamed)?.build()?;
            }
            Ok(ViewTable::new(plan, Some(view.query.clone())))
        };
        planning
            .map(move |planned: Result<_>| {
                planned.map_err(|error| error.about(format!("the view {name}")).without_position())
            })
            .boxed()
    }
}
