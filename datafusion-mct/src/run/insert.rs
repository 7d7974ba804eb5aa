//! Runs INSERT in Hive's forms.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::ScalarValue;
use datafusion::datasource::provider_as_source;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::logical_expr::LogicalPlanBuilder;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::physical_plan::{ExecutionPlan, collect, execute_stream_partitioned};
use datafusion::prelude::DataFrame;
use itertools::Itertools;
use mct_common::error::{ErrorKind, Result, bail};
use mct_common::statement::StatementState;
use mct_hive::command::InsertHead;
use mct_query::{Kept, Purpose};
use mct_scan::dataset::{Dataset, Reads};
use mct_table::provider::ManifestTable;
use mct_table::write::{Mode, Receipt, Staged, Written};

use super::insert_rows::Columns;
use super::parse::{Insert, Inserts};
use super::partition::FixedKey;
use super::{Output, Runner};
use crate::catalog::TemporaryTable;
use crate::rows::Rows;

/// How often a statement runs before it gives way to other writers.
const MAX_RUNS: usize = 3;

/// One INSERT, ready to run.
struct Write<'a> {
    head: &'a InsertHead,
    target: Target,
    rows: Arc<dyn ExecutionPlan>,
    context: Arc<TaskContext>,
}

/// The kind of table that an INSERT writes to.
enum Target {
    Stored(Arc<Dataset>, Vec<FixedKey>),
    Temporary(TemporaryTable),
    /// One of the application's, which the plan itself writes to.
    Hosted,
}

impl Runner {
    /// Runs the statement again if another writer got in its way before it changed anything.
    pub(super) async fn insert(&self, mut state: SessionState, inserts: Inserts) -> Result<Output> {
        if inserts.is_explained
            && let [only] = &inserts.parts[..]
        {
            self.target(&only.head).await?;
            let planned = self.plan(state, &only.query, Purpose::Statement).await?;
            return self.run_planned(planned).await;
        }
        let mut runs = 1;
        loop {
            let mut has_changed = false;
            match self.run_inserts(state, &inserts, &mut has_changed).await {
                Err(error)
                    if error.kind() == ErrorKind::Conflict && !has_changed && runs < MAX_RUNS =>
                {
                    self.notice(
                        "Another statement changed a table of this one meanwhile, so it runs again",
                    );
                    runs += 1;
                    state = self.state()?;
                }
                Err(error) if has_changed && inserts.parts.len() > 1 => {
                    return Err(error
                        .about("some of the statement's tables may be written, but not this one"));
                }
                outcome => return summary(outcome?),
            }
        }
    }

    /// All queries are planned on the same files, and run before the first commit.
    ///
    /// `has_changed` is set once any table has been written, even if an error follows.
    async fn run_inserts(
        &self,
        mut state: SessionState,
        inserts: &Inserts,
        has_changed: &mut bool,
    ) -> Result<Written> {
        let kept = (inserts.parts.len() > 1).then(Kept::default);
        let reads = StatementState::default().begin(&mut state).part::<Reads>();
        let mut writes: Vec<Write<'_>> = Vec::new();
        for insert in &inserts.parts {
            let write = self
                .plan_write(state.clone(), insert, kept.as_ref())
                .await?;
            for earlier in &writes {
                write.check_apart_from(earlier)?;
            }
            writes.push(write);
        }
        for write in writes.iter().filter(|write| write.head.overwrite) {
            reads
                .check_sources_exist(write.stored().map(|(dataset, _)| &**dataset))
                .await?;
        }

        let staged = stage_all(&writes).await?;
        if writes.len() > 1 {
            for staged in &staged {
                staged.check_may_replace().await?;
            }
        }
        let mut total = Written::default();
        for write in writes.into_iter().filter(|write| write.stored().is_none()) {
            *has_changed = true;
            total.rows += write.run_unstaged().await?;
        }
        let mut receipts = Vec::new();
        // Overwrites go first, because they are the likelier to be refused.
        for staged in staged
            .into_iter()
            .sorted_by_key(|staged| !staged.replaces_files())
        {
            receipts.push(staged.commit(Arc::clone(&reads)).await?);
            *has_changed = true;
        }
        for written in receipts.into_iter().map(Receipt::claim) {
            total.rows += written.rows;
            total.files_added += written.files_added;
            total.files_removed += written.files_removed;
        }
        Ok(total)
    }

    /// Finds an INSERT's table, and refuses one that it can't write to.
    async fn target(&self, head: &InsertHead) -> Result<(Arc<dyn TableProvider>, Target)> {
        let schema = self.catalog.schema(&head.table.schema).await?;
        let Some(provider) = schema.find(&head.table.table).await? else {
            return Err(self.catalog.not_found(&head.table).await);
        };
        // One that the application has registered writes for itself.
        let stored = provider
            .downcast_ref::<ManifestTable>()
            .filter(|table| table.dataset().owner.is_some());
        let target = if let Some(table) = stored {
            table.check_writable()?;
            let dataset = table.dataset();
            Target::Stored(
                Arc::clone(dataset),
                self.partition_values(dataset, &head.partition)?,
            )
        } else if provider.get_logical_plan().is_some() {
            bail!(
                Invalid,
                "{} is a view, which can't be written to",
                head.table
            )
        } else if !head.partition.is_empty() {
            bail!(Invalid, "{} has no partitions", head.table)
        } else {
            provider
                .downcast_ref()
                .cloned()
                .map_or(Target::Hosted, Target::Temporary)
        };
        Ok((provider, target))
    }

