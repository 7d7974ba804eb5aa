//! Replaces a `ListingTable`, and times both on a folder of small Parquet files.
//!
//! For timings that mean anything: `cargo run --release --example listing_table -- 20000`

use std::error::Error;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use datafusion::arrow::array::{RecordBatch, StringArray, UInt64Array};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::datasource::listing::{
    ListingOptions, ListingTable, ListingTableConfig, ListingTableUrl,
};
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::prelude::SessionContext;
use datafusion_mct::{ManifestTable, ManifestTableConfig};

const QUERY: &str =
    r#"SELECT day, count(DISTINCT "Page"), sum("UserId") FROM events GROUP BY day ORDER BY day"#;

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let files = std::env::args()
        .nth(1)
        .map_or(Ok(200), |files| files.parse())?;
    let scratch = tempfile::tempdir()?;
    let folder = scratch.path().join("events");
    let schema = write_files(&folder, files)?;
    let url = ListingTableUrl::parse(folder.to_string_lossy())?;
    let options = ListingOptions::new(Arc::new(ParquetFormat::default()))
        .with_table_partition_cols(vec![("day".into(), DataType::UInt8)]);

    // Before.
    let config = ListingTableConfig::new(url.clone())
        .with_listing_options(options.clone())
        .with_schema(Arc::clone(&schema));
    let table = ListingTable::try_new(config)?;
    let expected = run("ListingTable", &SessionContext::new(), Arc::new(table)).await?;

    // After.
    let session = SessionContext::new();
    let began = Instant::now();
    let config = ManifestTableConfig::new(url)
        .with_listing_options(options)
        .with_schema(schema)
        .with_manifest(scratch.path().join("manifest"));
    let table = ManifestTable::open_or_create(&session.state(), config).await?;
    println!("Making the manifest, once: {:.1?}", began.elapsed());
    assert_eq!(
        run("ManifestTable", &session, Arc::new(table)).await?,
        expected
    );
    Ok(())
}

/// Runs the query twice, since `ListingTable` remembers its listing and the files' footers.
async fn run(
    name: &str,
    session: &SessionContext,
    table: Arc<dyn TableProvider>,
) -> Result<RecordBatch, Box<dyn Error>> {
    session.register_table("events", table)?;
    let mut batches = Vec::new();
    for turn in ["first", "second"] {
        let began = Instant::now();
        batches = session.sql(QUERY).await?.collect().await?;
        println!("{name}, {turn} query: {:.1?}", began.elapsed());
    }
    Ok(datafusion::arrow::compute::concat_batches(
        &batches[0].schema(),
        &batches,
    )?)
}

/// Writes files of 100 rows below `day=N` folders, and returns their schema.
fn write_files(folder: &Path, files: u64) -> Result<SchemaRef, Box<dyn Error>> {
    let schema = Arc::new(Schema::new(vec![
        Field::new("UserId", DataType::UInt64, false),
        Field::new("Page", DataType::Utf8, true),
    ]));
    for file in 0..files {
        let users = UInt64Array::from_iter_values(file * 100..(file + 1) * 100);
        let pages = StringArray::from_iter_values(
            users.values().iter().map(|user| format!("/{}", user % 7)),
        );
        let rows =
            RecordBatch::try_new(Arc::clone(&schema), vec![Arc::new(users), Arc::new(pages)])?;
        let partition = folder.join(format!("day={}", file % 10));
        std::fs::create_dir_all(&partition)?;
        let out = std::fs::File::create(partition.join(format!("{file}.parquet")))?;
        let mut writer = ArrowWriter::try_new(out, Arc::clone(&schema), None)?;
        writer.write(&rows)?;
        writer.close()?;
    }
    Ok(schema)
}
