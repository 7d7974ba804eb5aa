//! Reads the stored tables and views.
//!
//! Each name has a register, whose latest revision holds the name's entry. An empty revision marks
//! a free name.

use std::sync::Arc;

use futures::{StreamExt, stream};
use mct_common::error::Result;
use mct_common::name::{SchemaName, TableName};
use mct_storage::{Register, Revision};

use super::entry::Document;
use super::names::{LiveRegister, live_registers, schema_path, table_path};
use super::{Entry, Found, Remembered, Warehouse};

const TABLES: &str = "_catalog/tables";
/// How many entries are read at once.
const CONCURRENT_READS: usize = 64;

impl Warehouse {
    pub(super) fn register(&self, name: &TableName) -> Result<Register> {
        let folder = self.folder(&format!("{TABLES}/{}", table_path(name)?))?;
        Ok(Register::new(folder))
    }

    /// The entry that a revision holds, unless that has been renamed away.
    async fn resolve(&self, name: &TableName, content: &[u8]) -> Result<Option<Document>> {
        let Some(document) = Document::decode(content, name)? else {
            return Ok(None);
        };
        if let Some(target) = &document.renaming_to {
            let revision = self.register(target)?.read().await?;
            let there = Document::decode(&revision.content, target)?;
            if there.is_some_and(|there| there.entry.id() == document.entry.id()) {
                return Ok(None);
            }
        }
        Ok(Some(document))
    }

    /// A name's latest revision, and its entry unless the name is free.
    pub(super) async fn read(&self, name: &TableName) -> Result<(Revision, Option<Document>)> {
        let revision = self.register(name)?.read().await?;
        let document = self.resolve(name, &revision.content).await?;
        Ok((revision, document))
    }

    /// The table or view under a name, as the store holds it now.
    pub async fn find(&self, name: &TableName) -> Result<Option<Found>> {
        let (revision, document) = self.read(name).await?;
        Ok(document.map(|document| Found {
            entry: document.entry,
            renamed_from: document.renamed_from,
            renaming_to: document.renaming_to,
            revision,
            format_version: document.format_version,
        }))
    }

    /// The entry under a name, if it is still the one with this id.
    pub async fn find_with_id(&self, name: &TableName, id: &str) -> Result<Option<Entry>> {
        let entry = self.find(name).await?.map(|found| found.entry);
        Ok(entry.filter(|entry| entry.id() == id))
    }

    /// The names of a schema's tables and views.
    pub async fn names(&self, schema: &SchemaName) -> Result<Vec<String>> {
        let folder = self.folder(&format!("{TABLES}/{}", schema_path(schema)?))?;
        let registers = live_registers(&folder).await?;
        let name_in_use = |LiveRegister {
                               mut parts,
                               revision,
                           }| async move {
            let name = parts.pop()?;
            // A RENAME that was cut off leaves the old name behind, but never as its first
            // revision.
            let has_moved = revision > 1
                && matches!(
                    self.entry_at(&schema.table(&name), revision).await,
                    Ok(None)
                );
            (!has_moved).then_some(name)
        };
        Ok(stream::iter(registers)
            .map(name_in_use)
            .buffered(CONCURRENT_READS)
            .filter_map(std::future::ready)
            .collect()
            .await)
    }

    /// Every entry, reading only those that changed since the last call. One that can't be read is
    /// returned as its error, beside the others.
    pub async fn all(&self) -> Result<Vec<(TableName, Result<Arc<Entry>>)>> {
        let registers = live_registers(&self.folder(TABLES)?).await?;
        let read = |register: LiveRegister| async move {
            let [project, schema, table] = <[String; 3]>::try_from(register.parts).ok()?;
            let name = TableName {
                schema: SchemaName { project, schema },
                table,
            };
            let entry = self.entry_at(&name, register.revision).await.transpose()?;
            Some((name, entry))
        };
        Ok(stream::iter(registers)
            .map(read)
            .buffered(CONCURRENT_READS)
            .filter_map(std::future::ready)
            .collect()
            .await)
    }

    /// The entry in one revision of a name, from memory if it was read before.
    async fn entry_at(&self, name: &TableName, revision: u64) -> Result<Option<Arc<Entry>>> {
        if let Some(remembered) = self.remembered.lock().get(name)
            && remembered.revision == revision
        {
            return Ok(Some(Arc::clone(&remembered.entry)));
        }
        let content = self.register(name)?.content(revision).await?;
        let Some(document) = self.resolve(name, &content.unwrap_or_default()).await? else {
            return Ok(None);
        };
        let entry = Arc::new(document.entry);
        // An entry that is being renamed can go without a new revision, so it isn't remembered.
        if document.renaming_to.is_none() {
            let remembered = Remembered {
                revision,
                entry: Arc::clone(&entry),
            };
            self.remembered.lock().insert(name.clone(), remembered);
        }
        Ok(Some(entry))
    }
}
