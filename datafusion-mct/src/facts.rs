//! What the planner is told about our tables.

use datafusion::catalog::TableProvider;
use mct_common::types::ColumnType;
use mct_planner::tables::TableFacts;
use mct_table::provider::ManifestTable;

use crate::catalog::TemporaryTable;

#[derive(Debug)]
pub(crate) struct OurTables;

impl TableFacts for OurTables {
    fn has_tuned_joins(&self, table: &dyn TableProvider) -> bool {
        table.is::<ManifestTable>()
    }

    fn is_expensive_to_rescan(&self, table: &dyn TableProvider) -> bool {
        table
            .downcast_ref::<ManifestTable>()
            .is_some_and(ManifestTable::is_expensive_to_rescan)
    }

    fn is_char_column(&self, table: &dyn TableProvider, column: usize) -> bool {
        let stored = table
            .downcast_ref::<ManifestTable>()
            .and_then(|table| table.dataset().definition.all_columns().nth(column));
        let temporary = table
            .downcast_ref::<TemporaryTable>()
            .and_then(|table| table.columns.as_ref()?.get(column));
        stored
            .or(temporary)
            .is_some_and(|column| matches!(column.kind, ColumnType::Char(_)))
    }
}
