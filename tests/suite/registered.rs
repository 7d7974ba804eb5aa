//! Stores that the application registers work under any scheme, whatever they lack.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use async_trait::async_trait;
use datafusion::prelude::SessionContext;
use datafusion_mct::{ErrorKind, Mct};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use object_store::local::LocalFileSystem;
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    ObjectStoreExt, PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};

use crate::support::{CACHED, Place, Session, assert_mentions, files_below};

/// One way in which a store falls short of S3.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Quirk {
    None,
    NoEtags,
    /// As from a web server, where they never satisfy If-Match.
    WeakEtags,
    RefusesIfMatch,
    ListsBackwards,
    /// As HDFS does: a folder's own files in order, and then those of its subfolders.
    ListsByDepth,
    NoCopy,
    NoCreateOnly,
    IgnoresCreateOnly,
}

/// A wrapper that prints as the store inside it, and counts its reads.
#[derive(Debug)]
struct Wrapper {
    inner: Arc<dyn ObjectStore>,
    quirk: Quirk,
    reads: AtomicUsize,
}

impl Wrapper {
    fn new(inner: impl ObjectStore, quirk: Quirk) -> Arc<Self> {
        Arc::new(Self {
            inner: Arc::new(inner),
            quirk,
            reads: AtomicUsize::new(0),
        })
    }

    async fn write(&self, key: &str, content: impl Into<PutPayload>) {
        self.inner.put(&key.into(), content.into()).await.unwrap();
    }

    async fn keys(&self) -> Vec<String> {
        let keys = self.inner.list(None).map_ok(|meta| meta.location.into());
        keys.try_collect().await.unwrap()
    }
}

impl Quirk {
    fn change_etag(self, meta: &mut ObjectMeta) {
        match self {
            Self::NoEtags => meta.e_tag = None,
            Self::WeakEtags => meta.e_tag = meta.e_tag.take().map(|tag| format!("W/\"{tag}\"")),
            _ => {}
        }
    }
}

fn not_implemented<T>(operation: &str) -> Result<T> {
    Err(object_store::Error::NotImplemented {
        operation: operation.into(),
        implementer: "Wrapper".into(),
    })
}

impl fmt::Display for Wrapper {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.inner, f)
    }
}

#[async_trait]
impl ObjectStore for Wrapper {
    async fn put_opts(
        &self,
        path: &Path,
        payload: PutPayload,
        mut options: PutOptions,
    ) -> Result<PutResult> {
        match self.quirk {
            Quirk::NoCreateOnly if options.mode == PutMode::Create => {
                return not_implemented("create");
            }
            Quirk::IgnoresCreateOnly => options.mode = PutMode::Overwrite,
            _ => {}
        }
        self.inner.put_opts(path, payload, options).await
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.inner.put_multipart_opts(path, options).await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        if self.quirk == Quirk::RefusesIfMatch && options.if_match.is_some() {
            return not_implemented("If-Match");
        }
        self.reads.fetch_add(1, Ordering::SeqCst);
        let mut found = self.inner.get_opts(path, options).await?;
        self.quirk.change_etag(&mut found.meta);
        Ok(found)
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        self.inner.delete_stream(paths)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let quirk = self.quirk;
        let rearrange = move |mut files: Vec<ObjectMeta>| {
            match quirk {
                Quirk::ListsBackwards => files.reverse(),
                Quirk::ListsByDepth => files.sort_by_key(|meta| meta.location.parts().count()),
                _ => files.iter_mut().for_each(|meta| quirk.change_etag(meta)),
            }
            stream::iter(files).map(Ok)
        };
        stream::once(self.inner.list(prefix).try_collect())
            .map_ok(rearrange)
            .try_flatten()
            .boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        let mut listed = self.inner.list_with_delimiter(prefix).await?;
        if self.quirk == Quirk::ListsBackwards {
            listed.common_prefixes.reverse();
        }
        Ok(listed)
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        if self.quirk == Quirk::NoCopy {
            return not_implemented("copy");
        }
        self.inner.copy_opts(from, to, options).await
    }
}

fn context_with(url: &str, store: Arc<dyn ObjectStore>) -> SessionContext {
    let context = SessionContext::new();
    context.register_object_store(&url.parse().unwrap(), store);
    context
}

