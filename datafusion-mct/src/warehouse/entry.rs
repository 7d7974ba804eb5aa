//! What the catalog stores under a table's name.

use bytes::Bytes;
use mct_common::error::Result;
use mct_common::name::TableName;
use mct_common::version::{FORMAT_VERSION, check_format_version};
use mct_scan::definition::TableDefinition;
use mct_storage::Revision;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::ViewDefinition;
use super::migration::migrate_table;

/// A table or a view. The two share one namespace.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Entry {
    Table(#[serde(with = "super::stored_table")] TableDefinition),
    View(ViewDefinition),
}

impl Entry {
    /// What stays the same when it is renamed.
    pub fn id(&self) -> &str {
        match self {
            Self::Table(table) => &table.id,
            Self::View(view) => &view.id,
        }
    }
}

/// An entry, and the revision that a change to it must replace.
#[derive(Debug)]
pub(crate) struct Found {
    pub entry: Entry,
    pub(super) renamed_from: Option<TableName>,
    pub(super) renaming_to: Option<TableName>,
    pub(super) revision: Revision,
    pub(super) format_version: u32,
}

/// The content of one revision of a name. It is a stored form.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Document {
    pub format_version: u32,
    pub entry: Entry,
    /// A rename has begun. It has taken effect if the other name holds this entry.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub renaming_to: Option<TableName>,
    /// The name that a rename took it from, which may not have been freed yet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub renamed_from: Option<TableName>,
    /// Makes each revision unique, as a create-only write needs.
    nonce: String,
}

impl Document {
    pub fn new(entry: Entry) -> Self {
        Self {
            format_version: FORMAT_VERSION,
            entry,
            renaming_to: None,
            renamed_from: None,
            nonce: Uuid::new_v4().simple().to_string(),
        }
    }

    pub fn encode(&self) -> Result<Bytes> {
        Ok(serde_json::to_vec(self)?.into())
    }

    /// Reads a revision, in the terms of the current format. `None` for a name that is free.
    pub fn decode(content: &[u8], name: &TableName) -> Result<Option<Self>> {
        if content.is_empty() {
            return Ok(None);
        }
        let decoded =
            check_format_version(content).and_then(|()| Ok(serde_json::from_slice(content)?));
        let mut document: Self =
            decoded.map_err(|error| error.about(format!("the definition of {name}")))?;
        match &mut document.entry {
            Entry::Table(table) if document.format_version == 1 => migrate_table(table),
            Entry::View(view) if document.format_version == 1 => view.migrate_from_format_1(),
            _ => {}
        }
        Ok(Some(document))
    }
}
