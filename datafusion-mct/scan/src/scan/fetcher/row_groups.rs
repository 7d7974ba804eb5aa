//! Reads large columnar files and compacted copies by row group, leaving out what their footers
//! rule out.

use std::sync::Arc;

use datafusion::parquet::arrow::arrow_reader::RowSelection;
use mct_common::bounds::{Bounds, Summary};
use mct_common::error::Result;
use mct_common::types::Column;
use mct_formats::{ColumnarFile, Input, ReadPlan};
use mct_manifest::cache::COPIES;
use mct_storage::{FileRef, Folder};

use super::{Fetcher, Tasks, Work, has_low_latency};
use crate::scan::Share;
use crate::scan::copies::{CopyPlan, CopyRead};

/// The memory that is counted for an open columnar file. Its row groups are counted in the queue.
pub(super) const OPEN_COLUMNAR_BYTES: usize = 64 << 10;
/// With fewer row groups than this for each partition, some partitions would idle while the last
/// groups are decoded. Each group is then divided among them.
const MIN_GROUPS_PER_PARTITION: usize = 8;

/// One columnar file to read.
pub(super) struct GroupRead<'a> {
    pub plan: &'a Arc<ReadPlan>,
    pub folder: &'a Folder,
    pub file: &'a FileRef,
    /// Which of its row groups.
    pub share: Share,
    /// Whether the tested columns are known to hold no NaN, which a footer's bounds leave out.
    pub without_nan: bool,
    /// Whether a footer that was cached under the file's key and ETag is sure to be its own.
    pub may_cache_footer: bool,
}

/// Whether a copy may hold NaN in a column. A summary leaves out a bound that is NaN.
fn may_hold_nan(summary: &Summary, column: &Column) -> bool {
    let bounds = summary.columns.get(&column.name);
    column.kind.arrow().is_floating()
        && bounds.is_none_or(|(min, max, _)| min.is_none() || max.is_none())
}

impl Fetcher {
    /// Reads the row groups that the footer doesn't rule out, several at a time, and queues what
    /// `to_work` makes of each.
    pub(super) async fn read_groups(
        self: &Arc<Self>,
        read: GroupRead<'_>,
        to_work: impl Fn(Input) -> Work + Clone + Send + 'static,
    ) -> Result<()> {
        let GroupRead {
            plan,
            folder,
            file,
            share,
            without_nan,
            may_cache_footer,
        } = read;
        let runtime = &self.scan.dataset.env.runtime;
        let footers = runtime.cache_manager.get_file_metadata_cache();
        let mut opened =
            ColumnarFile::open(plan, folder, file, may_cache_footer.then_some(&*footers)).await?;
        self.metrics.spent(opened.take_cost());
        let parts = self.parts_per_group(opened.group_count());

        let mut reads = Tasks::default();
        // Which groups may match, by the predicates of this generation.
        let mut may_match = Vec::new();
        let mut generation = None;
        for group in (0..opened.group_count()).filter(|&group| share.includes(group)) {
            let pruner = self.pruner()?;
            if generation != Some(pruner.generation) {
                generation = Some(pruner.generation);
                let bounds = opened.bounds(pruner.all_columns(), false, without_nan);
                may_match = pruner.keep_by_both(&bounds);
            }
            // `None` stands for all of the group's rows.
            let rows = if may_match[group] {
                let columns = pruner.statistics_columns();
                opened.load_page_index(columns, folder, file).await?;
                self.metrics.spent(opened.take_cost());
                opened.select(group, columns, without_nan, |pages| {
                    pruner.keep_by_statistics(pages)
                })
            } else {
                Some(RowSelection::default())
            };
            if rows.as_ref().is_some_and(|rows| !rows.selects_any()) {
                self.metrics.groups_skipped.add(1);
                continue;
            }

            let bytes = opened.group_bytes(group).min(file.size);
            let ticket = self.queue.admit(bytes as usize).await;
            let fetcher = Arc::clone(self);
            let opened = opened.clone();
            let own_folder = folder.clone();
            let file = file.clone();
            let to_work = to_work.clone();
            reads.spawn(async move {
                let mut fetched = opened
                    .fetch(&own_folder, &file, group, rows.as_ref())
                    .await?;
                fetcher.metrics.spent(fetched.take_cost());
                // The parts share the fetched bytes, so only the first one's ticket counts them.
                let mut first_ticket = Some(ticket);
                for rows in opened.divide(group, rows, parts) {
                    let ticket = match first_ticket.take() {
                        Some(ticket) => ticket,
                        None => fetcher.queue.admit(0).await,
                    };
                    let input = Input::RowGroup(opened.clone(), group, rows, fetched.clone());
                    fetcher.queue.deliver(ticket, to_work(input));
                }
                Ok(())
            });
            reads
                .wait_for_at_most(self.max_groups_ahead(folder))
                .await?;
            reads.check_finished()?;
        }
        reads.wait_for_at_most(0).await
    }

