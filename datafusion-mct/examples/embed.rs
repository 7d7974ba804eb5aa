//! Adds cached tables to an application's own session, with no SQL.

use datafusion::arrow::datatypes::DataType;
use datafusion::prelude::{SessionContext, col, lit};
use datafusion_mct::{ExternalTable, FileFormat, Mct};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (warehouse, data) = (tempfile::tempdir()?, tempfile::tempdir()?);
    for id in 0..100 {
        std::fs::write(
            data.path().join(format!("{id}.json")),
            format!(r#"{{"id": {id}}}"#),
        )?;
    }

    let session = SessionContext::new();
    let mct = Mct::install(&session, &warehouse.path().to_string_lossy()).await?;
    let table = ExternalTable::new(FileFormat::Json, &data.path().to_string_lossy());
    mct.create_table("events", table.column("id", DataType::Int64).cached())
        .await?;
    mct.refresh("events").await?;

    let recent = session
        .table("events")
        .await?
        .filter(col("id").gt_eq(lit(97)))?;
    assert_eq!(recent.clone().count().await?, 3);
    Ok(recent.show().await?)
}
