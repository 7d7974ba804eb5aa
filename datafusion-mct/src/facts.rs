//! What the planner is told about our tables.

use datafusion::catalog::TableProvider;
use datafusion::datasource::source::DataSourceExec;
use datafusion::physical_plan::ExecutionPlan;
use mct_common::types::{Column, ColumnType};
use mct_planner::TableFacts;
use mct_scan::scan::ScanSource;
use mct_table::provider::ManifestTable;

#[cfg(feature = "hive")]
use crate::catalog::TemporaryTable;

/// The facts of manifest tables and of temporary tables.
#[derive(Debug)]
pub(crate) struct OurTables;

impl TableFacts for OurTables {
    fn is_guarded(&self, table: &dyn TableProvider) -> bool {
        #[cfg(feature = "hive")]
        if table.is::<TemporaryTable>() {
            return true;
        }
        table.is::<ManifestTable>()
    }

    fn is_guarded_scan(&self, node: &dyn ExecutionPlan) -> bool {
        let scan = node.downcast_ref::<DataSourceExec>();
        scan.is_some_and(|scan| scan.data_source().is::<ScanSource>())
    }

    fn has_tuned_joins(&self, table: &dyn TableProvider) -> bool {
        table.is::<ManifestTable>()
    }

    fn is_expensive_to_rescan(&self, table: &dyn TableProvider) -> bool {
        let table = table.downcast_ref::<ManifestTable>();
        table.is_some_and(ManifestTable::is_expensive_to_rescan)
    }

    fn is_char_column(&self, table: &dyn TableProvider, column: usize) -> bool {
        declared_column(table, column)
            .is_some_and(|column| matches!(column.kind, ColumnType::Char(_)))
    }
}

/// A column with the type that it was declared with, if the table is one of ours.
fn declared_column(table: &dyn TableProvider, index: usize) -> Option<&Column> {
    #[cfg(feature = "hive")]
    if let Some(temporary) = table.downcast_ref::<TemporaryTable>() {
        return temporary.columns.as_ref()?.get(index);
    }
    let table = table.downcast_ref::<ManifestTable>()?;
    table.dataset().definition.all_columns().nth(index)
}
