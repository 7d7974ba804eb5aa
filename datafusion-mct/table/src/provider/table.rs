//! A stored table, as DataFusion sees it.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{DFSchema, Result};
use datafusion::datasource::sink::{DataSink, DataSinkExec};
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan};
use mct_common::error::bail;
use mct_common::predicates::is_pushable;
use mct_common::properties::keys;
use mct_common::settings::{Settings, Spreading};
use mct_common::statement::StatementState;

use super::freshness::snapshot_for_query;
use super::plan::Request;
use crate::dataset::{Dataset, Reads};
use crate::scan::FileFilter;
use crate::write::{Mode, Staged, check_writable};

#[derive(Debug, Clone, Copy)]
pub enum AsOf {
    Version(u64),
    Time(DateTime<Utc>),
}

#[derive(Debug)]
pub struct Table {
    pub dataset: Arc<Dataset>,
    pub as_of: Option<AsOf>,
}

impl Table {
    pub fn new(dataset: Arc<Dataset>) -> Self {
        Self {
            dataset,
            as_of: None,
        }
    }

    /// Whether reading it again costs more than keeping what was read: text must be parsed, a store
    /// is far away, and a table is cached because it has many files.
    pub fn is_expensive_to_rescan(&self) -> bool {
        !self.dataset.format.is_columnar()
            || !self.dataset.location.is_local()
            || self.dataset.cache.is_some()
    }

    /// MaxCompute's users set the mismatch mode for the session. A table's own property wins.
    fn under(&self, settings: &Settings) -> mct_common::error::Result<Arc<Dataset>> {
        let Dataset {
            definition, format, ..
        } = &*self.dataset;
        match &settings.mismatch_mode {
            Some(mode)
                if mode == "truncate"
                    && !format.is_columnar()
                    && definition
                        .all_properties()
                        .get(keys::MISMATCH_MODE)
                        .is_none() =>
            {
                let mut definition = definition.clone();
                definition.properties.set(keys::MISMATCH_MODE, mode);
                self.dataset.redefined(definition)
            }
            _ => Ok(Arc::clone(&self.dataset)),
        }
    }
}

#[async_trait]
impl TableProvider for Table {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.dataset.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        let is_key = |name: &str| self.dataset.layout.keys.iter().any(|key| key.name == name);
        let support = |filter: &&Expr| match filter.column_refs() {
            _ if !is_pushable(filter) => TableProviderFilterPushDown::Unsupported,
            columns if !columns.is_empty() && columns.iter().all(|column| is_key(&column.name)) => {
                TableProviderFilterPushDown::Exact
            }
            _ => TableProviderFilterPushDown::Inexact,
        };
        Ok(filters.iter().map(support).collect())
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let options = state.config_options();
        let dataset = &self.under(&Settings::of(options))?;
        let mut filter = FileFilter::none(dataset);
        if !filters.is_empty() {
            let schema = DFSchema::try_from(Arc::clone(&dataset.schema))?;
            for expr in filters {
                filter.add(state.create_physical_expr(unnormalize_col(expr.clone()), &schema)?);
            }
        }
        let columns = projection
            .cloned()
            .unwrap_or_else(|| (0..dataset.schema.fields().len()).collect());
        let statement = StatementState::of(state);
        let reads = statement.part::<Reads>();
        let scope = filter.scope()?;
        let may_spread = state.config().get_extension::<Spreading>().is_some();
        let request = Request {
            dataset,
            columns,
            filter,
            has_limit: limit.is_some(),
            may_spread,
            options,
            statement: Arc::clone(&statement),
        };
        let snapshot = match (self.as_of, &dataset.cache) {
            (None, None) => {
                return Ok(DataSourceExec::from_data_source(
                    request.plain(reads.listing(dataset, scope).await?)?,
                ));
            }
            (None, Some(_)) => {
                let may_refresh = !statement.is_explained;
                let open = snapshot_for_query(&self.dataset, may_refresh, || state.task_ctx());
                reads.snapshot(dataset, scope, open).await
            }
            (Some(as_of), _) => {
                let log = &dataset.cached()?.manifest.log;
                let found = match as_of {
                    AsOf::Version(version) => log.as_of_version(version).await,
                    AsOf::Time(time) => log.as_of_time(time).await,
                };
                found.map_err(|error| error.about(&dataset.name))
            }
        };
        Ok(DataSourceExec::from_data_source(
            request.cached(&*snapshot?).await?,
        ))
    }

    async fn insert_into(
        &self,
        state: &dyn Session,
        input: Arc<dyn ExecutionPlan>,
        operation: InsertOp,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        check_writable(&self.dataset)?;
        let mode = match operation {
            InsertOp::Append => Mode::Append,
            InsertOp::Overwrite => {
                Mode::Overwrite(self.dataset.layout.keys.is_empty().then(String::new))
            }
            InsertOp::Replace => bail!(
                Invalid,
                "REPLACE is not supported, because tables have no keys"
            ),
        };
        let sink = Sink {
            dataset: Arc::clone(&self.dataset),
            mode,
            statement: StatementState::of(state),
        };
        Ok(Arc::new(DataSinkExec::new(input, Arc::new(sink), None)))
    }
}

#[derive(Debug)]
struct Sink {
    dataset: Arc<Dataset>,
    mode: Mode,
    statement: Arc<StatementState>,
}

impl DisplayAs for Sink {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "table={}", self.dataset.name)
    }
}

#[async_trait]
impl DataSink for Sink {
    fn schema(&self) -> &SchemaRef {
        &self.dataset.schema
    }

    async fn write_all(
        &self,
        rows: SendableRecordBatchStream,
        context: &Arc<TaskContext>,
    ) -> Result<u64> {
        let reads = self.statement.part::<Reads>();
        if self.mode != Mode::Append {
            reads.check_sources_exist(Some(&self.dataset)).await?;
        }
        let mut staged = Staged::new(&self.dataset)?;
        staged
            .add(&self.dataset, vec![rows], &self.mode, context)
            .await?;
        Ok(staged.commit(reads).await?.claim().rows)
    }
}
