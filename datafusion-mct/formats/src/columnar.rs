//! What Parquet and ORC share: a footer, groups of rows, and reads of only the parts that are needed.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, new_null_array};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::datatypes::{DataType, Fields, TimeUnit};
use datafusion::execution::cache::cache_manager::FileMetadataCache;
use datafusion::parquet::arrow::arrow_reader::{RowSelection, RowSelector};
use itertools::Itertools;
use mct_common::bounds::{Bounds, ColumnBounds};
use mct_common::error::{Error, ErrorKind, Result, bail, error};
use mct_common::properties::keys;
use mct_common::types::{Column, ColumnType};
use mct_storage::{FileRef, Folder};

use super::contain::contain;
use super::decoder::ReadPlan;
use super::fetched::Fetched;
use super::footer_bounds::{conformed, keeps_order_and_nulls};
use super::orc::OrcFile;
use super::parquet::{Metadata, ParquetFile, SchemaCache};
use super::value::conform;
use crate::names::match_names;
use crate::options::Format;
use crate::value::arrow_types::contains_type;

/// A group with no column to decode is counted out in batches of this many rows.
const COUNTED_ROWS: usize = 1 << 16;
/// Each part of a group decodes the dictionaries again.
const MIN_ROWS_PER_PART: usize = 1 << 16;
/// Two parts are worth that sooner, because the operators above then use a second core too.
const MIN_ROWS_TO_HALVE: usize = 1 << 15;

/// Row counts with the projected columns.
pub(super) type Batches = Box<dyn Iterator<Item = Result<(usize, Vec<ArrayRef>)>> + Send>;

/// Which of some values of a column may be wanted, if that can be told.
pub(super) type Test = Box<dyn Fn(&ArrayRef) -> Option<BooleanBuffer> + Send>;

/// Tests of single columns, by name. A reader may drop any row that fails one.
pub trait ValueTests: Send + Sync {
    fn covers(&self, column: &str) -> bool;
    /// `values` are of the table's type.
    fn passes(&self, column: &str, values: ArrayRef) -> Option<BooleanBuffer>;
}

/// What a format knows of one opened file. Columns are positions in [`Self::fields`].
pub(super) trait Footer: Send + Sync {
    fn fields(&self) -> &Fields;
    fn group_rows(&self) -> &[u64];
    /// The ranges to read for a group, given those read so far. Asking twice finds them all.
    fn ranges(
        &self,
        group: usize,
        rows: Option<&RowSelection>,
        fetched: &Fetched,
    ) -> Result<Vec<Range<u64>>>;
    /// About how many bytes those are.
    fn group_bytes(&self, group: usize) -> u64;
    /// Decodes the columns of [`Selection::read`]. Only a format with pages is given `rows`.
    fn decode(
        &self,
        group: usize,
        rows: Option<RowSelection>,
        fetched: &Fetched,
        batch_size: usize,
    ) -> Result<Batches>;
    /// Whether it can drop a group's rows before it builds them, and start at any row cheaply.
    fn can_sift(&self, _group: usize) -> bool {
        false
    }
    /// Decodes such a group, and checks its row count. Each test comes with its position in [`Selection::read`].
    fn sift(
        &self,
        group: usize,
        rows: Option<RowSelection>,
        fetched: &Fetched,
        batch_size: usize,
        _tests: Vec<(usize, Test)>,
    ) -> Result<Batches> {
        self.decode(group, rows, fetched, batch_size)
    }
    /// What is left to read of the bounds of the groups' pages, if they are worth reading.
    fn page_index(&self) -> Option<Range<u64>> {
        None
    }
    /// The rows and bounds of a column's pages in a group. `tail` holds the index.
    fn pages(
        &self,
        _group: usize,
        _column: usize,
        _without_nan: bool,
        _tail: &Fetched,
    ) -> Option<(Int64Array, ColumnBounds)> {
        None
    }
    /// A column's bounds in each group, in the file's type, and whether they are values of the column.
    fn bounds(&self, column: usize, without_nan: bool) -> Option<(ColumnBounds, bool)>;
    fn selection(&self) -> &Selection;
}

/// How a file's columns answer to the table's.
#[derive(Debug, Clone)]
pub(super) struct Selection {
    /// For each of the table's columns, the file's.
    pub sources: Vec<Option<usize>>,
    /// The file's columns to decode, in the file's order.
    pub read: Vec<usize>,
}