    /// How many pieces of work each row group of a file with this many becomes.
    fn parts_per_group(&self, groups: usize) -> usize {
        let partitions = self.scan.partitions;
        // Every file has at least one group.
        let known_groups = groups.max(self.scan.size.files as usize);
        if known_groups < MIN_GROUPS_PER_PARTITION * partitions {
            partitions
        } else {
            1
        }
    }

    /// How many of a file's groups may still be in flight when the next is started.
    fn max_groups_ahead(&self, folder: &Folder) -> usize {
        // With one partition that is none, which keeps the rows in order. A disk's reads are
        // limited because each takes a thread, which keeps its memory for a while.
        if has_low_latency(folder) || self.scan.keeps_order {
            2 * (self.scan.partitions - 1)
        } else {
            usize::MAX
        }
    }

    /// Starts the reads of those of a set's copies that their summaries don't rule out.
    pub(super) async fn start_copies(
        self: &Arc<Self>,
        copies: &CopyRead,
        large: &mut Tasks,
    ) -> Result<()> {
        let dataset = &self.scan.dataset;
        let pruner = self.pruner()?;
        let tested_columns = || dataset.columns_named(pruner.all_columns());
        let summaries: Vec<_> = copies.files.iter().map(|file| &file.summary).collect();
        let may_match = pruner.keep_by_both(&Bounds::of_summaries(&summaries, tested_columns())?);
        if !may_match.contains(&true) {
            return Ok(());
        }
        let manifest = &dataset.cached()?.manifest;
        let live_keys = copies.live_keys(manifest).await?;
        let plan = Arc::new(CopyPlan::new(&self.scan, live_keys, self.plan.batch_size)?);

        for (copy, may_match) in copies.files.iter().zip(may_match) {
            if !may_match {
                continue;
            }
            // A dynamic filter may come to test other columns.
            let without_nan = !tested_columns().any(|column| may_hold_nan(&copy.summary, column))
                && self.scan.filter.generation() == 0;
            let file = FileRef {
                key: format!("{COPIES}/{}", copy.name),
                size: copy.size,
                etag: None,
            };
            let permit = self
                .wait_to_open(manifest.log.folder(), OPEN_COLUMNAR_BYTES, large)
                .await?;
            let fetcher = Arc::clone(self);
            let manifest = manifest.clone();
            let plan = Arc::clone(&plan);
            let share = copies.share;
            self.metrics.copies_read.add(1);
            large.spawn(async move {
                let _permit = permit;
                let read_plan = Arc::clone(&plan.read);
                let read = GroupRead {
                    plan: &read_plan,
                    folder: manifest.log.folder(),
                    file: &file,
                    share,
                    without_nan,
                    // A copy has no ETag, but never changes.
                    may_cache_footer: true,
                };
                let key = file.key.clone();
                let to_work = move |input| Work::Copy {
                    plan: Arc::clone(&plan),
                    key: key.clone(),
                    input: Box::new(input),
                };
                let outcome = fetcher.read_groups(read, to_work).await;
                outcome.map_err(|error| manifest.cache_file_error(&file.key, error))
            });
        }
        Ok(())
    }
}
