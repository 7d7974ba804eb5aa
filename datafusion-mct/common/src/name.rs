//! Three-part names.

use std::borrow::Cow;
use std::fmt;

use datafusion::common::TableReference;
use datafusion::config::CatalogOptions;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SchemaName {
    pub project: String,
    pub schema: String,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableName {
    #[serde(flatten)]
    pub schema: SchemaName,
    pub table: String,
}

impl SchemaName {
    /// Fills in the current project. Hive's `default` database is DataFusion's `public` schema.
    pub fn resolve(project: Option<&str>, schema: &str, current: &CatalogOptions) -> Self {
        let schema = if schema == "default" && current.default_schema != schema {
            "public"
        } else {
            schema
        };
        Self {
            project: project.unwrap_or(&current.default_catalog).into(),
            schema: schema.into(),
        }
    }

    pub fn current(current: &CatalogOptions) -> Self {
        Self::resolve(None, &current.default_schema, current)
    }

    pub fn table(&self, table: &str) -> TableName {
        TableName {
            schema: self.clone(),
            table: table.to_lowercase(),
        }
    }
}

impl TableName {
    pub fn resolve(reference: &TableReference, current: &CatalogOptions) -> Self {
        let schema = reference.schema().unwrap_or(&current.default_schema);
        SchemaName::resolve(reference.catalog(), schema, current).table(reference.table())
    }

    /// Resolves a name given as text, as procedures and table functions take it.
    pub fn parse(text: &str, current: &CatalogOptions) -> Self {
        Self::resolve(&TableReference::parse_str(&text.to_lowercase()), current)
    }
}

impl fmt::Display for SchemaName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}.{}",
            quote_identifier(&self.project),
            quote_identifier(&self.schema)
        )
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.schema, quote_identifier(&self.table))
    }
}

/// The name as a statement must spell it.
pub fn quote_identifier(name: &str) -> Cow<'_, str> {
    let plain = name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if plain {
        name.into()
    } else {
        format!("`{}`", name.replace('`', "``")).into()
    }
}
