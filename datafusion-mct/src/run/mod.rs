//! Runs statements.

mod call;
mod ddl;
mod insert;
mod insert_parts;
mod insert_rows;
mod maintain;
mod partition;
mod prepared;
mod query;
mod set;
mod show;
mod show_create;
mod table_format;

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::config::CatalogOptions;
use datafusion::prelude::{DataFrame, SessionContext};
use mct_common::error::Result;
use mct_common::statement::ReadOnly;
use mct_hive::Statement;
use mct_hive::command::Command;
use mct_hive::parse::Parser;
use parking_lot::Mutex;

use self::prepared::Prepared;
use crate::catalog::Catalog;

/// What a statement gives back.
#[derive(Debug)]
pub enum Output {
    /// The rows of a SELECT, SHOW, DESCRIBE, EXPLAIN or CALL. A SELECT runs when they are read.
    Rows(Box<DataFrame>),
    /// One row that says what a REFRESH, ANALYZE, INSERT or COPY has done.
    Summary(RecordBatch),
    /// The statement is done, and has nothing to say.
    Done,
}

pub(crate) struct Runner {
    pub session: SessionContext,
    pub catalog: Arc<Catalog>,
    pub variables: Mutex<HashMap<String, String>>,
    pub prepared: Mutex<HashMap<String, Prepared>>,
    /// The session's parallelism when the library was installed, which a worker limit can only lower.
    pub parallelism: usize,
}

/// Whether a read-only session takes a command. DataFusion's own statements are judged once they are planned.
fn may_be_read_only(command: &Command) -> bool {
    matches!(
        command,
        Command::Other
            | Command::Use { .. }
            | Command::Set { .. }
            | Command::ShowTables { .. }
            | Command::ShowSchemas { .. }
            | Command::ShowPartitions(..)
            | Command::ShowCreate(_)
            | Command::ShowProperties(_)
            | Command::Describe { .. }
    )
}

impl Runner {
    pub fn new(session: &SessionContext, catalog: Arc<Catalog>) -> Self {
        Self {
            session: session.clone(),
            catalog,
            variables: Mutex::default(),
            prepared: Mutex::default(),
            parallelism: session.copied_config().target_partitions(),
        }
    }

    pub async fn run(&self, statement: &Statement<'_>) -> Result<Output> {
        let text = statement.substituted(&self.variables.lock());
        let outcome = async { self.run_text(&text?).await };
        outcome.await.map_err(|error| statement.locate(error))
    }

    /// The session for one statement.
    fn state(&self) -> Result<datafusion::execution::SessionState> {
        crate::rules::for_statement(self.session.state())
    }

    pub fn current(&self) -> CatalogOptions {
        self.session
            .state_ref()
            .read()
            .config_options()
            .catalog
            .clone()
    }

    fn notice(&self, notice: impl Into<String>) {
        self.catalog.warehouse.env.host.notice(notice);
    }

    fn rows(&self, batch: RecordBatch) -> Result<Output> {
        Ok(Output::Rows(Box::new(self.session.read_batch(batch)?)))
    }

    /// Each arm is boxed, or this future would be as large as all of them together.
    async fn run_text(&self, text: &str) -> Result<Output> {
        use futures::FutureExt;
        let done = |outcome: Result<()>| outcome.map(|()| Output::Done);
        let command = Parser::new(text, &self.current()).command()?;
        if self.catalog.is_read_only && !may_be_read_only(&command) {
            return Err(ReadOnly::refusal());
        }
        let running = match command {
            Command::Other => self.query_or_insert(text).boxed(),
            Command::Call => self.call(text).boxed(),
            Command::CreateTable(create) => self.create_table(*create, text).boxed(),
            Command::CreateView {
                name,
                column_names,
                comment,
                query,
                if_not_exists,
                or_replace,
            } => self
                .create_view(
                    name,
                    self.view(&text[query..], column_names, comment),
                    if_not_exists,
                    or_replace,
                )
                .map(done)
                .boxed(),
            Command::CreateSchema {
                name,
                if_not_exists,
            } => self.create_schema(name, if_not_exists).map(done).boxed(),
            Command::Drop {
                name,
                is_view,
                if_exists,
            } => self.drop_table(name, is_view, if_exists).map(done).boxed(),
            Command::DropSchema {
                name,
                if_exists,
                cascade,
            } => self.drop_schema(name, if_exists, cascade).map(done).boxed(),
            Command::Alter(name, alteration) => self.alter(name, alteration).map(done).boxed(),
            Command::Rename { from, to } => self.rename(from, to).map(done).boxed(),
            Command::Refresh(name, partition) => self
                .refresh(name, partition)
                .map(|summary| summary.map(Output::Summary))
                .boxed(),
            Command::Repair(name, partition) => self.repair(name, partition).boxed(),
            Command::Analyze(name, columns) => self.analyze(name, columns).boxed(),
            Command::Use { project, schema } => self.use_schema(project, schema).map(done).boxed(),
            Command::Set { key, value } => self.set(key, value, text).boxed(),
            Command::ShowTables { schema, pattern } => self.show_tables(schema, pattern).boxed(),
            Command::ShowSchemas { project, pattern } => {
                self.show_schemas(project, pattern).boxed()
            }
            Command::ShowPartitions(name, partition) => {
                self.show_partitions(name, partition).boxed()
            }
            Command::ShowCreate(name) => self.show_create(name).boxed(),
            Command::ShowProperties(name) => self.show_properties(name).boxed(),
            Command::Describe { name, formatted } => self.describe(name, formatted).boxed(),
        };
        running.await
    }
}