impl Selection {
    pub fn new(plan: &ReadPlan, names: &[&str], by_position: bool) -> Result<Self> {
        let sources = if by_position {
            (0..plan.columns.len())
                .map(|index| (index < names.len()).then_some(index))
                .collect()
        } else {
            sources_by_name(plan, names)?
        };
        if !sources.is_empty() && !names.is_empty() && sources.iter().all(Option::is_none) {
            let property = match plan.format {
                Format::Orc { .. } => "'mcfed.orc.schema.resolution' = 'position'",
                _ => "'parquet.column.index.access' = 'true'",
            };
            let found = names.iter().take(8).join(", ");
            bail!(
                BadData,
                "the file has no column in common with the table: it has {found}. {property} matches by position"
            );
        }
        let read = plan
            .projection
            .iter()
            .filter_map(|&index| sources[index])
            .sorted()
            .collect();
        Ok(Self { sources, read })
    }

    /// Where one of the table's columns is among those that are decoded.
    fn position(&self, column: usize) -> Option<usize> {
        self.read.binary_search(&self.sources[column]?).ok()
    }

    /// The declared type of one of the file's columns.
    pub fn declared<'a>(&self, plan: &'a ReadPlan, column: usize) -> Option<&'a ColumnType> {
        Some(
            &plan.columns[self
                .sources
                .iter()
                .position(|&source| source == Some(column))?]
            .kind,
        )
    }
}

/// For each of the table's columns, the file's column of that name.
fn sources_by_name(plan: &ReadPlan, names: &[&str]) -> Result<Vec<Option<usize>>> {
    let declared = plan
        .columns
        .iter()
        .map(|column| column.name.as_str())
        .collect_vec();
    let sources = match_names(&declared, names);
    for (name, source) in declared.iter().zip(&sources) {
        if source.is_none_or(|source| names[source] == *name) {
            continue;
        }
        let lower_case = name.to_lowercase();
        let is_candidate =
            |found: &&&str| found.to_lowercase() == lower_case && !declared.contains(found);
        if names.iter().filter(is_candidate).count() > 1 {
            bail!(
                BadData,
                "the file has several columns named {name}, in different cases"
            );
        }
    }
    Ok(sources)
}

/// The unit to decode a column's times in, where the file has them to the nanosecond.
///
/// Nanoseconds end in the year 2262, so they are used only where they are declared.
pub(super) fn timestamp_unit(declared: Option<&ColumnType>) -> TimeUnit {
    let is_nanos = |inner: &DataType| matches!(inner, DataType::Timestamp(TimeUnit::Nanosecond, _));
    if declared.is_some_and(|kind| contains_type(&kind.arrow(), is_nanos)) {
        TimeUnit::Nanosecond
    } else {
        TimeUnit::Microsecond
    }
}

/// A Parquet or ORC file whose footer has been read.
#[derive(Clone)]
pub struct ColumnarFile {
    plan: Arc<ReadPlan>,
    footer: Arc<dyn Footer>,
    tail: Fetched,
    has_page_index: Option<bool>,
}

impl ColumnarFile {
    pub async fn open(
        plan: &Arc<ReadPlan>,
        folder: &Folder,
        file: &FileRef,
        cache: Option<&FileMetadataCache>,
    ) -> Result<Self> {
        if let Format::Orc { .. } = plan.format {
            let tail = Fetched::tail_of(folder, file, OrcFile::tail_length).await?;
            return contain(|| Self::parse(plan, &tail, &mut SchemaCache::default()));
        }
        // With no column to read, nothing else would notice that the file has changed.
        let (metadata, tail) =
            Metadata::load(folder, file, cache.filter(|_| !plan.projection.is_empty())).await?;
        let footer = contain(|| ParquetFile::new(plan, metadata, &mut SchemaCache::default()))?;
        Ok(Self::new(plan, Arc::new(footer), tail))
    }

    pub(super) fn parse(
        plan: &Arc<ReadPlan>,
        tail: &Fetched,
        schemas: &mut SchemaCache,
    ) -> Result<Self> {
        let footer: Arc<dyn Footer> = match plan.format {
            Format::Orc { by_position } => Arc::new(OrcFile::parse(plan, by_position, tail)?),
            _ => Arc::new(ParquetFile::new(plan, Metadata::parse(tail)?, schemas)?),
        };
        Ok(Self::new(plan, footer, tail.clone()))
    }

    fn new(plan: &Arc<ReadPlan>, footer: Arc<dyn Footer>, tail: Fetched) -> Self {
        Self {
            plan: Arc::clone(plan),
            footer,
            tail,
            has_page_index: None,
        }
    }

    pub(super) fn fields(&self) -> &Fields {
        self.footer.fields()
    }

    /// The requests and bytes that opening it took.
    pub fn take_cost(&mut self) -> (usize, u64) {
        self.tail.take_cost()
    }

    pub fn group_count(&self) -> usize {
        self.footer.group_rows().len()
    }

    pub fn group_bytes(&self, group: usize) -> u64 {
        self.footer.group_bytes(group)
    }

