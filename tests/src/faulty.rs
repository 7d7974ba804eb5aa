//! A store in memory that fails a chosen call, before or after it takes effect.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use async_trait::async_trait;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    ObjectStoreExt, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};

#[derive(Debug, Clone, Copy)]
pub struct Fault {
    /// Counts from 0.
    pub call: usize,
    pub takes_effect: bool,
    /// Every later call fails too, as if the process had been killed.
    pub is_fatal: bool,
}

#[derive(Debug, Clone)]
pub struct FaultyStore {
    inner: Arc<InMemory>,
    fault: Arc<parking_lot::Mutex<Option<Fault>>>,
    calls: Arc<AtomicUsize>,
    held_from: tokio::sync::watch::Sender<Option<usize>>,
}

impl FaultyStore {
    pub fn new(inner: Arc<InMemory>) -> Self {
        Self {
            inner,
            fault: Arc::default(),
            calls: Arc::default(),
            held_from: Default::default(),
        }
    }

    /// Starts counting calls again.
    pub fn arm(&self, fault: Option<Fault>) {
        self.calls.store(0, Ordering::SeqCst);
        *self.fault.lock() = fault;
    }

    /// Makes the call with this number and all later ones wait, or lets them go on.
    pub fn hold_from(&self, call: Option<usize>) {
        self.held_from.send_replace(call);
    }

    pub fn calls(&self) -> usize {
        self.calls.load(Ordering::SeqCst)
    }

    /// Ends once the call with this number has begun.
    pub async fn reach(&self, call: usize) {
        while self.calls() <= call {
            tokio::task::yield_now().await;
        }
    }

    async fn call<T>(&self, effect: impl Future<Output = Result<T>>) -> Result<T> {
        let (call, fault) = (
            self.calls.fetch_add(1, Ordering::SeqCst),
            *self.fault.lock(),
        );
        // Lets other tasks in, as a real store's latency would.
        tokio::task::yield_now().await;
        _ = self
            .held_from
            .subscribe()
            .wait_for(|first| first.is_none_or(|first| call < first))
            .await;
        match fault.filter(|fault| call == fault.call || (fault.is_fatal && call > fault.call)) {
            None => effect.await,
            Some(fault) => {
                if fault.takes_effect && call == fault.call {
                    _ = effect.await;
                }
                Err(object_store::Error::Generic {
                    store: "faulty",
                    source: "injected fault".into(),
                })
            }
        }
    }

    fn listing(
        &self,
        list: impl FnOnce(&InMemory) -> BoxStream<'static, Result<ObjectMeta>> + Send + 'static,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        let store = self.clone();
        stream::once(async move { store.call(async { Ok(list(&store.inner)) }).await })
            .try_flatten()
            .boxed()
    }
}

impl std::fmt::Display for FaultyStore {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("FaultyStore")
    }
}

#[async_trait]
impl ObjectStore for FaultyStore {
    async fn put_opts(
        &self,
        path: &Path,
        payload: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        let slowly = async {
            // Other calls can overtake a write, as they can on a real store.
            for _ in 0..20 {
                tokio::task::yield_now().await;
            }
            self.inner.put_opts(path, payload, options).await
        };
        self.call(slowly).await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.call(self.inner.put_multipart_opts(path, options))
            .await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        self.call(self.inner.get_opts(path, options)).await
    }

    /// Each path is a call of its own, so a bulk deletion can stop halfway.
    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        let store = self.clone();
        let delete = move |path: Path| {
            let store = store.clone();
            async move { store.call(store.inner.delete(&path)).await.map(|()| path) }
        };
        paths.and_then(delete).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let prefix = prefix.cloned();
        self.listing(move |inner| inner.list(prefix.as_ref()))
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.call(self.inner.list_with_delimiter(prefix)).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.call(self.inner.copy_opts(from, to, options)).await
    }
}
