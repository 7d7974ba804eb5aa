//! The table, as DataFusion sees it.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use chrono::{DateTime, Utc};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Constraints, DFSchema};
use datafusion::datasource::source::DataSourceExec;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use mct_common::error::{Result, bail};
use mct_common::predicates::is_pushable;
use mct_common::properties::keys;
use mct_common::settings::{Settings, Spreading};
use mct_common::statement::{ReadOnly, StatementState};
use mct_manifest::cache::Snapshot;
use mct_scan::dataset::{Dataset, Reads};
use mct_scan::scan::FileFilter;
use mct_storage::Latency;
use serde::{Deserialize, Serialize};

use super::freshness::snapshot_for_query;
use super::plan::Request;
use super::sink::Sink;
use crate::write::check_writable;

/// A snapshot to read in place of the latest.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum AsOf {
    Version(u64),
    Time(DateTime<Utc>),
}

/// A table over a folder of files, which takes the place of DataFusion's `ListingTable`.
///
/// With a *manifest*, the list of files is kept in a Delta table, and no query lists the store. Files that others
/// add are then seen after the next [`refresh`](Self::refresh). Without one, each query lists the folder, in parallel.
///
/// Open one with [`Self::open_or_create`], and hand it to `SessionContext::register_table`. Any number of sessions
/// and processes can share a manifest. All the scans of one statement see the same files. Clones are cheap.
#[derive(Debug, Clone)]
pub struct ManifestTable {
    pub(crate) dataset: Arc<Dataset>,
    pub(crate) as_of: Option<AsOf>,
    /// Queries neither write to it nor refresh it.
    pub(crate) is_read_only: bool,
    constraints: Option<Constraints>,
    pub(super) column_defaults: HashMap<String, Expr>,
    /// The statement that made it.
    pub(super) sql: Option<String>,
}

impl ManifestTable {
    #[doc(hidden)]
    pub fn new(dataset: Arc<Dataset>) -> Self {
        Self {
            constraints: dataset
                .definition
                .arrow
                .as_ref()
                .map(|arrow| arrow.constraints()),
            dataset,
            as_of: None,
            is_read_only: false,
            column_defaults: HashMap::new(),
            sql: None,
        }
    }

    #[doc(hidden)]
    pub fn dataset(&self) -> &Arc<Dataset> {
        &self.dataset
    }

    /// The table as it was at a version of its manifest. A query fails if that has expired, or if its files are gone.
    pub fn at_version(&self, version: u64) -> Result<Self> {
        self.at(AsOf::Version(version))
    }

    /// The table at the version that was the latest at a time.
    pub fn at_time(&self, time: DateTime<Utc>) -> Result<Self> {
        self.at(AsOf::Time(time))
    }

    fn at(&self, as_of: AsOf) -> Result<Self> {
        self.dataset.cached()?;
        Ok(Self {
            as_of: Some(as_of),
            ..self.read_only()
        })
    }

    /// The same table, for users whose queries must neither write to it nor refresh it.
    pub fn read_only(&self) -> Self {
        Self {
            is_read_only: true,
            ..self.clone()
        }
    }

    /// Whether reading it again costs more than keeping what was read: text must be parsed, a store
    /// is far away, and a table is cached because it has many files.
    #[doc(hidden)]
    pub fn is_expensive_to_rescan(&self) -> bool {
        let dataset = &self.dataset;
        let is_far = dataset.location.cost().latency == Latency::High;
        !dataset.format.is_columnar() || is_far || dataset.cache.is_some()
    }

    /// Refuses a table that no rows can be written to.
    #[doc(hidden)]
    pub fn check_writable(&self) -> Result<()> {
        if self.is_read_only {
            bail!(Invalid, "{} is read-only here", self.dataset.name);
        }
        check_writable(&self.dataset)
    }

    async fn past_snapshot(&self, as_of: AsOf) -> Result<Arc<Snapshot>> {
        let log = &self.dataset.cached()?.manifest.log;
        let found = match as_of {
            AsOf::Version(version) => log.as_of_version(version).await,
            AsOf::Time(time) => log.as_of_time(time).await,
        };
        found.map_err(|error| error.about(&self.dataset.name))
    }

