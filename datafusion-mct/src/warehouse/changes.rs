//! Creates, replaces, drops and renames stored tables and views.
//!
//! Each change takes effect with one create-only write, so it is atomic. What a DROP or a RENAME
//! leaves undone when it is cut off, the next change to the same name completes.

use bytes::Bytes;
use mct_common::error::{Result, bail};
use mct_common::name::TableName;
use mct_common::version::FORMAT_VERSION;
use mct_storage::Revision;

use super::entry::Document;
use super::{Entry, Found, Warehouse};

/// The content of a revision that frees its name.
const FREE: Bytes = Bytes::new();

impl Warehouse {
    /// Stores a new entry. Returns false if the name is taken.
    pub async fn create(&self, name: &TableName, entry: Entry) -> Result<bool> {
        self.prepare().await?;
        let document = Document::new(entry);
        while let Some(free) = self.free_revision(name).await? {
            if self.try_write(name, &free, document.encode()?).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Stores another entry in place of the one found. Returns false if that has changed since.
    pub async fn replace(&self, name: &TableName, found: &Found, entry: Entry) -> Result<bool> {
        let content = Document::new(entry).encode()?;
        Ok(self.write_over(name, found, content).await?.is_some())
    }

    /// Stores an entry of an older format anew, so that a release that would misread its table
    /// refuses it.
    pub async fn migrate(&self, name: &TableName) -> Result<()> {
        while let Some(found) = self.find(name).await?
            && found.format_version < FORMAT_VERSION
        {
            self.replace(name, &found, found.entry.clone()).await?;
        }
        Ok(())
    }

    /// Frees the name and then deletes what the warehouse holds for it. Returns false if there was
    /// no entry.
    pub async fn remove(&self, name: &TableName) -> Result<bool> {
        loop {
            let Some(found) = self.find(name).await? else {
                let current = self.register(name)?.read().await?;
                self.finish_drop(name, &current).await?;
                return Ok(false);
            };
            if self.write_over(name, &found, FREE).await?.is_none() {
                continue;
            }
            if let Entry::Table(table) = &found.entry
                && let Err(error) = self.delete_contents(table).await
            {
                return Err(error.advise(format!(
                    "The table is dropped. To delete the rest, run: DROP TABLE IF EXISTS {name}"
                )));
            }
            return Ok(true);
        }
    }

    /// Marks the old name, creates the new one, which is the commit point, and frees the old.
    pub async fn rename(&self, from: &TableName, mut found: Found, to: &TableName) -> Result<()> {
        // A mark left by a RENAME that was cut off is dealt with first, because that changes its
        // target's revision.
        let is_settled = self.cancel_rename(&found).await?;
        found.renaming_to = None;
        let Some(free) = self.free_revision(to).await? else {
            bail!(Invalid, "{to} already exists")
        };
        let mut marked = Document::new(found.entry.clone());
        marked.renaming_to = Some(to.clone());
        let mut moved = Document::new(found.entry.clone());
        moved.renamed_from = Some(from.clone());
        if is_settled
            && let Some(mark) = self.write_over(from, &found, marked.encode()?).await?
            && self.try_write(to, &free, moved.encode()?).await?
        {
            self.try_write(from, &mark, FREE).await?;
            return Ok(());
        }
        bail!(
            Conflict,
            "{from} or {to} was changed meanwhile. Run the statement again"
        )
    }

    /// Writes the revision after `current`. Returns false if another process has written it.
    async fn try_write(
        &self,
        name: &TableName,
        current: &Revision,
        content: Bytes,
    ) -> Result<bool> {
        let written = self.register(name)?.replace(current, content).await?;
        Ok(written.is_some())
    }

    /// Writes over an entry, after settling any RENAME that it is part of. `None` if it has changed
    /// since it was found.
    async fn write_over(
        &self,
        name: &TableName,
        found: &Found,
        content: Bytes,
    ) -> Result<Option<Revision>> {
        self.prepare().await?;
        if !self.cancel_rename(found).await? {
            return Ok(None);
        }
        // The old name counts as free only while this one holds the entry, so it is freed for good
        // first.
        if let Some(old) = &found.renamed_from
            && let (revision, None) = self.read(old).await?
            && !revision.content.is_empty()
        {
            self.try_write(old, &revision, FREE).await?;
        }
        self.register(name)?.replace(&found.revision, content).await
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
    async fn cancel_rename(&self, found: &Found) -> Result<bool> {
        let Some(target) = &found.renaming_to else {
            return Ok(true);
        };
        match self.free_revision(target).await? {
            // This takes the revision that the RENAME would write.
            Some(free) => self.try_write(target, &free, FREE).await,
            None => {
                let there = self.find(target).await?;
                Ok(there.is_some_and(|there| there.entry.id() != found.entry.id()))
            }
        }
    }

    /// Deletes what a DROP that was cut off left behind.
    async fn finish_drop(&self, name: &TableName, current: &Revision) -> Result<()> {
        let was_freed = current.number > 1 && current.content.is_empty();
        if !was_freed {
            return Ok(());
        }
        let previous = self.register(name)?.content(current.number - 1).await?;
        if let Some(document) = Document::decode(&previous.unwrap_or_default(), name)?
            && document.renaming_to.is_none()
            && let Entry::Table(table) = &document.entry
        {
            self.delete_contents(table).await?;
        }
        Ok(())
    }
}
