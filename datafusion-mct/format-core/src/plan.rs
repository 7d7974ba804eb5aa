//! What one scan reads from each of a table's files.

use std::sync::Arc;

use mct_common::types::Column;

use crate::Format;
use crate::value::ValueRules;

/// What to read from each of a table's files.
#[derive(Debug, Clone)]
pub struct ReadPlan {
    pub format: Format,
    pub rules: Arc<ValueRules>,
    /// Every column that the files hold.
    pub columns: Vec<Column>,
    /// Files may hold these too. They are not read, but a header may name them.
    pub partition_keys: Vec<String>,
    /// The columns to read, as positions in `columns`.
    pub projection: Vec<usize>,
    pub batch_size: usize,
}

impl ReadPlan {
    /// The columns to read.
    pub fn projected(&self) -> impl Iterator<Item = &Column> {
        self.projection.iter().map(|&index| &self.columns[index])
    }

    /// The names of all the columns that the files hold.
    pub fn column_names(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().map(|column| column.name.as_str())
    }
}