    async fn plan_write<'a>(
        &self,
        state: SessionState,
        insert: &'a Insert,
        kept: Option<&Kept>,
    ) -> Result<Write<'a>> {
        let head = &insert.head;
        let (provider, target) = self.target(head).await?;
        let schema = provider.schema();
        let is_hosted = matches!(target, Target::Hosted);
        let mut columns = Columns {
            schema: &schema,
            first_key: schema.fields().len(),
            fixed: &[],
            is_hosted,
        };
        if let Target::Stored(dataset, fixed) = &target {
            columns.first_key = dataset.definition.columns.len();
            columns.fixed = fixed;
        }
        let mut frame = self.rows_to_insert(state, insert, kept, &columns).await?;
        if is_hosted {
            let (state, rows) = frame.into_parts();
            let operation = if head.overwrite {
                InsertOp::Overwrite
            } else {
                InsertOp::Append
            };
            let name = head.table.table.as_str();
            let plan = LogicalPlanBuilder::insert_into(
                rows,
                name,
                provider_as_source(provider),
                operation,
            )?;
            frame = DataFrame::new(state, plan.build()?);
        }
        let context = Arc::new(frame.task_ctx());
        Ok(Write {
            head,
            target,
            rows: frame.create_physical_plan().await?,
            context,
        })
    }
}

impl Write<'_> {
    fn stored(&self) -> Option<(&Arc<Dataset>, &[FixedKey])> {
        if let Target::Stored(dataset, fixed) = &self.target {
            Some((dataset, fixed))
        } else {
            None
        }
    }

    /// Refuses an overwrite that could remove what another INSERT of the statement writes.
    fn check_apart_from(&self, other: &Self) -> Result<()> {
        let overlaps = match (self.stored(), other.stored()) {
            (Some((ours, fixed)), Some((theirs, its_fixed))) => {
                // Two definitions of one folder may have other columns, but they have the same
                // keys.
                let differ = |(own, other): (&FixedKey, &FixedKey)| {
                    own.key == other.key && own.value != other.value
                };
                ours.has_same_files_as(theirs)
                    && !fixed.iter().cartesian_product(its_fixed).any(differ)
            }
            _ => self.head.table == other.head.table,
        };
        if overlaps && (self.head.overwrite || other.head.overwrite) {
            bail!(
                Invalid,
                "{} is written twice, and overwritten. Name a different partition each time, or use UNION ALL",
                self.head.table
            );
        }
        Ok(())
    }

    /// Writes to a table that isn't stored, and returns the number of rows.
    async fn run_unstaged(self) -> Result<u64> {
        if let Target::Temporary(table) = &self.target {
            let rows = execute_stream_partitioned(self.rows, Arc::clone(&self.context))?;
            return Ok(table
                .write(rows, self.head.overwrite, &self.context)
                .await?);
        }
        let counts = collect(self.rows, self.context).await?;
        let count = counts
            .first()
            .map(|batch| ScalarValue::try_from_array(batch.column(0), 0))
            .transpose()?;
        Ok(if let Some(ScalarValue::UInt64(Some(rows))) = count {
            rows
        } else {
            0
        })
    }
}

/// Runs the queries of stored tables. The INSERTs to one folder share a commit.
async fn stage_all(writes: &[Write<'_>]) -> Result<Vec<Staged>> {
    let mut all: Vec<Staged> = Vec::new();
    for write in writes {
        let Some((dataset, fixed)) = write.stored() else {
            continue;
        };
        let at = all
            .iter()
            .position(|staged| staged.is_for(dataset))
            .unwrap_or(all.len());
        if at == all.len() {
            all.push(Staged::new(dataset)?);
        }
        let rows = execute_stream_partitioned(Arc::clone(&write.rows), Arc::clone(&write.context))?;
        all[at]
            .add(
                dataset,
                rows,
                &mode(dataset, write.head, fixed)?,
                &write.context,
            )
            .await?;
    }
    Ok(all)
}

/// The one row that a statement which writes gives back.
pub(super) fn summary(written: Written) -> Result<Output> {
    let rows = Rows::of(&[written])
        .count("rows", |written| written.rows)
        .count("files_added", |written| written.files_added)
        .count("files_removed", |written| written.files_removed)
        .finish()?;
    Ok(Output::Summary(rows))
}

/// An overwrite that fixes every key replaces that folder, even if it writes no row to it.
fn mode(dataset: &Dataset, head: &InsertHead, fixed: &[FixedKey]) -> Result<Mode> {
    if !head.overwrite {
        return Ok(Mode::Append);
    }
    if fixed.len() < dataset.layout.keys.len() {
        return Ok(Mode::Overwrite(None));
    }
    let in_order = fixed.iter().sorted_by_key(|fixed| fixed.key);
    let values: Vec<_> = in_order.map(|fixed| fixed.value.to_array()).try_collect()?;
    let folder = dataset.layout.folder_for(&values, 0)?;
    Ok(Mode::Overwrite(Some(folder)))
}