/// A session with its warehouse and its data below `root`.
async fn session_at(root: &str, context: SessionContext) -> Session {
    let builder = Mct::builder(&format!("{root}/warehouse")).store_variables([]);
    Session::open(builder, context, root).await
}

/// A session with its data in the store, and its warehouse on the place's disk.
async fn session_over(store: &Arc<Wrapper>, place: &Place) -> Session {
    let context = context_with("mem://x", Arc::clone(store) as _);
    Session::open(place.builder(), context, "mem://x").await
}

/// Writes, overwrites, caches, compacts and drops a table, and checks its rows on the way.
async fn use_a_table(session: &Session) {
    let table = "(n INT) PARTITIONED BY (p STRING) STORED AS PARQUET LOCATION '$DATA/t'";
    session
        .run(&format!(
            "CREATE EXTERNAL TABLE plain {table};
             INSERT INTO plain VALUES (1, 'a b'), (2, 'a/%'), (3, 'c');
             INSERT OVERWRITE TABLE plain VALUES (4, 'c');
             CREATE EXTERNAL TABLE t {table} {CACHED};
             ALTER TABLE t REFRESH METADATA"
        ))
        .await;
    let rows = ["1 | a b", "2 | a/%", "4 | c"];
    assert_eq!(session.sorted("SELECT * FROM plain").await, rows);
    assert_eq!(session.sorted("SELECT * FROM t").await, rows);
    let some = "SELECT sum(n) FROM plain WHERE p < 'c'";
    assert_eq!(session.one(some).await, "3");
    session.run("CALL system.rewrite_data_files('t')").await;
    assert_eq!(session.sorted("SELECT * FROM t").await, rows);
    session.run("DROP TABLE t").await;
}

#[tokio::test]
async fn a_store_serves_the_scheme_that_it_is_registered_under() {
    for root in [
        "memory://",
        "mem://x",
        "hdfs://namenode.invalid:8020",
        "https://files.invalid",
        "s3a://b",
        "abfss://logs@acme.dfs.core.windows.net",
    ] {
        let store = Wrapper::new(InMemory::new(), Quirk::None);
        let session = session_at(root, context_with(root, Arc::clone(&store) as _)).await;
        use_a_table(&session).await;
        assert_mentions(store.keys().await.join(" "), &["data/t/p=c/part-"]);
        let definition = session.one("SHOW CREATE TABLE plain").await;
        assert_mentions(definition, &[&format!("'{root}/data/t")]);
    }
}

#[tokio::test]
async fn s3a_takes_its_own_store_before_that_of_s3() {
    let of_s3 = Wrapper::new(InMemory::new(), Quirk::None);
    let of_s3a = Wrapper::new(InMemory::new(), Quirk::None);
    of_s3.write("t/a", "s3").await;
    of_s3a.write("t/a", "s3a").await;
    let context = context_with("s3://b", of_s3);
    context.register_object_store(&"s3a://b".parse().unwrap(), of_s3a);
    let session = session_at("s3://b", context).await;
    for (scheme, expected) in [("s3a", "s3a"), ("s3n", "s3")] {
        let sql = format!(
            "CREATE EXTERNAL TABLE {scheme} (s STRING) LOCATION '{scheme}://b/t';
             SELECT * FROM {scheme}"
        );
        assert_eq!(session.one(&sql).await, expected);
    }
}

#[tokio::test]
async fn tables_work_without_etags_order_or_copies() {
    for quirk in [
        Quirk::NoEtags,
        Quirk::WeakEtags,
        Quirk::RefusesIfMatch,
        Quirk::ListsBackwards,
        Quirk::NoCopy,
    ] {
        let context = context_with("mem://x", Wrapper::new(InMemory::new(), quirk));
        use_a_table(&session_at("mem://x", context).await).await;
    }
}

