//! Times SQL through the library, or through stock DataFusion in the same build.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::prelude::SessionContext;
use datafusion_mct::Mct;
use futures::TryStreamExt;
use object_store::aws::AmazonS3Builder;
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(clap::Args)]
pub struct Arguments {
    /// Without one, the session is stock DataFusion
    warehouse: Option<String>,
}

#[derive(Deserialize)]
struct Question {
    sql: String,
    /// Stops at the physical plan.
    #[serde(default)]
    plan_only: bool,
    /// How many more of the query run at the same time.
    #[serde(default)]
    companions: usize,
    /// Seconds by which the session's clock moves first.
    #[serde(default)]
    advance: u64,
}

/// The rows, and when the first of them came.
async fn run(
    context: &SessionContext,
    mct: Option<&Mct>,
    question: &Question,
) -> Result<(Vec<RecordBatch>, Instant)> {
    let frame = match mct {
        Some(mct) => mct.sql(&question.sql).await?,
        None => context.sql(&question.sql).await?,
    };
    if question.plan_only {
        frame.create_physical_plan().await?;
        return Ok((Vec::new(), Instant::now()));
    }
    let mut first = None;
    let stream = frame
        .execute_stream()
        .await?
        .inspect_ok(|_| _ = first.get_or_insert_with(Instant::now));
    Ok((
        stream.try_collect().await?,
        first.unwrap_or_else(Instant::now),
    ))
}

fn cells(batches: &[RecordBatch]) -> Result<Vec<Vec<Option<String>>>> {
    let row = |batch: &RecordBatch, row| {
        let cell = |column| Ok::<_, anyhow::Error>(array_value_to_string(column, row)?);
        batch
            .columns()
            .iter()
            .map(|column| column.is_valid(row).then(|| cell(column)).transpose())
            .collect()
    };
    batches
        .iter()
        .flat_map(|batch| (0..batch.num_rows()).map(move |at| row(batch, at)))
        .collect()
}

pub async fn serve(arguments: Arguments) -> Result<()> {
    let (context, ahead) = (SessionContext::new(), Arc::new(AtomicU64::new(0)));
    let mct = if let Some(warehouse) = arguments.warehouse {
        let ahead = Arc::clone(&ahead);
        let clock =
            move || (SystemTime::now() + Duration::from_secs(ahead.load(Ordering::Relaxed))).into();
        Some(
            Mct::builder(&warehouse)
                .clock(clock)
                .install(&context)
                .await?,
        )
    } else {
        // Without these, the client would look for a cloud instance's role.
        let [endpoint, key, secret] = [
            "AWS_ENDPOINT_URL",
            "AWS_ACCESS_KEY_ID",
            "AWS_SECRET_ACCESS_KEY",
        ]
        .map(std::env::var);
        let store = AmazonS3Builder::new()
            .with_endpoint(endpoint?)
            .with_allow_http(true)
            .with_bucket_name("bench");
        let store = store
            .with_access_key_id(key?)
            .with_secret_access_key(secret?)
            .build()?;
        context.register_object_store(&"s3://bench".parse()?, Arc::new(store));
        None
    };
    crate::converse(async |question: Question| -> Result<Value> {
        ahead.fetch_add(question.advance, Ordering::Relaxed);
        let began = Instant::now();
        let runs = (0..=question.companions).map(|_| run(&context, mct.as_ref(), &question));
        let (batches, first) = futures::future::try_join_all(runs).await?.swap_remove(0);
        let seconds = began.elapsed().as_secs_f64();
        Ok(json!({"seconds": seconds, "first_row": (first - began).as_secs_f64(), "rows": cells(&batches)?}))
    })
    .await
}
