//! Keeps the data and the warehouse in a store that the application registers.

use std::sync::Arc;

use datafusion::prelude::SessionContext;
use datafusion_mct::Mct;
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let store = Arc::new(InMemory::new());
    store
        .put(&"sales/1.csv".into(), "pen,3\nink,4\n".into())
        .await?;

    let session = SessionContext::new();
    session.register_object_store(&"s3://shop".parse()?, store);
    let mct = Mct::install(&session, "s3://shop/warehouse").await?;
    mct.sql(
        "CREATE EXTERNAL TABLE sales (item STRING, sold INT) STORED AS CSV
         LOCATION 's3://shop/sales' TBLPROPERTIES ('metadata.cache.mode' = 'manual');
         ALTER TABLE sales REFRESH METADATA",
    )
    .await?;

    let sales = session.sql("SELECT * FROM sales").await?;
    assert_eq!(sales.clone().count().await?, 2);
    Ok(sales.show().await?)
}
