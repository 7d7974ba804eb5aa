//! A columnar file whose footer has been read: which of its rows to read, and in which pieces.

use std::sync::Arc;

use datafusion::arrow::array::Int64Array;
use datafusion::arrow::datatypes::Fields;
use datafusion::execution::cache::cache_manager::FileMetadataCache;
use datafusion::parquet::arrow::arrow_reader::{RowSelection, RowSelector};
use itertools::Itertools;
use mct_common::bounds::{Bounds, ColumnBounds};
use mct_common::error::Result;
use mct_common::types::{Column, ColumnType};
use mct_storage::{FileRef, Folder};

use super::bounds::{conformed, keeps_order_and_nulls};
use super::{Footer, PageBounds};
use crate::guess::Guess;
use crate::{Fetched, ReadPlan, contain};

/// Each part of a group decodes the dictionaries again, so a smaller part isn't worth having.
const MIN_ROWS_PER_PART: usize = 1 << 16;
/// Two parts are worth that sooner, because the operators above then use a second core too.
const MIN_ROWS_TO_HALVE: usize = 1 << 15;
/// Given runs that are shorter on average, Arrow's reader decodes the rows between them too, from
/// pages that we would not have fetched.
const MIN_ROWS_PER_RUN: usize = 64;
/// See [`Footer::ranges`].
const FETCH_ROUNDS: usize = 2;

/// A Parquet or ORC file whose footer has been read. It is cheap to clone.
#[derive(Clone)]
pub struct ColumnarFile {
    pub(super) plan: Arc<ReadPlan>,
    pub(super) footer: Arc<dyn Footer>,
    /// What was read to open the file.
    tail: Fetched,
    /// `None` until the page index is first asked for.
    has_page_index: Option<bool>,
}

/// One of the table's columns, for which the file's bounds hold.
struct BoundedColumn<'a> {
    kind: &'a ColumnType,
    /// The file's column, if it has one.
    source: Option<usize>,
}

impl ColumnarFile {
    /// Reads the footer of a file in the plan's format.
    pub async fn open(
        plan: &Arc<ReadPlan>,
        folder: &Folder,
        file: &FileRef,
        cache: Option<&FileMetadataCache>,
    ) -> Result<Self> {
        plan.format.open_columnar(plan, folder, file, cache).await
    }

    /// `tail` is what was read to parse the footer.
    pub fn new(plan: &Arc<ReadPlan>, footer: impl Footer + 'static, tail: Fetched) -> Self {
        Self {
            plan: Arc::clone(plan),
            footer: Arc::new(footer),
            tail,
            has_page_index: None,
        }
    }

    /// The file's columns, in the types that they are decoded to.
    pub fn fields(&self) -> &Fields {
        self.footer.fields()
    }

    /// The file's columns in the nearest of Hive's types, as a struct.
    pub fn row_type(&self) -> Result<Guess> {
        let columns = self
            .fields()
            .iter()
            .map(|field| Column::inferred(field))
            .try_collect()?;
        Ok(Guess::of_type(ColumnType::Struct(columns)))
    }

    /// The requests and bytes that opening it took.
    pub fn take_cost(&mut self) -> (usize, u64) {
        self.tail.take_cost()
    }

    pub fn group_count(&self) -> usize {
        self.footer.group_rows().len()
    }

    /// About how many bytes [`Self::fetch`] reads for a whole group.
    pub fn group_bytes(&self, group: usize) -> u64 {
        self.footer.group_bytes(group)
    }

