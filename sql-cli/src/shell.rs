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

/// With a memory limit, a sort merges one spilled run at a time for each of these in the limit,
/// within [`MIN_FAN_IN`] and [`MAX_FAN_IN`].
const BYTES_PER_MERGED_RUN: usize = 16 << 20;
const MIN_FAN_IN: usize = 2;
const MAX_FAN_IN: usize = 16;
/// The partitions of a sort together set aside at most one part in this many of a memory limit.
const SORT_RESERVATION_SHARE: usize = 16;
/// The guessed size of a row, for fitting a batch into a partition's part of that.
const BYTES_PER_ROW: usize = 1024;
const MIN_BATCH_ROWS: usize = 128;
/// DataFusion's default.
const MAX_BATCH_ROWS: usize = 8192;

/// A session, and how its results are shown.
pub struct Shell {
    pub mct: Mct,
    pub printer: Printer,
    /// Whether to say how long each statement took.
    pub timing: bool,
}

/// A runtime that keeps to `--memory-limit`.
pub fn runtime(arguments: &Arguments) -> Result<Arc<RuntimeEnv>, Failure> {
    let mut builder = RuntimeEnvBuilder::new();
    if let Some(limit) = arguments.memory_limit {
        // Left alone, one sort's merge takes all the memory, and starves the sort on a join's other
        // side.
        let fan_in = (limit / BYTES_PER_MERGED_RUN).clamp(MIN_FAN_IN, MAX_FAN_IN);
        let disk = DiskManagerBuilder::default().with_max_spill_merge_fan_in(fan_in);
        builder = builder
            .with_memory_pool(Arc::new(FairSpillPool::new(limit)))
            .with_disk_manager_builder(disk);
    }
    Ok(builder.build_arc()?)
}

/// The session's settings, fitted to a memory limit.
fn session_config(memory_limit: Option<usize>) -> SessionConfig {
    let mut config = SessionConfig::new().with_information_schema(true);
    config.options_mut().sql_parser.collect_spans = true;
    let Some(limit) = memory_limit else {
        return config;
    };
    // DataFusion sets memory aside for every sort, which would use up a small limit before any row
    // came.
    let execution = &mut config.options_mut().execution;
    let share = limit / SORT_RESERVATION_SHARE / execution.target_partitions;
    execution.sort_spill_reservation_bytes = execution.sort_spill_reservation_bytes.min(share);
    // A sort must hold a whole batch.
    config.with_batch_size((share / BYTES_PER_ROW).clamp(MIN_BATCH_ROWS, MAX_BATCH_ROWS))
}

/// Ends at Ctrl-C or SIGTERM.
pub async fn stop_signal() -> Result<(), Failure> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
    }
}

impl Shell {
    /// Makes a session, and installs the warehouse on it.
    pub async fn open(arguments: &Arguments) -> Result<Self, Failure> {
        let builder = Mct::builder(&arguments.warehouse)
            .on_event(terminal::listener())
            .stack_bytes(crate::MAIN_STACK_BYTES);
        #[cfg(feature = "distributed")]
        let builder = match crate::services::cluster(arguments)? {
            Some(cluster) => builder.cluster(cluster),
            None => builder,
        };
        let config = session_config(arguments.memory_limit);
        let session = SessionContext::new_with_config_rt(config, runtime(arguments)?);
        let mct = builder.install(&session).await?;
        for (name, value) in &arguments.hivevar {
            mct.set_variable(name, value);
        }
        Ok(Self {
            mct,
            printer: Printer::new(arguments.format),
            timing: false,
        })
    }

    /// Runs a script's statements in turn. It stops at the first error, or at a signal.
    pub async fn run(&self, script: &Script) -> Result<(), Failure> {
        let mut name = None;
        let text = match script {
            Script::Text(text) => text.clone(),
            Script::File(path) => {
                name = Some(path.display().to_string());
                std::fs::read_to_string(path)
                    .map_err(|error| Failure::about(path.display(), error))?
            }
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
            Output::Summary(summary) => terminal::say(summary_line(&summary)?),
            Output::Done => {}
        }
        if self.timing {
            terminal::say(format!("Time: {:.3} s", began.elapsed().as_secs_f64()));
        }
        Ok(())
    }

    /// The first column of a statement's rows, as text. For completion, which has no use for
    /// errors.
    pub async fn first_column(mct: &Mct, sql: &str) -> Vec<String> {
        let Ok(frame) = mct.sql(sql).await else {
            return Vec::new();
        };
        let mut values = Vec::new();
        for batch in frame.collect().await.unwrap_or_default() {
            for row in 0..batch.num_rows() {
                if let Ok(value) = array_value_to_string(batch.column(0), row) {
                    values.push(value);
                }
            }
        }
        values
    }
}

/// A summary as one line. What was skipped or unreadable shows only if there is any.
fn summary_line(summary: &RecordBatch) -> Result<String, Failure> {
    if summary.num_rows() == 0 {
        return Ok("OK: ".into());
    }
    let mut parts = Vec::new();
    for (field, column) in summary.schema_ref().fields().iter().zip(summary.columns()) {
        let name = field.name().replace('_', " ");
        let value = array_value_to_string(column, 0)?;
        let is_optional = name.starts_with("skipped") || name == "unreadable";
        if value != "0" || !is_optional {
            parts.push(format!("{name} {value}"));
        }
    }
    Ok(format!("OK: {}", parts.join(", ")))
}
