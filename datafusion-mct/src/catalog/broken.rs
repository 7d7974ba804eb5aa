//! Stands in for a stored table or view that can't be opened.
//!
//! `information_schema` looks every table up, and one error would fail all of it.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::planner::{
    RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::sql::sqlparser::ast::TableFactor;
use mct_common::error::Error;

use crate::drop_sign::DropSign;

/// It has no columns, and reading it gives the error that opening it gave.
#[derive(Debug)]
pub(super) struct BrokenTable {
    pub drop_sign: DropSign,
    pub table_type: TableType,
    pub error: Error,
}

#[async_trait]
impl TableProvider for BrokenTable {
    fn schema(&self) -> SchemaRef {
        self.drop_sign.on_schema();
        Arc::new(Schema::empty())
    }

    fn table_type(&self) -> TableType {
        self.drop_sign.on_table_type();
        self.table_type
    }

    async fn scan(
        &self,
        _: &dyn Session,
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Err(self.error.clone().into())
    }
}

/// Gives that error as soon as a query names the table, before it can be told that a column is missing.
#[derive(Debug)]
pub(super) struct ReportBrokenTables;

impl RelationPlanner for ReportBrokenTables {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        if let TableFactor::Table {
            name, args: None, ..
        } = &relation
            && let Ok(reference) = context.object_name_to_table_reference(name.clone())
            && let Ok(source) = context.context_provider().get_table_source(reference)
            && let Ok(provider) = source_as_provider(&source)
            && let Some(broken) = provider.downcast_ref::<BrokenTable>()
        {
            return Err(broken.error.clone().into());
        }
        Ok(RelationPlanning::Original(Box::new(relation)))
    }
}
