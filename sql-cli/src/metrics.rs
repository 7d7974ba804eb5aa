//! Serves `mct_tables()` in Prometheus's text format.

use std::fmt::Write;

use axum::Router;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::Float64Type;
use datafusion_mct::Mct;
use tokio::net::TcpListener;

use crate::failure::Failure;

const METRICS_CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";
const ERROR_CONTENT_TYPE: &str = "text/plain; charset=utf-8";

/// A number that is reported for each cached table.
struct Gauge {
    /// Its name, after `mct_`.
    name: &'static str,
    /// An expression on the columns of `mct_tables()`.
    sql: &'static str,
    help: &'static str,
}

const GAUGES: [Gauge; 11] = [
    Gauge {
        name: "files",
        sql: "files",
        help: "Files in the cache",
    },
    Gauge {
        name: "bytes",
        sql: "bytes",
        help: "Bytes in those files",
    },
    Gauge {
        name: "version",
        sql: "version",
        help: "The cache's latest version",
    },
    Gauge {
        name: "refresh_age_seconds",
        sql: "date_part('epoch', now()) - date_part('epoch', last_refresh)",
        help: "Time since the last refresh began",
    },
    Gauge {
        name: "next_refresh_timestamp_seconds",
        sql: "date_part('epoch', next_refresh)",
        help: "When the next refresh is due",
    },
    // A cache that can't be read has no count, and shows as one failure.
    Gauge {
        name: "refresh_failures",
        sql: "coalesce(failures, 1)",
        help: "Refreshes that have failed since the last good one",
    },
    Gauge {
        name: "metadata_files",
        sql: "metadata_files",
        help: "Files that the cache's history takes",
    },
    Gauge {
        name: "metadata_bytes",
        sql: "metadata_bytes",
        help: "Bytes that the cache's history takes",
    },
    Gauge {
        name: "live_metadata_bytes",
        sql: "live_metadata_bytes",
        help: "Bytes that the latest snapshot takes",
    },
    Gauge {
        name: "copy_bytes",
        sql: "copy_bytes",
        help: "Bytes in compacted copies",
    },
    Gauge {
        name: "small_file_share",
        sql: "small_file_share",
        help: "The share of files that are small",
    },
];

/// Answers `GET /metrics` until the future is dropped.
pub async fn serve(listener: TcpListener, mct: Mct) -> Result<(), Failure> {
    let respond = async move || match render(&mct).await {
        Ok(text) => response(StatusCode::OK, METRICS_CONTENT_TYPE, text),
        Err(error) => response(
            StatusCode::SERVICE_UNAVAILABLE,
            ERROR_CONTENT_TYPE,
            error.to_string(),
        ),
    };
    let router = Router::new().route("/metrics", get(respond));
    Ok(axum::serve(listener, router).await?)
}

fn response(status: StatusCode, content_type: &'static str, body: String) -> Response {
    (status, [(header::CONTENT_TYPE, content_type)], body).into_response()
}

/// Every gauge of every cached table. A value that is NULL is left out.
async fn render(mct: &Mct) -> datafusion_mct::Result<String> {
    let columns = GAUGES
        .map(|Gauge { name, sql, .. }| format!("CAST({sql} AS DOUBLE) AS {name}"))
        .join(", ");
    let query = format!(
        "SELECT table_name, {columns} FROM mct_tables() WHERE mode IS DISTINCT FROM 'plain'"
    );
    let batches = mct.sql(&query).await?.collect().await?;
    let mut text = String::new();
    for (index, Gauge { name, help, .. }) in GAUGES.iter().enumerate() {
        _ = writeln!(text, "# HELP mct_{name} {help}.\n# TYPE mct_{name} gauge");
        for batch in &batches {
            let tables = batch.column(0).as_string::<i32>();
            let values = batch.column(index + 1).as_primitive::<Float64Type>();
            for (table, value) in tables.iter().zip(values) {
                if let (Some(table), Some(value)) = (table, value) {
                    let label = escape_label(table);
                    _ = writeln!(text, "mct_{name}{{table=\"{label}\"}} {value}");
                }
            }
        }
    }
    Ok(text)
}

fn escape_label(value: &str) -> String {
    value
        .replace('\\', "\\\\")
        .replace('"', "\\\"")
        .replace('\n', "\\n")
}