    /// MaxCompute's users set the mismatch mode for the session. A table's own property wins.
    fn dataset_under(&self, settings: &Settings) -> Result<Arc<Dataset>> {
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

/// A query's filters, in the form that a scan tests.
pub(super) fn file_filter(
    dataset: &Dataset,
    filters: &[Expr],
    state: &dyn Session,
) -> Result<FileFilter> {
    let mut filter = FileFilter::none(dataset);
    // Only our planner begins a statement, and it adds the guards too.
    filter.is_guarded = StatementState::begun(state).is_some();
    if !filters.is_empty() {
        let schema = DFSchema::try_from(Arc::clone(&dataset.schema))?;
        for expr in filters {
            filter.add(state.create_physical_expr(unnormalize_col(expr.clone()), &schema)?);
        }
    }
    Ok(filter)
}

/// Whether a filter reads partition keys and nothing else, so that it keeps or drops whole files.
pub(super) fn is_on_partition_keys(dataset: &Dataset, filter: &Expr) -> bool {
    let is_key = |name: &str| dataset.layout.keys.iter().any(|key| key.name == name);
    let columns = filter.column_refs();
    !columns.is_empty() && columns.iter().all(|column| is_key(&column.name))
}

#[async_trait]
impl TableProvider for ManifestTable {
    fn schema(&self) -> SchemaRef {
        if let Some(owner) = &self.dataset.owner {
            owner.on_schema();
        }
        Arc::clone(&self.dataset.schema)
    }

    fn constraints(&self) -> Option<&Constraints> {
        self.constraints.as_ref()
    }

    fn table_type(&self) -> TableType {
        if let Some(owner) = &self.dataset.owner {
            owner.on_table_type();
        }
        TableType::Base
    }

    fn get_table_definition(&self) -> Option<&str> {
        self.sql.as_deref()
    }

    fn get_column_default(&self, column: &str) -> Option<&Expr> {
        self.column_defaults.get(column)
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> datafusion::common::Result<Vec<TableProviderFilterPushDown>> {
        let support = |filter: &&Expr| {
            if !is_pushable(filter) {
                TableProviderFilterPushDown::Unsupported
            } else if is_on_partition_keys(&self.dataset, filter) {
                TableProviderFilterPushDown::Exact
            } else {
                TableProviderFilterPushDown::Inexact
            }
        };
        Ok(filters.iter().map(support).collect())
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> datafusion::common::Result<Arc<dyn ExecutionPlan>> {
        let options = state.config_options();
        let dataset = &self.dataset_under(&Settings::of(options))?;
        let statement = StatementState::of(state);
        let reads = statement.part::<Reads>();
        let may_refresh = !statement.is_explained && !self.is_read_only && !ReadOnly::is_set(state);
        let request = Request {
            dataset,
            columns: projection
                .cloned()
                .unwrap_or_else(|| (0..dataset.schema.fields().len()).collect()),
            filter: file_filter(dataset, filters, state)?,
            has_limit: limit.is_some(),
            may_spread: state.config().get_extension::<Spreading>().is_some(),
            options,
            statement,
        };
        let scope = request.filter.scope()?;
        let source = match self.as_of {
            Some(as_of) => request.cached(&*self.past_snapshot(as_of).await?).await?,
            None if dataset.cache.is_some() => {
                let open = snapshot_for_query(&self.dataset, may_refresh, || state.task_ctx());
                request
                    .cached(&*reads.snapshot(dataset, scope, open).await?)
                    .await?
            }
            None => request.plain(reads.listing(dataset, scope).await?)?,
        };
        Ok(DataSourceExec::from_data_source(source))
    }

    async fn insert_into(
        &self,
        state: &dyn Session,
        input: Arc<dyn ExecutionPlan>,
        operation: InsertOp,
    ) -> datafusion::common::Result<Arc<dyn ExecutionPlan>> {
        self.check_writable()?;
        let overwrites = match operation {
            InsertOp::Append => false,
            InsertOp::Overwrite => true,
            InsertOp::Replace => bail!(
                Invalid,
                "REPLACE is not supported, because tables have no keys"
            ),
        };
        let sink = Sink {
            dataset: Arc::clone(&self.dataset),
            overwrites,
            statement: StatementState::of(state),
        };
        Ok(sink.into_plan(input))
    }
}
