//! Finds the store behind a location.

use std::collections::HashMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::RuntimeEnv;
use mct_common::error::{Result, bail};
use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
use parking_lot::Mutex;
use url::Url;

use crate::bucket::Bucket;
use crate::cloud;
use crate::folder::Folder;
use crate::location::{BucketName, Location};

/// The variables that configure cloud clients. They hold secrets, so they don't print.
#[derive(Clone, Default)]
pub struct Variables(pub HashMap<String, String>);

impl Variables {
    /// This process's environment variables, less those that are not UTF-8.
    pub fn of_process() -> Self {
        let mut variables = HashMap::new();
        for (name, value) in std::env::vars_os() {
            if let (Ok(name), Ok(value)) = (name.into_string(), value.into_string()) {
                variables.insert(name, value);
            }
        }
        Self(variables)
    }

    /// An empty value counts as none.
    pub fn get(&self, name: &str) -> Option<&str> {
        let value = self.0.get(name)?;
        (!value.is_empty()).then_some(value.as_str())
    }
}

impl fmt::Debug for Variables {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Variables")
    }
}

/// Opens locations, through the application's registered stores or through clients of its own.
#[derive(Debug)]
pub struct Stores {
    runtime: Arc<RuntimeEnv>,
    variables: Variables,
    /// One client for each bucket, so that all queries share its connections and its throttle.
    clients: Mutex<HashMap<BucketName, Arc<Bucket>>>,
    /// The `file://` store, once it has been recognised as DataFusion's default one.
    default_file_store: Mutex<Option<Arc<dyn ObjectStore>>>,
}

impl Stores {
    pub fn new(runtime: Arc<RuntimeEnv>, variables: Variables) -> Self {
        Self {
            runtime,
            variables,
            clients: Mutex::default(),
            default_file_store: Mutex::default(),
        }
    }

    /// Opens a folder, without any I/O. It need not exist.
    ///
    /// A store that the application registered wins over a client made from the variables.
    pub fn open(&self, location: &Location) -> Result<Folder> {
        let opened = match location {
            Location::Disk(path) => self.open_local(location, path),
            Location::Bucket(name, prefix) => self
                .bucket(name)
                .map(|bucket| Folder::in_bucket(location, bucket, prefix)),
        };
        opened.map_err(|error| error.about(location))
    }

    /// Uses the disk directly, unless the application has replaced or removed the `file://` store.
    fn open_local(&self, location: &Location, path: &Path) -> Result<Folder> {
        let Ok(store) = self
            .runtime
            .object_store(ObjectStoreUrl::local_filesystem())
        else {
            bail!(
                Invalid,
                "local paths can't be used, because the SessionContext has no store for file://"
            );
        };
        if self.is_default_file_store(&store) {
            return Ok(Folder::on_disk(path));
        }
        let prefix = match path.to_string_lossy().trim_matches('/') {
            "" => String::new(),
            relative => format!("{relative}/"),
        };
        let bucket = Arc::new(Bucket::registered(store));
        Ok(Folder::in_bucket(location, bucket, &prefix))
    }

    /// An `ObjectStore` can't be downcast, so it is recognised by how it prints. A wrapper often
    /// passes `Display` on to the store inside it, and so `Debug` is compared too.
    fn is_default_file_store(&self, store: &Arc<dyn ObjectStore>) -> bool {
        let mut known = self.default_file_store.lock();
        if known.as_ref().is_some_and(|it| Arc::ptr_eq(it, store)) {
            return true;
        }
        let default = LocalFileSystem::new();
        let is_default = store.to_string() == default.to_string()
            && format!("{store:?}") == format!("{default:?}");
        if is_default {
            *known = Some(Arc::clone(store));
        }
        is_default
    }

    fn bucket(&self, name: &BucketName) -> Result<Arc<Bucket>> {
        if let Some(store) = self.registered_store(name) {
            return Ok(Arc::new(Bucket::registered(store)));
        }
        let name = name.canonical();
        let mut clients = self.clients.lock();
        if let Some(bucket) = clients.get(&name) {
            return Ok(Arc::clone(bucket));
        }
        let bucket = Arc::new(cloud::connect(&name, &self.variables)?);
        clients.insert(name, Arc::clone(&bucket));
        Ok(bucket)
    }

    fn registered_store(&self, name: &BucketName) -> Option<Arc<dyn ObjectStore>> {
        let registry = &self.runtime.object_store_registry;
        name.registry_urls()
            .iter()
            .filter_map(|url| Url::parse(url).ok())
            .find_map(|url| registry.get_store(&url).ok())
    }
}
