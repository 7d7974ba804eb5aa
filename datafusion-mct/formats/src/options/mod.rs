//! What a table's storage clause and properties say about its files.

mod delimited;
mod fingerprint;
mod foreign;
mod format;
mod stored_as;
mod value_rules;

use datafusion::arrow::datatypes::SchemaRef;
pub use delimited::{Delimited, Dialect, Quoting};
pub use format::{Codec, Format, Header, Text, TextOptions};
use mct_common::error::Result;
use mct_common::properties::Properties;
use mct_common::types::Column;
pub use stored_as::StoredAs;
pub use value_rules::ValueRules;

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

    /// For describing the table. An earlier release may have stored a property that is refused now, and such a
    /// table must still be shown, altered and dropped.
    pub fn format(&self) -> Result<Format> {
        self.checked_format()
            .or_else(|_| Format::parse(self.stored_as, &Properties::default()))
    }

    /// For reading and writing its files.
    pub fn checked_format(&self) -> Result<Format> {
        self.check_supported()?;
        let mut format = Format::parse(self.stored_as, &self.reading_properties())?;
        if let Format::Text(Text::Delimited(delimited), _) = &mut format
            && self.exact_schema.is_some()
        {
            delimited.follow_arrow();
        }
        Ok(format)
    }

    pub fn value_rules(&self) -> Result<ValueRules> {
        Ok(ValueRules {
            follows_arrow: self.exact_schema.is_some(),
            ..ValueRules::parse(&self.reading_properties())?
        })
    }
}
