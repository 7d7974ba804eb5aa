//! Stored tables and views. Each change is one create-only write, so it is atomic.

use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, stream};
use mct_common::error::{Result, bail};
use mct_common::name::{SchemaName, TableName};
use mct_common::version::FORMAT_VERSION;
use mct_storage::{Register, Revision};

use super::entry::Document;
use super::names::{live_registers, schema_path, table_path};
use super::{Entry, Found, Warehouse};

const TABLES: &str = "_catalog/tables";

impl Warehouse {
    fn register(&self, name: &TableName) -> Result<Register> {
        Ok(Register::new(
            self.folder(&format!("{TABLES}/{}", table_path(name)?))?,
        ))
    }

    /// The entry that a revision holds, unless that has been renamed away.
    async fn resolve(&self, name: &TableName, content: &[u8]) -> Result<Option<Document>> {
        let Some(document) = Document::decode(content, name)? else {
            return Ok(None);
        };
        if let Some(target) = &document.renaming_to {
            let there = Document::decode(&self.register(target)?.read().await?.content, target)?;
            if there.is_some_and(|there| there.entry.id() == document.entry.id()) {
                return Ok(None);
            }
        }
        Ok(Some(document))
    }

    async fn read(&self, name: &TableName) -> Result<(Revision, Option<Document>)> {
        let revision = self.register(name)?.read().await?;
        let document = self.resolve(name, &revision.content).await?;
        Ok((revision, document))
    }

    pub async fn find(&self, name: &TableName) -> Result<Option<Found>> {
        let (revision, document) = self.read(name).await?;
        Ok(document.map(
            |Document {
                 entry,
                 renamed_from,
                 renaming_to,
                 format_version,
                 ..
             }| Found {
                entry,
                renamed_from,
                renaming_to,
                revision,
                format_version,
            },
        ))
    }

    /// The entry under a name, if it is still the one with this id.
    pub async fn find_with_id(&self, name: &TableName, id: &str) -> Result<Option<Entry>> {
        Ok(self
            .find(name)
            .await?
            .map(|found| found.entry)
            .filter(|entry| entry.id() == id))
    }

    /// Stores an entry of an older format anew, so that a release that would misread its table refuses it.
    pub async fn migrate(&self, name: &TableName) -> Result<()> {
        while let Some(found) = self
            .find(name)
            .await?
            .filter(|found| found.format_version < FORMAT_VERSION)
        {
            self.replace(name, &found, found.entry.clone()).await?;
        }
        Ok(())
    }

    pub async fn names(&self, schema: &SchemaName) -> Result<Vec<String>> {
        let found =
            live_registers(&self.folder(&format!("{TABLES}/{}", schema_path(schema)?))?).await?;
        let check = |(mut parts, number): (Vec<String>, u64)| async move {
            let name = parts.pop()?;
            // A RENAME that was cut off leaves the old name behind, but never as its first revision.
            let has_moved =
                number > 1 && matches!(self.entry_at(&schema.table(&name), number).await, Ok(None));
            (!has_moved).then_some(name)
        };
        Ok(stream::iter(found)
            .map(check)
            .buffered(64)
            .filter_map(std::future::ready)
            .collect()
            .await)
    }

    /// Every entry, reading only those that changed since the last call. One that can't be read spoils no other.
    pub async fn all(&self) -> Result<Vec<(TableName, Result<Arc<Entry>>)>> {
        let named = |(parts, number): (Vec<String>, u64)| {
            <[String; 3]>::try_from(parts)
                .ok()
                .map(|[project, schema, table]| {
                    (
                        TableName {
                            schema: SchemaName { project, schema },
                            table,
                        },
                        number,
                    )
                })
        };
        let live: Vec<_> = live_registers(&self.folder(TABLES)?)
            .await?
            .into_iter()
            .filter_map(named)
            .collect();
        let read = |(name, number): (TableName, u64)| async move {
            let entry = self.entry_at(&name, number).await.transpose()?;
            Some((name, entry))
        };
        Ok(stream::iter(live)
            .map(read)
            .buffered(64)
            .filter_map(std::future::ready)
            .collect()
            .await)
    }

    async fn entry_at(&self, name: &TableName, number: u64) -> Result<Option<Arc<Entry>>> {
        if let Some((_, entry)) = self
            .remembered
            .lock()
            .get(name)
            .filter(|(known, _)| *known == number)
        {
            return Ok(entry.clone());
        }
        let document = self
            .resolve(
                name,
                &self
                    .register(name)?
                    .content(number)
                    .await?
                    .unwrap_or_default(),
            )
            .await?;
        let settled = document
            .as_ref()
            .is_some_and(|document| document.renaming_to.is_none());
        let entry = document.map(|document| Arc::new(document.entry));
        if settled {
            self.remembered
                .lock()
                .insert(name.clone(), (number, entry.clone()));
        }
        Ok(entry)
    }

