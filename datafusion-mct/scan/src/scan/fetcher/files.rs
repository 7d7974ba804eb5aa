//! Reads a slice's files: small ones whole, several to a task, and large ones a piece at a time.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::Array;
use datafusion::arrow::compute::{is_not_null, not};
use futures::TryStreamExt;
use mct_common::error::Result;
use mct_formats::{Input, text_blocks};
use mct_storage::{FileRef, Folder};

use super::row_groups::{GroupRead, OPEN_COLUMNAR_BYTES};
use super::{FEW_FILES, Fetcher, FileInput, OpenPermit, Tasks, Work, has_low_latency};
use crate::scan::Share;
use crate::scan::slices::Slice;

/// On a disk, one blocking task reads up to this many files.
const MAX_FILES_PER_TASK: usize = 256;
/// Tasks are kept small enough for each partition to get this many, so that all end together.
const TASKS_PER_PARTITION: usize = 4;

/// One piece of a large file, as work.
fn piece(slice: &Arc<Slice>, file: usize, input: Result<Input>) -> Work {
    Work::Files(Arc::clone(slice), vec![FileInput { file, input }])
}

impl Fetcher {
    /// Starts the reads of all the slice's files, each as soon as there is room for it.
    pub(super) async fn start_files(
        self: &Arc<Self>,
        slice: Slice,
        small: &mut Tasks,
        large: &mut Tasks,
    ) -> Result<()> {
        let slice = Arc::new(self.answer_from_counts(slice).await?);
        if slice.entries.is_empty() {
            return Ok(());
        }
        let folder = self.scan.dataset.folder()?;
        let sizes = slice.entries.files.sizes();
        let max_bytes = self.max_bytes_to_read_whole(&folder) as i64;
        let max_files = self.max_files_per_task(&folder);
        let mut start = 0;
        while start < sizes.len() {
            let mut end = start + 1;
            let mut bytes = sizes[start];
            while end < sizes.len() && end - start < max_files && bytes + sizes[end] <= max_bytes {
                bytes += sizes[end];
                end += 1;
            }
            let fetcher = Arc::clone(self);
            let slice = Arc::clone(&slice);
            let folder = folder.clone();
            if bytes > max_bytes {
                let memory = self.memory_while_open(&folder, bytes as usize);
                let permit = self.wait_to_open(&folder, memory, large).await?;
                large.spawn(async move {
                    fetcher.read_large(&folder, slice, start, permit).await;
                    Ok(())
                });
            } else {
                let ticket = self.queue.admit(bytes as usize).await;
                small.spawn(async move {
                    let work = fetcher.read_whole(&folder, slice, start..end).await;
                    fetcher.queue.deliver(ticket, work);
                    Ok(())
                });
                small.check_finished()?;
            }
            start = end;
        }
        Ok(())
    }

    /// If no column is wanted from the files, queues those whose row counts are known. Returns the
    /// files that must still be read.
    async fn answer_from_counts(&self, slice: Slice) -> Result<Slice> {
        let row_counts = &slice.entries.bounds.rows;
        if !self.plan.projection.is_empty() || row_counts.null_count() >= slice.entries.len() {
            return Ok(slice);
        }
        let is_known = is_not_null(row_counts)?;
        self.metrics.counted.add(is_known.true_count());
        let counted = Arc::new(slice.filter(&is_known)?);
        self.enqueue(0, Work::Counted(counted)).await;
        slice.filter(&not(&is_known)?)
    }

    /// The most that one task reads as whole files. A larger file is read in pieces.
    fn max_bytes_to_read_whole(&self, folder: &Folder) -> usize {
        // A disk gives the few columns of a file for less than all of it.
        if has_low_latency(folder) && self.plan.format.is_columnar() {
            self.block_bytes() / 8
        } else {
            2 * self.block_bytes()
        }
    }

    fn max_files_per_task(&self, folder: &Folder) -> usize {
        let files = self.scan.size.files;
        if self.scan.has_limit && self.queue.window() == 1 {
            // The first file may be enough.
            1
        } else if files <= FEW_FILES {
            files as usize
        } else if has_low_latency(folder) {
            MAX_FILES_PER_TASK.min(files as usize / (TASKS_PER_PARTITION * self.scan.partitions))
        } else {
            // Each file is a request, and those must run in parallel.
            1
        }
    }

    /// The memory that a large file of this size takes outside the queue.
    fn memory_while_open(&self, folder: &Folder, size: usize) -> usize {
        if self.plan.format.is_columnar() {
            return OPEN_COLUMNAR_BYTES;
        }
        // Besides the reads in flight, one is being cut into blocks and one is being decoded.
        let cost = folder.cost();
        let blocks = (cost.sequential_reads_in_flight + 2) * cost.blocks_per_read;
        size.min(blocks * self.block_bytes())
    }

    async fn read_whole(
        &self,
        folder: &Folder,
        slice: Arc<Slice>,
        positions: Range<usize>,
    ) -> Work {
        let files = slice.entries.files.slice(positions.clone());
        let contents = folder.read_files(&files).await;
        self.metrics.files_read.add(files.len());
        self.metrics.spent((files.len(), files.bytes()));
        self.progress.advance(files.len());
        let inputs = positions
            .zip(contents)
            .map(|(file, content)| FileInput {
                file,
                input: content.map(Input::File),
            })
            .collect();
        Work::Files(slice, inputs)
    }

    /// Queues the pieces of the slice's file at `position`. An error is queued too, since the
    /// reader decides whether it ends the scan.
    async fn read_large(
        self: Arc<Self>,
        folder: &Folder,
        slice: Arc<Slice>,
        position: usize,
        _permit: OpenPermit,
    ) {
        let file = slice.entries.files.file(position);
        self.metrics.files_read.add(1);
        let outcome = if self.plan.format.is_columnar() {
            let read = GroupRead {
                plan: &self.plan,
                folder,
                file: &file,
                share: Share::ALL,
                without_nan: false,
                may_cache_footer: file.etag.is_some(),
            };
            let slice = Arc::clone(&slice);
            self.read_groups(read, move |input| piece(&slice, position, Ok(input)))
                .await
        } else {
            self.read_blocks(folder, &file, &slice, position).await
        };
        self.progress.advance(1);
        if let Err(error) = outcome {
            self.enqueue(0, piece(&slice, position, Err(error))).await;
        }
    }

    /// Queues a text file as blocks of whole records.
    async fn read_blocks(
        &self,
        folder: &Folder,
        file: &FileRef,
        slice: &Arc<Slice>,
        position: usize,
    ) -> Result<()> {
        let metrics = self.metrics.clone();
        let count_read = move |bytes| metrics.spent((1, bytes));
        let mut blocks = text_blocks(&self.plan, folder, file, self.block_bytes(), count_read);
        while let Some(block) = blocks.try_next().await? {
            let bytes = block.len();
            self.enqueue(bytes, piece(slice, position, Ok(Input::Block(block))))
                .await;
        }
        Ok(())
    }
}
