//! A folder of numbered files, each written by a create-only write.
//!
//! Of two writers that append the same number, exactly one wins. That is the one primitive behind
//! the catalog, a cache's commits, schedulers' claims and a table's write records. It needs no
//! `If-Match` on writes, which disks and OSS lack.
//!
//! Deleting an entry frees its number for a writer that has stalled. Each user of a log has its own
//! rule that makes this harmless.

use bytes::Bytes;
use mct_common::error::Result;

use crate::file_list::KeyRange;
use crate::folder::Folder;
use crate::listing::ListRequest;

/// How a log spells its files' names. Numbers are padded with zeros, so that names sort as they do.
#[derive(Debug, Clone, Copy)]
pub struct LogNaming {
    pub digits: usize,
    /// What follows the number in an ordinary entry, such as `.json`.
    pub suffix: &'static str,
}

/// The name of a file in a log. One number can have several files, such as a commit and its
/// checkpoint, which differ in their suffixes.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct EntryName {
    pub number: u64,
    /// It must not start with a digit.
    pub suffix: String,
}

/// A file of a log, as it was listed.
#[derive(Debug, Clone)]
pub struct LogEntry {
    pub name: EntryName,
    pub size: u64,
    /// By the store's clock.
    pub modified_micros: i64,
}

impl LogNaming {
    /// The name of the ordinary entry with this number.
    pub fn entry(&self, number: u64) -> EntryName {
        EntryName {
            number,
            suffix: self.suffix.to_owned(),
        }
    }

    /// The number of an ordinary entry. `None` for a name with another suffix.
    pub fn number_of(&self, name: &EntryName) -> Option<u64> {
        (name.suffix == self.suffix).then_some(name.number)
    }

    pub(crate) fn key(&self, name: &EntryName) -> String {
        self.padded(name.number) + &name.suffix
    }

    /// `None` for a file that is no part of the log.
    pub(crate) fn parse(&self, key: &str) -> Option<EntryName> {
        let digits = key.bytes().take_while(u8::is_ascii_digit).count();
        if digits != self.digits || key.contains('/') {
            return None;
        }
        Some(EntryName {
            number: key[..digits].parse().ok()?,
            suffix: key[digits..].to_owned(),
        })
    }

    fn padded(&self, number: u64) -> String {
        format!("{number:0width$}", width = self.digits)
    }
}

/// A numbered create-only log. It keeps no state, so any number of these may share a folder.
#[derive(Debug, Clone)]
pub struct NumberedLog {
    folder: Folder,
    naming: LogNaming,
}

impl NumberedLog {
    pub fn new(folder: Folder, naming: LogNaming) -> Self {
        Self { folder, naming }
    }

    pub fn folder(&self) -> &Folder {
        &self.folder
    }

    /// The full name of an entry's file, for messages.
    pub fn file_name(&self, name: &EntryName) -> String {
        self.folder.location().file(&self.naming.key(name))
    }

    /// All entries, in order of number and then of suffix.
    pub async fn list(&self) -> Result<Vec<LogEntry>> {
        self.list_after(None).await
    }

    /// As [`Self::list`], without the entries numbered below `first`.
    pub async fn list_from(&self, first: u64) -> Result<Vec<LogEntry>> {
        // A listing starts after a key. The bare number sorts just before every name that has a
        // suffix, but in a log without suffixes it is itself an entry.
        let after = if self.naming.suffix.is_empty() {
            first.checked_sub(1)
        } else {
            Some(first)
        };
        let after = after.map(|number| self.naming.padded(number));
        let mut entries = self.list_after(after).await?;
        entries.retain(|entry| entry.name.number >= first);
        Ok(entries)
    }

    async fn list_after(&self, after: Option<String>) -> Result<Vec<LogEntry>> {
        let request = ListRequest {
            range: KeyRange {
                after,
                through: None,
            },
            ..ListRequest::default()
        };
        let mut entries = Vec::new();
        for page in self.folder.list_all(request).await? {
            for (row, key) in page.keys().enumerate() {
                if let Some(name) = self.naming.parse(key) {
                    entries.push(LogEntry {
                        name,
                        size: page.sizes()[row] as u64,
                        modified_micros: page.modified(row),
                    });
                }
            }
        }
        Ok(entries)
    }