    /// Reads what a group needs.
    pub async fn fetch(
        &self,
        folder: &Folder,
        file: &FileRef,
        group: usize,
        rows: Option<&RowSelection>,
    ) -> Result<Fetched> {
        let mut fetched = self.tail.clone();
        fetched.take_cost();
        if !self.footer.selection().read.is_empty() {
            for _ in 0..2 {
                let ranges = contain(|| self.footer.ranges(group, rows, &fetched))?;
                fetched.extend(folder, file, ranges).await?;
            }
        }
        Ok(fetched)
    }

    /// The bounds of each group for those of the named columns whose footer entries can be trusted.
    ///
    /// With `exact`, only bounds that are values of the column. Footers leave NaN out,
    /// so floats count only in a file known to be `without_nan`.
    pub fn bounds<'a>(
        &self,
        names: impl IntoIterator<Item = &'a str>,
        exact: bool,
        without_nan: bool,
    ) -> Bounds {
        let rows: Int64Array = self
            .footer
            .group_rows()
            .iter()
            .map(|&rows| rows as i64)
            .collect();
        let of_column = |name: &str| {
            let (kind, Some(source)) = self.comparable(name)? else {
                let kind = self.comparable(name)?.0.arrow();
                return Some(ColumnBounds {
                    nulls: rows.clone(),
                    ..ColumnBounds::unknown(&kind, rows.len())
                });
            };
            let (found, is_exact) =
                contain(|| Ok(self.footer.bounds(source, without_nan))).ok()??;
            conformed(found, &rows, kind).filter(|_| is_exact || !exact)
        };
        let columns = names
            .into_iter()
            .filter_map(|name| Some((name.to_owned(), of_column(name)?)))
            .collect();
        Bounds { rows, columns }
    }

    /// A table's column with the file's, if it has one, unless the file's bounds wouldn't hold for it.
    fn comparable(&self, name: &str) -> Option<(&ColumnType, Option<usize>)> {
        let index = self
            .plan
            .columns
            .iter()
            .position(|column| column.name == name)?;
        let (kind, source) = (
            &self.plan.columns[index].kind,
            self.footer.selection().sources[index],
        );
        // ORC's strings may be any bytes, and then read as NULLs that the footer doesn't count.
        let may_add_nulls = self.plan.rules.bad_is_null
            && kind.arrow().is_string()
            && matches!(self.plan.format, Format::Orc { .. });
        source
            .is_none_or(|source| {
                !may_add_nulls && keeps_order_and_nulls(self.fields()[source].data_type(), kind)
            })
            .then_some((kind, source))
    }

    /// Reads what [`Self::select`] needs to test these columns, the first time that there are any.
    pub async fn load_page_index(
        &mut self,
        names: &[String],
        folder: &Folder,
        file: &FileRef,
    ) -> Result<()> {
        if self.has_page_index.is_none() && !names.is_empty() {
            let index = self
                .footer
                .page_index()
                .filter(|range| range.end <= file.size);
            self.has_page_index = Some(index.is_some());
            self.tail
                .extend(folder, file, index.into_iter().collect())
                .await?;
        }
        Ok(())
    }

    /// The rows of a group that lie in pages which `keep` wants, for each of the named columns. `None` is all.
    pub fn select(
        &self,
        group: usize,
        names: &[String],
        without_nan: bool,
        keep: impl Fn(&Bounds) -> Vec<bool>,
    ) -> Option<RowSelection> {
        let by_column = |name: &String| {
            let (kind, source) = self.comparable(name)?;
            let pages = || {
                Ok(source
                    .and_then(|source| self.footer.pages(group, source, without_nan, &self.tail)))
            };
            let (rows, found) = contain(pages).ok()??;
            let pages = Bounds {
                columns: [(name.clone(), conformed(found, &rows, kind)?)].into(),
                rows,
            };
            let runs = keep(&pages).into_iter().zip(pages.rows.values());
            let runs = runs.map(|(keep, &rows)| RowSelector {
                row_count: rows as usize,
                skip: !keep,
            });
            Some(runs.collect::<RowSelection>()).filter(|rows| rows.skipped_row_count() > 0)
        };
        let selections = names
            .iter()
            .filter(|_| self.has_page_index == Some(true))
            .filter_map(by_column);
        // Given short runs, Arrow's reader decodes the rows between them too, and their pages aren't fetched.
        let has_long_runs = |rows: &RowSelection| {
            !rows.selects_any() || rows.row_count() >= 64 * rows.iter().count()
        };
        selections
            .reduce(|a, b| a.intersection(&b))
            .filter(has_long_runs)
    }

    /// Cuts a group's wanted rows into at most `parts`, to be decoded side by side.
    pub fn divide(
        &self,
        group: usize,
        rows: Option<RowSelection>,
        parts: usize,
    ) -> Vec<Option<RowSelection>> {
        let all = || {
            RowSelection::from(vec![RowSelector::select(
                self.footer.group_rows()[group] as usize,
            )])
        };
        let selected = rows.clone().unwrap_or_else(all);
        let count = selected.row_count();
        let parts = if count < MIN_ROWS_TO_HALVE {
            1
        } else {
            parts.min((count / MIN_ROWS_PER_PART).max(2))
        };
        if parts < 2 || !self.footer.can_sift(group) {
            return vec![rows];
        }
        let part = |index: usize| {
            let range = count * index / parts..count * (index + 1) / parts;
            Some(selected.and_then(&RowSelection::from_consecutive_ranges(
                std::iter::once(range),
                count,
            )))
        };
        (0..parts).map(part).collect()
    }

    pub(super) fn decode(
        &self,
        groups: Range<usize>,
        rows: Option<RowSelection>,
        fetched: Fetched,
        tests: Option<Arc<dyn ValueTests>>,
    ) -> Batches {
        let file = self.clone();
        let batches = groups.flat_map(move |group| {
            file.decode_group(group, rows.clone(), &fetched, tests.as_ref())
                .unwrap_or_else(|error| Box::new(std::iter::once(Err(error))))
        });
        let file = self.clone();
        Box::new(batches.map(move |batch| {
            let (rows, columns) = batch.map_err(|error| error.with_kind(ErrorKind::BadData))?;
            Ok((rows, file.conform_all(rows, &columns)?))
        }))
    }

    fn decode_group(
        &self,
        group: usize,
        rows: Option<RowSelection>,
        fetched: &Fetched,
        tests: Option<&Arc<dyn ValueTests>>,
    ) -> Result<Batches> {
        if self.footer.can_sift(group) {
            let tests = tests
                .map(|tests| self.tests_by_column(tests))
                .unwrap_or_default();
            return self
                .footer
                .sift(group, rows, fetched, self.plan.batch_size, tests);
        }
        let mut left = rows.as_ref().map_or(
            self.footer.group_rows()[group] as usize,
            RowSelection::row_count,
        );
        let mut batches: Batches = if left == 0 || self.footer.selection().read.is_empty() {
            let step = if self.plan.projection.is_empty() {
                COUNTED_ROWS
            } else {
                self.plan.batch_size
            };
            Box::new(
                (0..left)
                    .step_by(step)
                    .map(move |start| Ok((step.min(left - start), Vec::new()))),
            )
        } else {
            self.footer
                .decode(group, rows, fetched, self.plan.batch_size.min(left))?
        };
        Ok(Box::new(std::iter::from_fn(move || match batches.next() {
            None if left == 0 => None,
            Some(Ok((rows, columns))) if rows <= left => {
                left -= rows;
                Some(Ok((rows, columns)))
            }
            Some(Err(error)) => Some(Err(error)),
            _ => Some(Err(miscounted())),
        })))
    }

    fn tests_by_column(&self, tests: &Arc<dyn ValueTests>) -> Vec<(usize, Test)> {
        let of_column = |&index: &usize| {
            let position = self
                .footer
                .selection()
                .position(index)
                .filter(|_| tests.covers(&self.plan.columns[index].name))?;
            let (plan, tests) = (Arc::clone(&self.plan), Arc::clone(tests));
            let test = move |values: &ArrayRef| {
                let Column { name, kind, .. } = &plan.columns[index];
                tests.passes(name, conform(values, kind, &plan.rules).ok()?)
            };
            Some((position, Box::new(test) as Test))
        };
        self.plan
            .projection
            .iter()
            .filter_map(of_column)
            .unique_by(|(position, _)| *position)
            .collect()
    }

    fn conform_all(&self, rows: usize, decoded: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
        let conform_one = |&index: &usize| {
            let column = &self.plan.columns[index];
            match self.footer.selection().position(index) {
                None => Ok(new_null_array(&column.kind.arrow(), rows)),
                Some(at) => conform(&decoded[at], &column.kind, &self.plan.rules).map_err(|error| {
                    let advice = format!(
                        "Declare another type, or set '{}' = 'null' to read such values as NULL",
                        keys::BAD_VALUE
                    );
                    error.about(format!("column {}", column.name)).with_kind(ErrorKind::BadData).advise(advice)
                }),
            }
        };
        self.plan.projection.iter().map(conform_one).collect()
    }
}

pub(super) fn miscounted() -> Error {
    error!(
        BadData,
        "the file is corrupt: its columns don't hold the rows that its footer counts"
    )
}
