//! Create-only writes, on which every commit rests.

use std::path::PathBuf;

use bytes::Bytes;
use mct_common::error::{ErrorKind, Result, bail};

use super::bucket::{MAX_RESENDS, ignores_create_only, pause};
use super::disk;
use super::folder::Folder;
use super::location::Location;

/// Two writes show whether a store refuses the second. A third allows for a clean-up that deletes the probe meanwhile.
const PROBE_WRITES: usize = 3;

impl Folder {
    /// Writes a file only if it doesn't exist. Returns false only if another writer's file was read under the key.
    ///
    /// A write can take effect and still fail, or meet itself when retried, so `content` must be
    /// unique: it is read back to tell. After an error, the file may or may not exist.
    pub async fn create(&self, key: &str, content: Bytes) -> Result<bool> {
        // Versioning can be turned on at any time, and the write that shows it has already overwritten.
        if matches!(self.location(), Location::Bucket(bucket, _) if bucket.scheme == "oss") {
            self.probe_beside(key).await?;
        }
        for attempt in 0..MAX_RESENDS {
            let outcome = match self.create_once(key, content.clone()).await {
                Ok(true) => return Ok(true),
                // The store ignored the condition, so finding our content there would prove nothing.
                Err(error) if error.kind() == ErrorKind::Invalid => return Err(error),
                outcome => outcome,
            };
            match self.get(key).await {
                Ok(Some(found)) => return Ok(found == content),
                // The other file has been deleted since.
                Ok(None) if outcome.is_ok() => pause(attempt).await,
                Ok(None) => return outcome,
                Err(error) => return outcome.and(Err(error)),
            }
        }
        bail!(
            Storage,
            "{}: the store says that it exists, and doesn't return it",
            self.location().file(key)
        )
    }

    /// Writes a marker file, once the store has shown that it refuses to create one key twice.
    pub async fn create_marker(&self, key: &str, content: Bytes) -> Result<()> {
        if !self.is_local() {
            self.probe_beside(key).await?;
        }
        self.create_once(key, content).await.map(drop)
    }

    async fn create_once(&self, key: &str, content: Bytes) -> Result<bool> {
        let copy = content.clone();
        let local = move |path: PathBuf| disk::write(&path, &copy, false);
        self.on_key(key, local, |bucket, path| async move {
            bucket.create(&path, content).await
        })
        .await
    }

    /// Fails unless the store refuses a second write of an empty file. That needs no permission that a commit doesn't.
    async fn probe_beside(&self, key: &str) -> Result<()> {
        let folder = key.rfind('/').map_or("", |slash| &key[..=slash]);
        let probe = format!("{folder}_{}.probe", uuid::Uuid::new_v4().simple());
        let outcome = async {
            for _ in 0..PROBE_WRITES {
                if !self.create_once(&probe, Bytes::new()).await? {
                    return Ok(());
                }
            }
            Err(ignores_create_only().about(self.location()))
        }
        .await;
        if let Err(error) = self.delete(vec![probe]).await {
            tracing::debug!("an empty probe is left behind: {error}");
        }
        outcome
    }
}