    /// On a disk, the last number of the unbroken run of ordinary entries from `first` on.
    ///
    /// A disk can't start a listing at a name, but it looks names up cheaply. This gives `None` in
    /// a bucket, and also unless that entry still exists after its successor was found absent.
    pub fn last_on_disk(&self, first: u64) -> Option<u64> {
        let exists = |number| {
            let key = self.naming.key(&self.naming.entry(number));
            self.folder.exists_on_disk(&key)
        };
        let mut last = first;
        while exists(last.checked_add(1)?) {
            last += 1;
        }
        exists(last).then_some(last)
    }

    /// `None` if there is no such entry.
    pub async fn read(&self, name: &EntryName) -> Result<Option<Bytes>> {
        self.folder.get(&self.naming.key(name)).await
    }

    /// Adds an entry, and returns false if another writer has its name.
    /// `content` must be unique; see [`Folder::create`].
    pub async fn append(&self, name: &EntryName, content: Bytes) -> Result<bool> {
        self.folder.create(&self.naming.key(name), content).await
    }

    /// Writes a file whether or not it exists. This decides nothing between writers.
    pub async fn overwrite(&self, name: &EntryName, content: Bytes) -> Result<()> {
        self.folder.put(&self.naming.key(name), content).await
    }

    /// Deletes entries, on a disk in the order given. Those already gone are no error.
    pub async fn delete(&self, names: &[EntryName]) -> Result<()> {
        let keys = names.iter().map(|name| self.naming.key(name));
        self.folder.delete(keys.collect()).await
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use object_store::memory::InMemory;

    use super::*;
    use crate::bucket::Bucket;
    use crate::location::Location;

    fn in_memory() -> Folder {
        let bucket = Bucket::registered(Arc::new(InMemory::new()));
        let location = Location::parse("memory:///log").unwrap();
        Folder::in_bucket(&location, Arc::new(bucket), "log/")
    }

    fn numbers(entries: Vec<LogEntry>) -> Vec<u64> {
        entries.iter().map(|entry| entry.name.number).collect()
    }

    async fn check_contract(folder: Folder, suffix: &'static str) {
        let naming = LogNaming { digits: 3, suffix };
        let log = NumberedLog::new(folder.clone(), naming);
        for number in [0, 9, 10] {
            let name = naming.entry(number);
            assert!(log.append(&name, "first".into()).await.unwrap());
            assert!(!log.append(&name, "second".into()).await.unwrap());
        }
        let beside = EntryName {
            number: 9,
            suffix: ".note".into(),
        };
        log.overwrite(&beside, Bytes::new()).await.unwrap();
        for stray in ["_hint", "7.json", "0011", "012/a"] {
            folder.put(stray, Bytes::new()).await.unwrap();
        }

        let stored = folder.get(&format!("009{suffix}")).await.unwrap();
        assert_eq!(stored.unwrap(), "first");
        assert_eq!(numbers(log.list_from(0).await.unwrap()), [0, 9, 9, 10]);
        assert_eq!(numbers(log.list_from(9).await.unwrap()), [9, 9, 10]);
        assert_eq!(numbers(log.list_from(10).await.unwrap()), [10]);

        log.delete(&[naming.entry(0), beside]).await.unwrap();
        assert_eq!(log.read(&naming.entry(0)).await.unwrap(), None);
        assert_eq!(numbers(log.list().await.unwrap()), [9, 10]);
    }

    #[tokio::test]
    async fn disks_and_stores_keep_one_contract() {
        for suffix in ["", ".json"] {
            let scratch = tempfile::tempdir().unwrap();
            check_contract(Folder::on_disk(scratch.path()), suffix).await;
            check_contract(in_memory(), suffix).await;
        }
    }

    #[tokio::test]
    async fn a_disk_finds_the_end_of_a_run() {
        let scratch = tempfile::tempdir().unwrap();
        let naming = LogNaming {
            digits: 3,
            suffix: ".json",
        };
        let log = NumberedLog::new(Folder::on_disk(scratch.path()), naming);
        for number in [4, 5, 6] {
            log.append(&naming.entry(number), "x".into()).await.unwrap();
        }
        assert_eq!(log.last_on_disk(4), Some(6));
        assert_eq!(log.last_on_disk(1), None);
        assert_eq!(log.last_on_disk(u64::MAX), None);
    }
}