#[tokio::test]
async fn a_changed_file_is_noticed_without_if_match() {
    // Without an ETag, a read can only compare sizes.
    for (quirk, changed) in [
        (Quirk::NoEtags, "longer"),
        (Quirk::WeakEtags, "new"),
        (Quirk::RefusesIfMatch, "new"),
    ] {
        let store = Wrapper::new(InMemory::new(), quirk);
        store.write("data/t/a", "old").await;
        let place = Place::on_disk();
        let session = session_over(&store, &place).await;
        let create = format!("CREATE EXTERNAL TABLE t (s STRING) LOCATION '$DATA/t' {CACHED}");
        session.run(&create).await;
        let refreshed = "ALTER TABLE t REFRESH METADATA; SELECT * FROM t";
        assert_eq!(session.one(refreshed).await, "old");
        store.write("data/t/a", changed).await;
        let error = session.error("SELECT * FROM t").await;
        assert_eq!(error.kind(), ErrorKind::Stale, "{quirk:?}");
        assert_eq!(session.one(refreshed).await, changed);
    }
}

#[tokio::test]
async fn a_listing_whose_first_pages_are_sorted_is_still_complete() {
    let store = Wrapper::new(InMemory::new(), Quirk::ListsByDepth);
    let shallow = (0..2500).map(|file| format!("{file:04}"));
    let deep = (0..25).map(|folder| format!("{folder:02}00-more/a"));
    let keys = shallow.chain(deep).sorted().collect_vec();
    for key in &keys {
        store.write(&format!("data/t/{key}"), "x").await;
    }
    store.write("data/t0", "outside").await;
    let session = session_at("s3://b", context_with("s3://b", store)).await;
    let create = format!("CREATE EXTERNAL TABLE t (s STRING) LOCATION '$DATA/t' {CACHED}");
    session.run(&create).await;
    // The second refresh could take cuts from the first one's manifest.
    for _ in 0..2 {
        let sql = "ALTER TABLE t REFRESH METADATA; SELECT key FROM mct_files('t')";
        assert_eq!(session.sorted(sql).await, keys);
    }
}

#[tokio::test]
async fn a_store_without_create_only_writes_is_read_and_not_written() {
    for quirk in [Quirk::NoCreateOnly, Quirk::IgnoresCreateOnly] {
        let store = Wrapper::new(InMemory::new(), quirk);
        store.write("data/t/a", "old").await;
        let place = Place::on_disk();
        let session = session_over(&store, &place).await;
        let create = "CREATE EXTERNAL TABLE t (s STRING) LOCATION '$DATA/t'";
        session.run(create).await;
        let error = session.error("INSERT OVERWRITE TABLE t VALUES ('x')").await;
        assert_eq!(error.kind(), ErrorKind::Invalid, "{quirk:?}");
        assert_mentions(error, &["create-only writes"]);
        assert_eq!(session.one("SELECT * FROM t").await, "old");
        session.mct.wait_for_writes().await;
        assert_eq!(store.keys().await, ["data/t/a"]);
    }
}

#[tokio::test]
async fn local_paths_go_through_a_replaced_file_store() {
    let place = Place::on_disk();
    let wrapper = Wrapper::new(LocalFileSystem::new(), Quirk::None);
    let context = context_with("file://", Arc::clone(&wrapper) as _);
    let session = session_at(&place.root, context).await;
    use_a_table(&session).await;
    assert!(wrapper.reads.load(Ordering::SeqCst) > 0);
    // DataFusion's default store finds the same table.
    let sum = "SELECT sum(n) FROM plain";
    assert_eq!(place.session().await.one(sum).await, "7");
}

#[tokio::test]
async fn a_file_store_with_a_prefix_holds_all_that_is_written() {
    let outside = Place::on_disk();
    let jail = Place::on_disk();
    let store = LocalFileSystem::new_with_prefix(&jail.root).unwrap();
    let context = context_with("file://", Arc::new(store));
    use_a_table(&session_at(&outside.root, context).await).await;
    assert_eq!(files_below(outside.scratch.path()).len(), 0);
    let written = files_below(jail.scratch.path()).into_keys().join(" ");
    assert_mentions(written, &["/data/t/p=c/part-", "/warehouse/"]);
}

#[tokio::test]
async fn without_a_file_store_local_paths_are_refused() {
    let place = Place::on_disk();
    place.write("t/a", "x").await;
    let context = context_with("mem://x", Arc::new(InMemory::new()));
    let local: url::Url = "file://".parse().unwrap();
    context.deregister_object_store(&local).unwrap();
    let session = session_at("mem://x", context).await;
    let root = &place.root;
    let create = format!("CREATE EXTERNAL TABLE t (s STRING) LOCATION '{root}/data/t'");
    assert_mentions(session.error(&create).await, &["no store for file://"]);
}
