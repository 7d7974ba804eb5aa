//! Stands in for the `cloud` module when the `clouds` feature is off.

use mct_common::error::{Result, bail};

use crate::bucket::Bucket;
use crate::location::BucketName;
use crate::stores::Variables;

pub(crate) fn connect(name: &BucketName, _variables: &Variables) -> Result<Bucket> {
    let scheme = &name.scheme;
    if name.cloud().is_some() {
        bail!(
            Invalid,
            "this build has no client for {scheme}://. Turn on the `clouds` feature of \
             datafusion-mct, or give the SessionContext a store with `register_object_store`"
        );
    }
    bail!(
        Invalid,
        "{scheme}:// locations are not supported. Use a local path, or give the SessionContext \
         a store for it with `register_object_store`"
    )
}

/// The error types of `object_store`'s HTTP layer are not compiled, so none can be recognised.
pub(crate) fn lost_connection(_error: &object_store::Error) -> bool {
    false
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use datafusion::execution::runtime_env::RuntimeEnv;
    use object_store::memory::InMemory;

    use crate::{Location, Stores, Variables};

    #[tokio::test]
    async fn a_cloud_location_needs_a_registered_store() {
        let runtime = Arc::new(RuntimeEnv::default());
        let stores = Stores::new(Arc::clone(&runtime), Variables::default());
        let location = Location::parse("s3://b/t").unwrap();
        let message = stores.open(&location).unwrap_err().to_string();
        assert!(message.contains("`clouds`"), "{message}");
        assert!(message.contains("register_object_store"), "{message}");

        runtime.register_object_store(&"s3://b".parse().unwrap(), Arc::new(InMemory::new()));
        let folder = stores.open(&location).unwrap();
        assert!(folder.create("a", "1".into()).await.unwrap());
        assert_eq!(folder.get("a").await.unwrap().unwrap(), "1");
    }
}
