//! Finds the store behind a location.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use datafusion::execution::runtime_env::RuntimeEnv;
use mct_common::error::Result;
use parking_lot::Mutex;

use super::bucket::Bucket;
use super::credentials;
use super::folder::Folder;
use super::location::{BucketName, Location};

/// The variables that configure stores. They hold secrets, so they don't print.
#[derive(Clone, Default)]
pub struct Variables(pub HashMap<String, String>);

impl Variables {
    pub fn of_process() -> Self {
        let text = std::env::vars_os().filter_map(|(name, value)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        });
        Self(text.collect())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0
            .get(name)
            .map(String::as_str)
            .filter(|value| !value.is_empty())
    }
}

impl fmt::Debug for Variables {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Variables")
    }
}

#[derive(Debug)]
pub struct Stores {
    runtime: Arc<RuntimeEnv>,
    variables: Variables,
    clients: Mutex<HashMap<BucketName, Arc<Bucket>>>,
}

impl Stores {
    pub fn new(runtime: Arc<RuntimeEnv>, variables: Variables) -> Self {
        Self {
            runtime,
            variables,
            clients: Mutex::default(),
        }
    }

    /// A store that the application registered wins over one made from the variables.
    pub fn open(&self, location: &Location) -> Result<Folder> {
        let name = match location {
            Location::Disk(path) => return Ok(Folder::on_disk(path)),
            Location::Bucket(name, _) => name,
        };
        let url = url::Url::parse(&format!("{}://{}", name.scheme, name.name)).ok();
        if let Some(store) =
            url.and_then(|url| self.runtime.object_store_registry.get_store(&url).ok())
        {
            return Ok(Folder::in_bucket(
                location,
                Arc::new(Bucket::registered(store, &name.scheme)),
            ));
        }
        let mut clients = self.clients.lock();
        let bucket = match clients.get(name) {
            Some(bucket) => Arc::clone(bucket),
            None => {
                let bucket = Arc::new(
                    credentials::connect(name, &self.variables).map_err(|e| e.about(location))?,
                );
                clients.insert(name.clone(), Arc::clone(&bucket));
                bucket
            }
        };
        Ok(Folder::in_bucket(location, bucket))
    }
}
