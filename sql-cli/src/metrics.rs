//! Serves `mct_tables()` in Prometheus's text format.

use std::fmt::Write;

use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::Float64Type;
use datafusion_mct::Mct;
use tokio::net::TcpListener;

use crate::failure::Failure;

/// Each gauge's name, value and help.
const GAUGES: [(&str, &str, &str); 11] = [
    ("files", "files", "Files in the cache"),
    ("bytes", "bytes", "Bytes in those files"),
    ("version", "version", "The cache's latest version"),
    (
        "refresh_age_seconds",
        "date_part('epoch', now()) - date_part('epoch', last_refresh)",
        "Time since the last refresh began",
    ),
    (
        "next_refresh_timestamp_seconds",
        "date_part('epoch', next_refresh)",
        "When the next refresh is due",
    ),
    (
        "refresh_failures",
        "coalesce(failures, 1)",
        "Refreshes that have failed since the last good one",
    ),
    (
        "metadata_files",
        "metadata_files",
        "Files that the cache's history takes",
    ),
    (
        "metadata_bytes",
        "metadata_bytes",
        "Bytes that the cache's history takes",
    ),
    (
        "live_metadata_bytes",
        "live_metadata_bytes",
        "Bytes that the latest snapshot takes",
    ),
    ("copy_bytes", "copy_bytes", "Bytes in compacted copies"),
    (
        "small_file_share",
        "small_file_share",
        "The share of files that are small",
    ),
];

pub async fn serve(listener: TcpListener, mct: Mct) -> Result<(), Failure> {
    let respond = async move || match render(&mct).await {
        Ok(text) => (
            StatusCode::OK,
            [(
                header::CONTENT_TYPE,
                "text/plain; version=0.0.4; charset=utf-8",
            )],
            text,
        ),
        Err(error) => (
            StatusCode::SERVICE_UNAVAILABLE,
            [(header::CONTENT_TYPE, "text/plain; charset=utf-8")],
            error.to_string(),
        ),
    };
    Ok(axum::serve(listener, Router::new().route("/metrics", get(respond))).await?)
}

async fn render(mct: &Mct) -> datafusion_mct::Result<String> {
    let values = GAUGES
        .map(|(name, value, _)| format!("CAST({value} AS DOUBLE) AS {name}"))
        .join(", ");
    let batches = mct
        .sql(&format!(
            "SELECT table_name, {values} FROM mct_tables() WHERE mode IS DISTINCT FROM 'plain'"
        ))
        .await?
        .collect()
        .await?;
    let mut text = String::new();
    for (index, (name, _, help)) in GAUGES.iter().enumerate() {
        _ = writeln!(text, "# HELP mct_{name} {help}.\n# TYPE mct_{name} gauge");
        for batch in &batches {
            for (table, value) in batch
                .column(0)
                .as_string::<i32>()
                .iter()
                .zip(batch.column(index + 1).as_primitive::<Float64Type>())
            {
                if let (Some(table), Some(value)) = (table, value) {
                    let label = table
                        .replace('\\', "\\\\")
                        .replace('"', "\\\"")
                        .replace('\n', "\\n");
                    _ = writeln!(text, "mct_{name}{{table=\"{label}\"}} {value}");
                }
            }
        }
    }
    Ok(text)
}
