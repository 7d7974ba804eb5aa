//! Refreshes a table in the background.

use std::time::Duration;

use datafusion::prelude::SessionContext;
use datafusion_mct::Mct;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (warehouse, data) = (tempfile::tempdir()?, tempfile::tempdir()?);
    std::fs::write(data.path().join("1.json"), r#"{"id": 1}"#)?;

    let mct = Mct::install(&SessionContext::new(), &warehouse.path().to_string_lossy()).await?;
    mct.set_variable("data", &data.path().to_string_lossy());
    mct.sql(
        "CREATE EXTERNAL TABLE events (id BIGINT) STORED AS JSON LOCATION '${hivevar:data}'
         TBLPROPERTIES ('metadata.cache.mode' = 'periodic', 'metadata.staleness.seconds' = 60)",
    )
    .await?;

    // A periodic table is first due when it is created.
    let scheduler = mct.start_scheduler();
    while mct
        .sql("SELECT * FROM mct_history('events')")
        .await?
        .count()
        .await?
        < 2
    {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    scheduler.stop().await;
    Ok(mct
        .sql("SELECT * FROM mct_history('events')")
        .await?
        .show()
        .await?)
}