    /// Reads what is needed to decode some rows of a group, or all.
    pub async fn fetch(
        &self,
        folder: &Folder,
        file: &FileRef,
        group: usize,
        rows: Option<&RowSelection>,
    ) -> Result<Fetched> {
        let mut fetched = self.tail.clone();
        // The tail's cost belongs to opening the file.
        fetched.take_cost();
        if !self.footer.selection().read.is_empty() {
            for _ in 0..FETCH_ROUNDS {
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
            let BoundedColumn { kind, source } = self.bounded_column(name)?;
            let Some(source) = source else {
                // A column that the file lacks is NULL throughout.
                return Some(ColumnBounds {
                    nulls: rows.clone(),
                    ..ColumnBounds::unknown(&kind.arrow(), rows.len())
                });
            };
            let found = contain(|| Ok(self.footer.bounds(source, without_nan))).ok()??;
            if exact && !found.is_exact {
                return None;
            }
            conformed(found.bounds, &rows, kind)
        };
        let columns = names
            .into_iter()
            .filter_map(|name| Some((name.to_owned(), of_column(name)?)))
            .collect();
        Bounds { rows, columns }
    }

    /// `None` if the file's bounds wouldn't hold for the column's values once they are converted.
    fn bounded_column(&self, name: &str) -> Option<BoundedColumn<'_>> {
        let index = self.plan.column_names().position(|column| column == name)?;
        let kind = &self.plan.columns[index].kind;
        let source = self.footer.selection().sources[index];
        if let Some(source) = source {
            let may_add_nulls = self.plan.rules.bad_is_null
                && kind.arrow().is_string()
                && self.footer.has_unchecked_strings();
            if may_add_nulls || !keeps_order_and_nulls(self.fields()[source].data_type(), kind) {
                return None;
            }
        }
        Some(BoundedColumn { kind, source })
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
                .extend(folder, file, Vec::from_iter(index))
                .await?;
        }
        Ok(())
    }

    /// The rows of a group that lie in pages which `keep` wants, for each of the named columns.
    /// `None` is all.
    pub fn select(
        &self,
        group: usize,
        names: &[String],
        without_nan: bool,
        keep: impl Fn(&Bounds) -> Vec<bool>,
    ) -> Option<RowSelection> {
        if self.has_page_index != Some(true) {
            return None;
        }
        let by_column = |name: &String| {
            let pages = self.page_bounds(group, name, without_nan)?;
            let runs = keep(&pages).into_iter().zip(pages.rows.values());
            let rows: RowSelection = runs
                .map(|(keep, &rows)| RowSelector {
                    row_count: rows as usize,
                    skip: !keep,
                })
                .collect();
            (rows.skipped_row_count() > 0).then_some(rows)
        };
        let rows = names
            .iter()
            .filter_map(by_column)
            .reduce(|a, b| a.intersection(&b))?;
        let has_long_runs = rows.row_count() >= MIN_ROWS_PER_RUN * rows.iter().count();
        (has_long_runs || !rows.selects_any()).then_some(rows)
    }

    /// The bounds of one column, with a container for each of its pages in a group.
    fn page_bounds(&self, group: usize, name: &str, without_nan: bool) -> Option<Bounds> {
        let column = self.bounded_column(name)?;
        let source = column.source?;
        let PageBounds { rows, bounds } = contain(|| {
            Ok(self
                .footer
                .page_bounds(group, source, without_nan, &self.tail))
        })
        .ok()??;
        let bounds = conformed(bounds, &rows, column.kind)?;
        Some(Bounds {
            rows,
            columns: [(name.to_owned(), bounds)].into(),
        })
    }

    /// Cuts a group's wanted rows into at most `max_parts`, to be decoded side by side.
    pub fn divide(
        &self,
        group: usize,
        rows: Option<RowSelection>,
        max_parts: usize,
    ) -> Vec<Option<RowSelection>> {
        let selected = match &rows {
            Some(rows) => rows.clone(),
            None => vec![RowSelector::select(
                self.footer.group_rows()[group] as usize,
            )]
            .into(),
        };
        let count = selected.row_count();
        if count < MIN_ROWS_TO_HALVE || max_parts < 2 || !self.footer.can_filter(group) {
            return vec![rows];
        }
        let parts = (count / MIN_ROWS_PER_PART).clamp(2, max_parts);
        let part = |index: usize| {
            let range = count * index / parts..count * (index + 1) / parts;
            let among_selected =
                RowSelection::from_consecutive_ranges(std::iter::once(range), count);
            Some(selected.and_then(&among_selected))
        };
        (0..parts).map(part).collect()
    }
}
