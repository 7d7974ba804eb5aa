//! Makes `information_schema` show every stored table, those that other processes have just made included.
//!
//! DataFusion asks a schema for its names where it can't wait for a store. So they are read just before.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::config::ConfigOptions;
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan, TableType};
use datafusion::optimizer::AnalyzerRule;
use datafusion::physical_plan::ExecutionPlan;
use mct_planner::guards::has_node;

use super::Catalog;

/// The tables of `information_schema` that show what a catalog holds.
const LISTINGS: [&str; 4] = ["tables", "columns", "views", "schemata"];

/// Wraps the scans of those tables. The plan looks as it did.
#[derive(Debug)]
pub(super) struct ListStoredTables;

fn is_listing(node: &LogicalPlan, config: &ConfigOptions) -> bool {
    let LogicalPlan::TableScan(scan) = node else {
        return false;
    };
    let schema = scan
        .table_name
        .schema()
        .unwrap_or(&config.catalog.default_schema);
    schema == "information_schema"
        && LISTINGS
            .iter()
            .any(|name| name.eq_ignore_ascii_case(scan.table_name.table()))
}

impl AnalyzerRule for ListStoredTables {
    fn analyze(&self, plan: LogicalPlan, config: &ConfigOptions) -> Result<LogicalPlan> {
        if !has_node(&plan, |node| Ok(is_listing(node, config)))? {
            return Ok(plan);
        }
        let wrap = |node: LogicalPlan| match (is_listing(&node, config), node) {
            (true, LogicalPlan::TableScan(scan)) => {
                let source =
                    provider_as_source(Arc::new(AfterSync(source_as_provider(&scan.source)?)));
                Ok(Transformed::yes(LogicalPlan::TableScan(TableScan {
                    source,
                    ..scan
                })))
            }
            (_, node) => Ok(Transformed::no(node)),
        };
        plan.transform_up_with_subqueries(wrap).data()
    }

    fn name(&self) -> &str {
        "mct_list_stored_tables"
    }
}

#[derive(Debug)]
struct AfterSync(Arc<dyn TableProvider>);

#[async_trait]
impl TableProvider for AfterSync {
    fn schema(&self) -> SchemaRef {
        self.0.schema()
    }

    fn table_type(&self) -> TableType {
        self.0.table_type()
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if let Some(catalog) = state.config().get_extension::<Catalog>() {
            catalog.sync_tables().await?;
        }
        self.0.scan(state, projection, filters, limit).await
    }
}
