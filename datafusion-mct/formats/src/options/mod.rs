//! What a table's storage clause and properties say about its files, whatever their format.

mod fingerprint;
mod foreign;
mod unsupported;

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use mct_common::error::Result;
use mct_common::properties::Properties;
use mct_common::types::Column;
pub use mct_format_core::value::ValueRules;
pub use mct_format_core::{Declaration, Format};
use mct_format_core::{FormatSettings, ReadPlan};

pub use crate::registry::StoredAs;

/// All that a table declares about its files.
#[derive(Debug, Clone, Copy)]
pub struct FileSpec<'a> {
    pub stored_as: StoredAs,
    /// The columns that the files hold.
    pub columns: &'a [Column],
    pub partition_columns: &'a [Column],
    pub serde_properties: &'a Properties,
    pub properties: &'a Properties,
    /// The application's own schema of `columns` and then `partition_columns`, if it gave one.
    pub exact_schema: Option<&'a SchemaRef>,
}

impl FileSpec<'_> {
    /// SerDe and table properties as one set, as Hive reads them.
    pub fn all_properties(&self) -> Properties {
        let mut all = self.serde_properties.clone();
        all.extend(self.properties);
        all
    }

    /// The format for describing the table, with default options if its own are refused.
    ///
    /// An earlier release may have stored a property that is refused now, and such a table must
    /// still be shown, altered and dropped.
    pub fn format(&self) -> Result<Format> {
        self.checked_format()
            .or_else(|_| self.format_with(&Properties::default()))
    }

    /// The format for reading and writing its files.
    pub fn checked_format(&self) -> Result<Format> {
        self.check_supported()?;
        self.format_with(&self.reading_properties())
    }

    fn format_with(&self, properties: &Properties) -> Result<Format> {
        let parse = self.stored_as.registration().parse;
        parse(FormatSettings {
            properties,
            follows_arrow: self.exact_schema.is_some(),
        })
    }

    pub fn value_rules(&self) -> Result<ValueRules> {
        Ok(ValueRules {
            follows_arrow: self.exact_schema.is_some(),
            ..ValueRules::parse(&self.reading_properties())?
        })
    }

    /// A plan to read the columns at these positions.
    pub fn read_plan(&self, projection: Vec<usize>, batch_size: usize) -> Result<ReadPlan> {
        Ok(ReadPlan {
            format: self.checked_format()?,
            rules: Arc::new(self.value_rules()?),
            columns: self.columns.to_vec(),
            partition_keys: self
                .partition_columns
                .iter()
                .map(|column| column.name.clone())
                .collect(),
            projection,
            batch_size,
        })
    }

    /// A plan that reads no column, for footers and for a look at a file's start.
    pub fn plan_without_columns(&self) -> Result<ReadPlan> {
        self.read_plan(Vec::new(), 1)
    }
}
