//! Create-only writes, on which every commit rests.

use bytes::Bytes;
use mct_common::error::{ErrorKind, Result, bail};

use super::{Backend, Folder, blocking};
use crate::bucket::{self, MAX_RESENDS, ignores_create_only, pause};
use crate::disk;
use crate::location::{Cloud, Location};

/// Two writes show whether a store refuses the second. A third allows for a clean-up that deletes
/// the probe between them.
const PROBE_WRITES: usize = 3;

impl Folder {
    /// Writes a file only if it doesn't exist. Returns false only if another writer's file was
    /// read under the key.
    ///
    /// A write can take effect and still fail, or meet itself when it is retried. The file is then
    /// read back to tell whose it is, so `content` must be unique. After an error, the file may or
    /// may not exist.
    pub async fn create(&self, key: &str, content: Bytes) -> Result<bool> {
        // OSS ignores the condition once versioning is on, which can happen at any time. The write
        // that showed it would already have overwritten a commit, so a probe goes first.
        if matches!(self.location(), Location::Bucket(name, _) if name.cloud() == Some(Cloud::Oss))
        {
            self.check_create_only(key).await?;
        }
        for attempt in 0..MAX_RESENDS {
            let failure = match self.create_once(key, content.clone()).await {
                Ok(true) => return Ok(true),
                Ok(false) => None,
                // The store didn't apply the condition, so finding our content would prove nothing.
                Err(error) if error.kind() == ErrorKind::Invalid => return Err(error),
                Err(error) => Some(error),
            };
            match (self.get(key).await, failure) {
                (Ok(Some(found)), _) => return Ok(found == content),
                (_, Some(error)) | (Err(error), None) => return Err(error),
                // The file that took the key has been deleted since.
                (Ok(None), None) => pause(attempt).await,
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
        self.check_create_only(key).await?;
        self.create_once(key, content).await?;
        Ok(())
    }

    /// Fails unless the store refuses to create an empty file twice. The probe is written in the
    /// folder of `beside`, so it needs no permission that a write to that key doesn't.
    async fn check_create_only(&self, beside: &str) -> Result<()> {
        if let Backend::Disk(_) = self.backend {
            return Ok(());
        }
        let folder = beside.rfind('/').map_or("", |slash| &beside[..=slash]);
        let probe = format!("{folder}_{}.probe", uuid::Uuid::new_v4().simple());
        let outcome = self.create_until_refused(&probe).await;
        if let Err(error) = self.delete(vec![probe]).await {
            tracing::debug!("an empty probe is left behind: {error}");
        }
        outcome
    }

    async fn create_until_refused(&self, probe: &str) -> Result<()> {
        for _ in 0..PROBE_WRITES {
            if !self.create_once(probe, Bytes::new()).await? {
                return Ok(());
            }
        }
        Err(ignores_create_only().about(self.location()))
    }

    /// Returns whether the key was free.
    async fn create_once(&self, key: &str, content: Bytes) -> Result<bool> {
        let outcome = match &self.backend {
            Backend::Disk(root) => {
                let path = root.join(key);
                blocking(move || disk::create(&path, &content)).await
            }
            Backend::Bucket(bucket, prefix) => {
                bucket.create(&bucket::path(prefix, key)?, content).await
            }
        };
        self.about_file(key, outcome)
    }
}
