//! The definition of a view. It is a stored form.

use mct_common::name::{SchemaName, TableName};
use serde::{Deserialize, Serialize};

/// A view's query as text, with all that is needed to give it the same meaning later.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct ViewDefinition {
    pub id: String,
    pub query: String,
    /// Where the query's unqualified names are looked up.
    pub current_schema: SchemaName,
    pub column_names: Vec<String>,
    /// The query's columns when the view was made, so that a `*` takes no later ones.
    #[serde(default)]
    pub sources: Vec<String>,
    /// The columns that each table in the query had then. Format 1 doesn't record them.
    #[serde(default)]
    pub tables: Vec<(TableName, Vec<String>)>,
    /// Whether `SELECT s.a` calls its column `t.s[a]`, as in a view of format 1.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub keeps_field_paths: bool,
    pub comment: Option<String>,
}