    /// Returns false if the name is taken.
    pub async fn create(&self, name: &TableName, entry: Entry) -> Result<bool> {
        self.prepare().await?;
        let document = Document::new(entry);
        while let Some(free) = self.free_revision(name).await? {
            if self
                .register(name)?
                .replace(&free, document.encode()?)
                .await?
                .is_some()
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The revision to replace in order to take a name, if that is free.
    async fn free_revision(&self, name: &TableName) -> Result<Option<Revision>> {
        let (revision, None) = self.read(name).await? else {
            return Ok(None);
        };
        self.finish_drop(name, &revision).await?;
        Ok(Some(revision))
    }

    /// Keeps a RENAME that has begun from taking effect. Returns false if it may already have.
    async fn forestall_rename(&self, found: &Found) -> Result<bool> {
        let Some(target) = &found.renaming_to else {
            return Ok(true);
        };
        Ok(match self.free_revision(target).await? {
            Some(free) => self
                .register(target)?
                .replace(&free, Bytes::new())
                .await?
                .is_some(),
            None => self
                .find(target)
                .await?
                .is_some_and(|there| there.entry.id() != found.entry.id()),
        })
    }

    /// Returns false if the entry has changed since it was found.
    pub async fn replace(&self, name: &TableName, found: &Found, entry: Entry) -> Result<bool> {
        Ok(self
            .write(name, found, Document::new(entry).encode()?)
            .await?
            .is_some())
    }

    async fn write(
        &self,
        name: &TableName,
        found: &Found,
        content: Bytes,
    ) -> Result<Option<Revision>> {
        self.prepare().await?;
        if !self.forestall_rename(found).await? {
            return Ok(None);
        }
        // The old name counts as free only while this one holds the entry, so it is freed for good first.
        if let Some(old) = &found.renamed_from
            && let (revision, None) = self.read(old).await?
            && !revision.content.is_empty()
        {
            self.register(old)?.replace(&revision, Bytes::new()).await?;
        }
        self.register(name)?.replace(&found.revision, content).await
    }

    /// Frees the name and then deletes what the warehouse holds for it. Returns false if there was no entry.
    pub async fn remove(&self, name: &TableName) -> Result<bool> {
        loop {
            let Some(found) = self.find(name).await? else {
                return self
                    .finish_drop(name, &self.register(name)?.read().await?)
                    .await
                    .map(|()| false);
            };
            if self.write(name, &found, Bytes::new()).await?.is_some() {
                if let Entry::Table(table) = &found.entry {
                    let advice = format!(
                        "The table is dropped. To delete the rest, run: DROP TABLE IF EXISTS {name}"
                    );
                    self.delete_contents(table)
                        .await
                        .map_err(|error| error.advise(advice))?;
                }
                return Ok(true);
            }
        }
    }

    /// Deletes what a DROP that was cut off left behind.
    async fn finish_drop(&self, name: &TableName, current: &Revision) -> Result<()> {
        if current.number < 2 || !current.content.is_empty() {
            return Ok(());
        }
        match Document::decode(
            &self
                .register(name)?
                .content(current.number - 1)
                .await?
                .unwrap_or_default(),
            name,
        )? {
            Some(Document {
                entry: Entry::Table(table),
                renaming_to: None,
                ..
            }) => self.delete_contents(&table).await,
            _ => Ok(()),
        }
    }

    /// Marks the old name, creates the new one, which is the commit point, and frees the old.
    pub async fn rename(&self, from: &TableName, found: Found, to: &TableName) -> Result<()> {
        // A mark left by a RENAME that was cut off is dealt with first, because that changes its target's revision.
        let is_settled = self.forestall_rename(&found).await?;
        let found = Found {
            renaming_to: None,
            ..found
        };
        let Some(free) = self.free_revision(to).await? else {
            bail!(Invalid, "{to} already exists")
        };
        let (mut marked, mut moved) = (
            Document::new(found.entry.clone()),
            Document::new(found.entry.clone()),
        );
        (marked.renaming_to, moved.renamed_from) = (Some(to.clone()), Some(from.clone()));
        if is_settled
            && let Some(revision) = self.write(from, &found, marked.encode()?).await?
            && self
                .register(to)?
                .replace(&free, moved.encode()?)
                .await?
                .is_some()
        {
            return self
                .register(from)?
                .replace(&revision, Bytes::new())
                .await
                .map(drop);
        }
        bail!(
            Conflict,
            "{from} or {to} was changed meanwhile. Run the statement again"
        )
    }
}
