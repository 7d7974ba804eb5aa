//! Runs statements.
//!
//! `parse` turns the text into an `Action`, and each other module runs one kind of them.

mod call;
mod create_table;
mod ddl;
mod describe;
mod insert;
mod insert_rows;
mod maintain;
mod other_engines;
mod parse;
mod partition;
mod prepared;
mod procedures;
mod query;
mod set;
mod show;
mod show_create;
mod table_format;
mod time_zone;

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::config::CatalogOptions;
use datafusion::execution::SessionState;
use datafusion::prelude::{DataFrame, SessionContext};
use futures::FutureExt;
use futures::future::BoxFuture;
use mct_common::error::{Result, bail};
use mct_common::statement::ReadOnly;
use mct_hive::Statement;
use mct_hive::command::Command;
use parking_lot::Mutex;

use self::parse::Action;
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

/// All that lasts from one statement of a session to the next.
pub(crate) struct Runner {
    pub session: SessionContext,
    pub catalog: Arc<Catalog>,
    /// What `${hivevar:name}` stands for.
    pub variables: Mutex<HashMap<String, String>>,
    pub prepared: Mutex<HashMap<String, Arc<Prepared>>>,
    /// The session's parallelism when the library was installed, which a worker limit can only
    /// lower.
    pub parallelism: usize,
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

    /// An `async fn` would be compiled again, with all that it calls, in every crate that awaits it.
    pub fn run<'a>(&'a self, statement: &'a Statement<'_>) -> BoxFuture<'a, Result<Output>> {
        let text = statement.substituted(&self.variables.lock());
        Box::pin(async move {
            let outcome = async { self.run_text(&text?).await };
            outcome.await.map_err(|error| statement.locate(error))
        })
    }

    /// The session for one statement.
    fn state(&self) -> Result<SessionState> {
        crate::rules::for_statement(self.session.state())
    }

    /// The default catalog and schema, which USE changes.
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
        let state = self.state()?;
        let action = Action::parse(text, &state)?;
        if self.catalog.is_read_only && !action.may_be_read_only() {
            return Err(ReadOnly::refusal());
        }
        let running = match action {
            Action::Query(parsed) => self.query(state, parsed).boxed(),
            Action::Insert(inserts) => self.insert(state, inserts).boxed(),
            Action::Call(parsed) => self.call(state, parsed).boxed(),
            Action::CreateTable(create, query) => self.create_table(state, *create, query).boxed(),
            Action::Command(command) => self.run_command(state, command, text)?,
        };
        running.await
    }

    fn run_command<'a>(
        &'a self,
        state: SessionState,
        command: Command,
        text: &'a str,
    ) -> Result<BoxFuture<'a, Result<Output>>> {
        let done = |outcome: Result<()>| outcome.map(|()| Output::Done);
        Ok(match command {
            Command::CreateView(create) => self.create_view(create).map(done).boxed(),
            Command::CreateSchema {
                name,
                if_not_exists,
            } => self.create_schema(name, if_not_exists).map(done).boxed(),
            Command::Drop(drop) => self.drop_table(drop).map(done).boxed(),
            Command::DropSchema(drop) => self.drop_schema(drop).map(done).boxed(),
            Command::Alter(name, alteration) => self.alter(name, alteration).map(done).boxed(),
            Command::Rename { from, to } => self.rename(from, to).map(done).boxed(),
            Command::Refresh(name, partition) => self
                .refresh(name, partition)
                .map(|summary| summary.map(Output::Summary))
                .boxed(),
            Command::Repair(name, partition) => self.repair(name, partition).boxed(),
            Command::Analyze(name, columns) => self.analyze(name, columns).boxed(),
            Command::Use { project, schema } => self.use_schema(project, schema).map(done).boxed(),
            Command::Set { key, value: None } => {
                std::future::ready(self.show_setting(&state, &key)).boxed()
            }
            Command::Set {
                key,
                value: Some(value),
            } => self.set(state, key, value, text).boxed(),
            Command::ShowTables { schema, pattern } => self.show_tables(schema, pattern).boxed(),
            Command::ShowSchemas { project, pattern } => {
                self.show_schemas(project, pattern).boxed()
            }
            Command::ShowPartitions(name, partition) => {
                self.show_partitions(name, partition).boxed()
            }
            Command::ShowCreate(name) => self.show_create(name).boxed(),
            Command::ShowProperties(name) => self.show_properties(name).boxed(),
            Command::Describe(name, detail) => self.describe(name, detail).boxed(),
            Command::CreateTable(_) | Command::Call | Command::Other => {
                bail!(Internal, "a statement with a query was only partly parsed")
            }
        })
    }
}
