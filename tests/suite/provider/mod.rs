//! `ManifestTable` by itself, in sessions that have nothing else of ours.

mod codec;
mod factory;
mod maintenance;
mod parity;

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_mct::{FileFormat, ManifestTable, ManifestTableConfig};

use crate::support::{Place, lines};

fn session() -> SessionContext {
    SessionContext::new_with_config(SessionConfig::new().with_target_partitions(3))
}

async fn rows(session: &SessionContext, sql: &str) -> Vec<String> {
    let frame = session
        .sql(sql)
        .await
        .unwrap_or_else(|error| panic!("{sql}\n{error}"));
    lines(
        &frame
            .collect()
            .await
            .unwrap_or_else(|error| panic!("{sql}\n{error}")),
    )
}

async fn explain(session: &SessionContext, sql: &str) -> String {
    rows(session, &format!("EXPLAIN {sql}")).await.join("\n")
}

/// Opens a table, and registers it as `t`.
async fn open(session: &SessionContext, config: ManifestTableConfig) -> Arc<ManifestTable> {
    let table = Arc::new(
        ManifestTable::open_or_create(&session.state(), config)
            .await
            .unwrap(),
    );
    session.deregister_table("t").unwrap();
    session
        .register_table("t", Arc::clone(&table) as _)
        .unwrap();
    table
}

fn id_schema() -> SchemaRef {
    Arc::new(Schema::new(vec![Field::new("id", DataType::Int64, true)]))
}

/// JSON files with an `id`, below `t/day=N/`.
fn plain_config(place: &Place) -> ManifestTableConfig {
    ManifestTableConfig::new(format!("{}/data/t", place.root))
        .with_format(FileFormat::Json)
        .with_schema(id_schema())
        .with_partition_cols(vec![("day".into(), DataType::UInt8)])
        .with_store_variables(place.variables.clone())
}

fn cached_config(place: &Place) -> ManifestTableConfig {
    plain_config(place).with_manifest(format!("{}/manifest", place.root))
}

/// One file for each id, in the partition of its remainder by three.
async fn write_ids(place: &Place, ids: std::ops::Range<i64>) {
    for id in ids {
        place
            .write(
                &format!("t/day={}/{id}.json", id % 3),
                format!("{{\"id\": {id}}}"),
            )
            .await;
    }
}
