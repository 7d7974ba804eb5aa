//! Names of the form `project.schema.table`. A project is what DataFusion calls a catalog.

use std::borrow::Cow;
use std::fmt;

use datafusion::common::TableReference;
use datafusion::config::CatalogOptions;
use serde::{Deserialize, Serialize};

/// A schema's full name. It is a stored form.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SchemaName {
    pub project: String,
    pub schema: String,
}

/// The full name of a table or a view. It is a stored form.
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

    /// The schema in which unqualified names are looked up.
    pub fn current(current: &CatalogOptions) -> Self {
        Self::resolve(None, &current.default_schema, current)
    }

    /// A table of this schema. Tables' names are kept in lower case.
    pub fn table(&self, table: &str) -> TableName {
        TableName {
            schema: self.clone(),
            table: table.to_lowercase(),
        }
    }
}

impl TableName {
    /// Fills in the current project and schema, where the reference leaves them out.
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
        let project = quote_identifier(&self.project);
        let schema = quote_identifier(&self.schema);
        write!(f, "{project}.{schema}")
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.schema, quote_identifier(&self.table))
    }
}

/// The name as a statement must spell it.
pub fn quote_identifier(name: &str) -> Cow<'_, str> {
    let is_plain = name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if is_plain {
        name.into()
    } else {
        format!("`{}`", name.replace('`', "``")).into()
    }
}
