//! Runs scripts and prints what they give.

use std::sync::Arc;
use std::time::Instant;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::execution::disk_manager::DiskManagerBuilder;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::{RuntimeEnv, RuntimeEnvBuilder};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_mct::{Mct, Output, Statement};
use tokio::signal::unix::{SignalKind, signal};

use crate::arguments::{Arguments, Script};
use crate::failure::Failure;
use crate::output::Printer;
use crate::terminal;

pub struct Shell {
    pub mct: Mct,
    pub printer: Printer,
    pub timing: bool,
}

pub fn runtime(arguments: &Arguments) -> Result<Arc<RuntimeEnv>, Failure> {
    let mut builder = RuntimeEnvBuilder::new();
    if let Some(limit) = arguments.memory_limit {
        // Left alone, one sort's merge takes all the memory, and starves the sort on a join's other side.
        let disk =
            DiskManagerBuilder::default().with_max_spill_merge_fan_in((limit >> 24).clamp(2, 16));
        builder = builder
            .with_memory_pool(Arc::new(FairSpillPool::new(limit)))
            .with_disk_manager_builder(disk);
    }
    Ok(builder.build_arc()?)
}

/// Ends at Ctrl-C or SIGTERM.
pub async fn stop_signal() -> Result<(), Failure> {
    let (mut interrupt, mut terminate) = (
        signal(SignalKind::interrupt())?,
        signal(SignalKind::terminate())?,
    );
    tokio::select! { _ = interrupt.recv() => Ok(()), _ = terminate.recv() => Ok(()) }
}

impl Shell {
    pub async fn open(arguments: &Arguments) -> Result<Self, Failure> {
        let mut config = SessionConfig::new().with_information_schema(true);
        let options = config.options_mut();
        options.sql_parser.collect_spans = true;
        if let Some(limit) = arguments.memory_limit {
            // DataFusion sets this much aside for every sort, which would use up a small limit before any row came.
            let share = limit / 16 / options.execution.target_partitions;
            options.execution.sort_spill_reservation_bytes =
                options.execution.sort_spill_reservation_bytes.min(share);
            // A sort must hold a whole batch.
            config = config.with_batch_size((share / 1024).clamp(128, 8192));
        }
        let builder = Mct::builder(&arguments.warehouse).on_event(terminal::listener());
        #[cfg(feature = "distributed")]
        let builder = crate::services::cluster(arguments)?
            .into_iter()
            .fold(builder, datafusion_mct::MctBuilder::cluster);
        let mct = builder
            .install(&SessionContext::new_with_config_rt(
                config,
                runtime(arguments)?,
            ))
            .await?;
        arguments
            .hivevar
            .iter()
            .for_each(|(name, value)| mct.set_variable(name, value));
        Ok(Self {
            mct,
            printer: Printer::new(arguments.format),
            timing: false,
        })
    }

    /// Stops at the first error.
    pub async fn run(&self, script: &Script) -> Result<(), Failure> {
        let (name, text) = match script {
            Script::Text(text) => (None, text.clone()),
            Script::File(path) => (
                Some(path.display().to_string()),
                std::fs::read_to_string(path)
                    .map_err(|error| Failure::about(path.display(), error))?,
            ),
        };
        // With old Mac line ends, the first `--` comment would swallow the rest.
        let text = if text.contains('\n') {
            text
        } else {
            text.replace('\r', "\n")
        };
        let statements = async {
            for statement in Statement::split(&text) {
                self.execute(&statement).await.map_err(|failure| {
                    failure.in_script(name.as_deref(), &text, statement.position())
                })?;
            }
            Ok(())
        };
        tokio::select! {
            biased;
            stopped = stop_signal() => stopped.and(Err(Failure::Interrupted)),
            outcome = statements => outcome,
        }
    }

    async fn execute(&self, statement: &Statement<'_>) -> Result<(), Failure> {
        let began = Instant::now();
        match self.mct.execute(statement).await? {
            Output::Rows(frame) => self.printer.print(frame.execute_stream().await?).await?,
            Output::Summary(summary) => terminal::say(sentence(&summary)?),
            Output::Done => {}
        }
        if self.timing {
            terminal::say(format!("Time: {:.3} s", began.elapsed().as_secs_f64()));
        }
        Ok(())
    }

    /// The first column of a statement's rows, as text. For completion, which has no use for errors.
    pub async fn first_column(mct: &Mct, sql: &str) -> Vec<String> {
        let batches = async { mct.sql(sql).await.ok()?.collect().await.ok() }
            .await
            .unwrap_or_default();
        batches
            .iter()
            .flat_map(|batch| {
                (0..batch.num_rows())
                    .filter_map(|row| array_value_to_string(batch.column(0), row).ok())
            })
            .collect()
    }
}

/// A summary as one line. What was skipped or unreadable shows only if there is any.
fn sentence(summary: &RecordBatch) -> Result<String, Failure> {
    let mut parts = Vec::new();
    for (field, column) in summary
        .schema_ref()
        .fields()
        .iter()
        .zip(summary.columns())
        .filter(|_| summary.num_rows() > 0)
    {
        let (name, value) = (
            field.name().replace('_', " "),
            array_value_to_string(column, 0)?,
        );
        if value != "0" || !(name.starts_with("skipped") || name == "unreadable") {
            parts.push(format!("{name} {value}"));
        }
    }
    Ok(format!("OK: {}", parts.join(", ")))
}
